"""Runs one plan's checks with that plan's set-up and settings, and hides the secrets in their output."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace

from anyio.to_thread import run_sync

from dwp.errors import DwpError
from dwp.record.evidence.gates import GateRun
from dwp.record.vocabulary import Role
from dwp.supervisor.capacity.check_slots import CheckSlots, Claim
from dwp.supervisor.gates.check_runner import CheckRequest, CheckResult, CheckRunner, CouldNotRun, TrialCommit
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp.supervisor.settings import Settings
from dwp_transports.hosts import HostSettings, entry_of
from dwp_transports.runs import WorktreeInputs


def check_request(
    settings: Settings, commit: str, commands: Sequence[str], inputs: WorktreeInputs
) -> CheckRequest:
    """What the settings make of a check, whoever it is for."""
    return CheckRequest(
        commit,
        commands,
        inputs,
        settings.gate_timeout_s,
        gate_env=settings.gate_env,
        sandbox=settings.sandbox,
        agents_secrets=settings.agent.env,
        stall_s=settings.stall_s,
    )


class PlanChecks:
    def __init__(self, plan: PlanContext, runner: CheckRunner, slots: CheckSlots) -> None:
        self.quiet_s: dict[str, float] = {}
        """For each task, how long its running checks have shown no sign of life."""
        self._plan = plan
        self._runner = runner
        self._slots = slots

    @property
    def width(self) -> int:
        """How many checks can run at once."""
        return self._slots.total or self._plan.settings.gate_slots

    async def wait_for_pinned_host(self, task: str) -> None:
        """Return at once unless the task's checks are pinned to a host or pool that is away."""
        if (pin := self._plan.settings.of_task(task).gate_host) and self._slots.is_cut_off(pin):
            async with self._slots.hold(Claim(self._plan.folder.path, task, pin)):
                pass

    def when_cut_off(self, task: str, call: Callable[[], None]) -> AbstractContextManager[None]:
        return self._slots.when_cut_off(self._plan.folder.path, task, call)

    async def run(
        self,
        commit: str,
        commands: Sequence[str],
        *,
        task: str,
        role: Role = Role.DELEGATE,
        trial: TrialCommit | None = None,
        outputs: Sequence[str] = (),
        afresh: bool = False,
        find_litter: bool = False,
        host: str | None = None,
    ) -> CheckResult:
        """Run commands on a commit. `role` is that of the run whose work it is.

        `host` overrides the task's pin. Any worker of a pool stands for the others.
        """
        plan = self._plan

        def note_quiet(seconds: float) -> None:
            self.quiet_s[task] = seconds

        def inputs_for(host: HostSettings | None = None) -> WorktreeInputs:
            inputs = plan.worktree_inputs(role, host)
            with suppress(DwpError):  # Notes that cannot be read stop the task's agent, and not its checks.
                lent = plan.with_task_files(inputs, task, role)
                return inputs if lent.files == inputs.files else lent
            return inputs

        await plan.presence.wait()  # A check is lent the plan's files as its agent was.
        worktree_inputs = await run_sync(inputs_for)
        request = replace(
            check_request(plan.settings, commit, commands, worktree_inputs),
            trial=trial,
            outputs=outputs,
            afresh=afresh,
            find_litter=find_litter,
            forge_tokens=plan.guard_forge_tokens(),
            inputs_for=inputs_for,
            plan=plan.folder.path,
            task=task,
            pin=entry_of(host) if host else plan.settings.of_task(task).gate_host,
        )
        try:
            result = await self._runner.run(request, slots=plan.settings.gate_slots, on_quiet=note_quiet)
        finally:
            self.quiet_s.pop(task, None)
        # A log can be megabytes long, and searching it would hold up the event loop.
        return await run_sync(self._redacted, result)

    def _redacted(self, result: CheckResult) -> CheckResult:
        def redacted(run: GateRun) -> GateRun:
            hide = self._plan.redacted
            return run.model_copy(update={"stdout": hide(run.stdout), "stderr": hide(run.stderr)})

        if isinstance(result, CouldNotRun):
            return replace(result, step=redacted(result.step))
        return replace(result, runs={command: redacted(run) for command, run in result.runs.items()})
