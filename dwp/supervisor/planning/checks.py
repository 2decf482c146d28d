"""Trying a draft's checks on the branch, as its plan would run them."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace

from anyio.to_thread import run_sync

from dwp.errors import DwpError
from dwp.plan.planner.findings import Tried
from dwp.record.evidence.gates import TIMED_OUT, GateRun
from dwp.supervisor.capacity.fleet import Fleet
from dwp.supervisor.daemon import Supervisor
from dwp.supervisor.forges.token_variables import token_variables
from dwp.supervisor.gates.check_runner import CouldNotRun, Failed
from dwp.supervisor.gates.plan_checks import check_request
from dwp.supervisor.git import Repository
from dwp.supervisor.landing.blame import symptoms
from dwp.supervisor.run_files import worktree_inputs
from dwp.supervisor.settings import Settings
from dwp.wording import listed
from dwp_transports.runner.util.redaction import redact


def is_sandboxed(settings: Settings, fleet: Fleet) -> bool:
    """Whether a check is in the sandbox on every host that could get it."""
    hosts = [fleet.settings.hosts[entry] for entry in fleet.checks.entries] or [fleet.controller.settings]
    return all(settings.sandbox.under(host.sandbox).enabled for host in hosts)


async def try_checks(
    supervisor: Supervisor,
    repo: Repository,
    settings: Settings,
    commands: Sequence[str],
    *,
    branch: str | None,
) -> list[Tried]:
    """Without a `branch`, or if it has yet to be made, they are tried on the commit that is checked out."""

    def hide(text: str) -> str:
        return redact(text, os.environ, settings.agent.env)

    commit = await run_sync(lambda: (branch and repo.find(branch)) or repo.head())
    shared = await supervisor.shared_branch_of(repo, branch or await run_sync(repo.current_branch) or "HEAD")
    request = replace(
        check_request(
            settings, commit, commands, await run_sync(worktree_inputs.gather, repo.path, settings)
        ),
        inputs_for=lambda host: worktree_inputs.gather(repo.path, settings, host=host),
        forge_tokens=token_variables(settings, opens_pull_requests=True),
        plan=repo.path,
        task="draft",
    )
    tried: dict[str, Tried] = {}
    # The runner stops at the first command that changes a tracked file.
    while left := [command for command in commands if command not in tried]:
        result = await shared.check_runner.run(
            replace(request, commands=left), slots=settings.gate_slots, on_quiet=lambda _: None
        )
        if isinstance(result, CouldNotRun):
            raise DwpError(hide(symptoms.why_unprepared(result)), remedy="`dwpd doctor` shows what is wrong")
        for command, run in result.runs.items():
            tried[command] = await run_sync(_tried, command, run, hide)
        if isinstance(result, Failed) and result.changed_files:
            command = list(result.runs)[-1]
            detail = f"`{command}` changes {listed(result.changed_files, 3)}"
            tried[command] = Tried(command, "changes_files", detail)
    return list(tried.values())


def _tried(command: str, run: GateRun, hide: Callable[[str], str]) -> Tried:
    if run.passed:
        return Tried(command, "passed", f"`{command}` passes")
    run = run.model_copy(update={"stdout": hide(run.stdout), "stderr": hide(run.stderr)})
    # A program that is named by a path is most likely a script that a task will write.
    lacks_a_tool = symptoms.lacks_a_program(run) and "/" not in (symptoms.missing_program(run) or "")
    cannot_run = lacks_a_tool or symptoms.missing_module(run) or run.exit_code == TIMED_OUT
    return Tried(command, "cannot_run" if cannot_run else "failed", symptoms.how_it_failed(run))
