"""Says what the runs on a host would share: fixed ports, and build folders."""

from collections.abc import AsyncIterator
from typing import Annotated

from pydantic import BaseModel, Field

from dwp.supervisor.doctor.diagnosis import Diagnosis, ok, warning
from dwp.supervisor.doctor.trial import TrialInputs
from dwp_transports.hosts import Host

_Text = Annotated[str, Field(max_length=8192)]


class _BuildFolders(BaseModel):
    shared: list[tuple[_Text, _Text, _Text | None]] = Field(max_length=100)


async def diagnose_sharing(host: Host, inputs: TrialInputs) -> AsyncIterator[Diagnosis]:
    sandbox = inputs.settings.sandbox.under(host.settings.sandbox)
    if sandbox.enabled and sandbox.network == "private":
        yield ok("ports", "each agent and check has a network of its own, so all may use the same ports")
    else:
        yield ok(
            "ports",
            "each agent and check has its own from $DWP_PORT on; fixed ports are shared, "
            "so a check that uses one can reach another task's server",
        )
    checkout = str(inputs.repo.path) if host.shares_repository else None
    reply = await host.ask("build_folders", checkout=checkout).get()
    for setting, folder, moved_by in host.parse(_BuildFolders, reply.header).shared:
        detail = f"{setting} has every checkout build in {folder}"
        if moved_by:
            yield ok("build folder", f"{detail}, so each worktree gets its own in ${moved_by}")
        else:
            remedy = "remove that setting, or give it a path inside the checkout"
            yield warning("build folder", f"{detail}, so a check can run another task's build", remedy)
