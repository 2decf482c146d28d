"""Asking a host to remove what it no longer needs."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from dwp_transports.errors import HostError
from dwp_transports.hosts.host import Host
from dwp_transports.runner.cleanup import PAGE

MAX_RUNS = 200_000

_Name = Annotated[str, Field(max_length=255)]


class Swept(BaseModel):
    kind: Literal["run", "staging", "pane", "runner", "repository"]
    name: _Name
    kept: str | None = Field(max_length=1000)
    """Why it stays. None if it was removed, or would be."""


class _Listing(BaseModel):
    runs: list[_Name] = Field(max_length=PAGE)


class _Findings(BaseModel):
    findings: list[Swept] = Field(max_length=PAGE)


async def list_runs(host: Host) -> list[str]:
    """Every run on the host, whoever launched it."""
    runs: list[str] = []
    while len(runs) < MAX_RUNS:
        reply = await host.ask("sweep", step="list", after=runs[-1] if runs else "").get()
        runs += (page := host.parse(_Listing, reply.header).runs)
        if len(page) < PAGE:
            return runs
    raise HostError(f"host {host.name} lists over {MAX_RUNS} runs", remedy="give it a new `dir`")


async def sweep_runs(host: Host, runs: Sequence[str], *, dry_run: bool) -> list[Swept]:
    """Remove these runs, if their work is safe. The caller must never ask to start one of them again."""
    swept = []
    for first in range(0, len(runs), PAGE):
        reply = await host.ask("sweep", step="runs", runs=runs[first : first + PAGE], dry_run=dry_run).get()
        swept += host.parse(_Findings, reply.header).findings
    return swept


async def sweep_leftovers(host: Host, *, older_than_s: float, dry_run: bool) -> list[Swept]:
    """Remove what belongs to no run."""
    reply = await host.ask("sweep", step="leftovers", older_than_s=older_than_s, dry_run=dry_run).get()
    return host.parse(_Findings, reply.header).findings
