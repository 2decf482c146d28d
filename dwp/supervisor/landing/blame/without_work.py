"""Tells the branch's and the machine's faults from the work's, by trying the branch without the work."""

import posixpath
import shutil
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial

from anyio.to_thread import run_sync

from dwp.record.evidence.control_pairs import scripts_of
from dwp.record.evidence.gates import TIMED_OUT, GateRun
from dwp.record.format.encoding import MIB
from dwp.record.format.surfaces import covers
from dwp.record.runs import Run
from dwp.supervisor.gates.check_runner import CouldNotRun, Failed, TrialCommit
from dwp.supervisor.gates.plan_checks import PlanChecks
from dwp.supervisor.landing.blame import reruns, symptoms
from dwp.supervisor.landing.candidates import Candidate
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp.supervisor.state.holds import mentions

# No task is meant to write these, even if it may change any file.
_PYTHON_TOOLS = ("pytest", "mypy", "ruff", "flake8", "black", "tox", "coverage", "pip")


@dataclass(frozen=True)
class Hold:
    """The work cannot be judged until the branch or the machine is put right."""

    reason: str
    failure: GateRun
    only: str = ""
    """The program or command at fault, if a task whose checks do not name it can still land."""


class Blame:
    """Each method returns None if the failure is the work's. The branch is tried on the host that failed."""

    def __init__(self, plan: PlanContext, checks: PlanChecks, run: Run, candidate: Candidate) -> None:
        self._plan = plan
        self._candidate = candidate
        self._surface = plan.state.contract.task_by_id[run.task].touched_surface
        self._on_tip = partial(checks.run, candidate.tip, task=run.task, role=run.role)

    async def for_set_up(self, result: CouldNotRun) -> Hold | None:
        if result.is_lost:
            return Hold(why_broken(result), result.step)
        # Git does not always say why it could not write, and the smaller tip may still fit.
        if symptoms.met_a_full_disk(result.step) or await run_sync(self._is_disk_full):
            return Hold(f"the disk is full: {symptoms.why_unprepared(result)}", result.step)
        on_tip = await self._on_tip([], host=result.step.host)
        return Hold(why_broken(on_tip), on_tip.step) if isinstance(on_tip, CouldNotRun) else None

    async def for_checks(
        self, result: Failed | CouldNotRun, commands: Sequence[str], plan_wide: Collection[str] = ()
    ) -> Hold | None:
        if isinstance(result, CouldNotRun):
            return await self.for_set_up(result)
        failed = {command: run for command, run in result.runs.items() if not run.passed}
        if hold := await run_sync(self._full_disk, failed.values()):
            return hold
        altering = list(result.runs)[-1] if result.changed_files else None
        # A task's own check is expected to fail without its work, so only the way it fails can tell.
        own = {
            command: run
            for command, run in failed.items()
            if command not in plan_wide and symptoms.points_at_the_machine(run)
        }
        shared = [each for each in commands if each in plan_wide]
        if any(each in failed or each == altering for each in shared):
            run_shared = partial(self._on_tip, shared, host=first_failure(result).host)
            on_tip, _ = await reruns.until_passed(run_shared, self._plan.settings.check_reruns)
            if isinstance(on_tip, Failed | CouldNotRun):
                reason = f"{self._plan.branch} fails without the work too: {why_broken(on_tip)}"
                return Hold(reason, first_failure(on_tip))
        for command, run in own.items():
            on_tip = await self._on_tip([command], host=run.host)
            if isinstance(on_tip, CouldNotRun):
                return Hold(why_broken(on_tip), on_tip.step)
            if hold := await run_sync(self._of_own_check, command, run, on_tip.runs[command]):
                return hold
        return None

    async def for_hook(self, name: str, run: GateRun, trial: TrialCommit) -> Hold | None:
        if not symptoms.points_at_the_machine(run):
            return None
        if hold := await run_sync(self._full_disk, [run]):
            return hold
        hold = Hold(f"the {name} hook cannot do its job: {symptoms.how_it_failed(run)}", run)
        on_tip = await self._on_tip([], trial=trial, host=run.host)
        if isinstance(on_tip, CouldNotRun):
            return Hold(why_broken(on_tip), on_tip.step)
        if name in on_tip.runs and _fail_alike(run, on_tip.runs[name]):
            return hold
        # With nothing staged, many hooks never get as far as the program that they lack.
        program = symptoms.missing_program(run)
        if program and "/" not in program:
            sides = self._candidate.tip, self._candidate.commit
            return None if await run_sync(self._plan.repo.changed, f"-S{program}", *sides) else hold
        return None

    def _of_own_check(self, command: str, run: GateRun, on_tip: GateRun) -> Hold | None:
        """Blocks."""
        program, module = symptoms.missing_program(run), symptoms.missing_module(run)
        if symptoms.lacks_a_program(run):
            paths = [program] if program and "/" in program else []
            scripts = [each for each in scripts_of(command) if program in (None, each)]
            if any(map(self._is_the_tasks_to_write, [*paths, *scripts])):
                return None
        if module and module not in _PYTHON_TOOLS:
            places = f"{module}.py", f"{module}/__main__.py", f"src/{module}/__main__.py"
            if any(map(self._is_the_tasks_to_write, places)):
                return None
        missing = program or module
        is_named = missing is not None and mentions(command, missing)
        # Without the work, `test -f new && tester new` stops before the program that it names.
        if _fail_alike(run, on_tip) or (is_named and not on_tip.passed and missing == program):
            reason = f"a command cannot run on this machine: {symptoms.how_it_failed(run)}"
            return Hold(reason, run, missing if missing and is_named else command)
        return None

    def _is_the_tasks_to_write(self, path: str) -> bool:
        """Blocks."""
        path = posixpath.normpath(path)
        is_inside = not path.startswith(("/", ".."))
        return is_inside and covers(self._surface, path) and not self._plan.repo.ignores(path)

    def _full_disk(self, failed: Collection[GateRun]) -> Hold | None:
        """A test may only quote the error, so the disk itself is asked. Blocks."""
        run = next(filter(symptoms.met_a_full_disk, failed), None)
        if run and self._is_disk_full():
            return Hold(f"the disk is full: {symptoms.how_it_failed(run)}", run)
        return None

    def _is_disk_full(self) -> bool:
        """Blocks."""
        floor = max(self._plan.settings.min_free_mib, 1) * MIB
        return shutil.disk_usage(self._plan.store.home).free < floor


def first_failure(result: Failed | CouldNotRun) -> GateRun:
    """If every command exited with 0, it is the one that changed tracked files."""
    if isinstance(result, CouldNotRun):
        return result.step
    runs = list(result.runs.values())
    return next((run for run in runs if not run.passed), runs[-1])


def why_broken(result: Failed | CouldNotRun) -> str:
    if isinstance(result, CouldNotRun):
        return symptoms.why_unprepared(result)
    if not (run := first_failure(result)).passed:
        return symptoms.how_it_failed(run)
    return f"`{run.command}` changes tracked files: {', '.join(result.changed_files[:5])}"


def _fail_alike(run: GateRun, other: GateRun) -> bool:
    """Whether both point at the same fault of the machine's."""

    def signs(each: GateRun) -> object:
        return (
            each.exit_code == TIMED_OUT,
            symptoms.lacks_a_program(each),
            symptoms.missing_program(each),
            symptoms.missing_module(each),
            symptoms.met_a_full_disk(each),
        )

    return not other.passed and signs(run) == signs(other)
