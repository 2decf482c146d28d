"""Asking a host about its checks. A check is started, awaited, stopped and released like any other run."""

import json
from pathlib import Path
from typing import Annotated, Literal

from anyio.to_thread import run_sync
from pydantic import BaseModel, Field

from dwp_transports.errors import HostError
from dwp_transports.hosts.host import Host
from dwp_transports.hosts.quarantine import open_repository
from dwp_transports.hosts.transfer import explained
from dwp_transports.runner.util.frames import MAX_PAYLOAD

MAX_RESULT_BYTES = 512 << 20

_CheckId = Annotated[str, Field(pattern=r"^_[0-9a-f]{16}-[0-9a-f]{32}-[0-9a-f]{8}$")]
_LfsOid = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]


class Step(BaseModel):
    command: str
    cwd: str
    timeout_seconds: int | float
    exit_code: int = Field(ge=-255, le=255)
    stdout: str
    stderr: str


class CheckReport(BaseModel):
    verdict: Literal["passed", "failed", "unprepared", "refused"]
    steps: dict[str, Step] = {}
    changed_files: list[str] = []
    litter: dict[str, list[str]] = {}
    setup_litter: list[str] = []
    patch: str = ""
    lfs_sizes: dict[_LfsOid, Annotated[int, Field(ge=0)]] = {}  # The objects that the patch points at.
    message: str | None = None
    problem: str = ""
    remedy: str | None = None


class HeldCheck(BaseModel):
    is_running: bool
    is_usable: bool  # False if it was stopped, or has ended with no result.
    quiet_s: float = Field(ge=0, le=1e11)


class _Held(BaseModel):
    checks: dict[_CheckId, HeldCheck] = Field(max_length=10_000)


async def held_checks(host: Host, owner: str) -> dict[str, HeldCheck]:
    return host.parse(_Held, (await host.ask("list_checks", owner=owner).get()).header).checks


async def discard_worktrees(host: Host, owner: str) -> None:
    """Remove the owner's worktrees that no check is using."""
    await host.ask("discard_check_worktrees", owner=owner).get()


async def fetch_lfs_objects(host: Host, check_id: str, repo: Path, report: CheckReport) -> None:
    """See that `repo` has every LFS object that the report's patch points at."""
    if report.lfs_sizes and not host.shares_repository:
        with explained(f"cannot store the LFS objects that were made on host {host.name}"):
            if lacking := await host.transfers().fetch_lfs(check_id, open_repository(repo), report.lfs_sizes):
                raise HostError(f"host {host.name} lacks the LFS object {min(lacking)} that was made there")


async def read_report(host: Host, check_id: str) -> CheckReport:
    """What a check found, once it has ended as `exited`."""
    content = bytearray()
    while len(content) < MAX_RESULT_BYTES:
        chunk = (await host.ask("read_result", run=check_id, offset=len(content)).get()).payload
        content += chunk
        if len(chunk) < MAX_PAYLOAD:
            try:
                return host.parse(CheckReport, await run_sync(json.loads, content))
            except (ValueError, RecursionError) as error:
                raise HostError(f"host {host.name} sent a check's result that is not JSON") from error
    raise HostError(f"the check's result is over {MAX_RESULT_BYTES >> 20} MiB")
