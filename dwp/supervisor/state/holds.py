"""What waits because the branch or the machine is at fault, and when it is tried again."""

import posixpath
import re
import shlex
import time

from dwp.record import notes
from dwp.record.format.contract import Task
from dwp.record.format.surfaces import covers
from dwp.record.runs import Marked, Run
from dwp.record.state import PlanState
from dwp.record.vocabulary import THE_BRANCH, Mark
from dwp.supervisor.state import attempts, paths
from dwp.supervisor.state.inputs import PlanBlocker, StatusInputs, TaskStatus
from dwp.supervisor.state.machine import AttemptState, state_of
from dwp.supervisor.state.next_commands import Next
from dwp.supervisor.state.retry import choices
from dwp.supervisor.state.retry.cooldowns import backoff


def following(earlier: Marked | None, tree: str, backoff_s: float, only: str = "") -> notes.Held:
    """The terms of a new hold. Its pause doubles for as long as the branch stays where it is."""
    before = notes.read_held(earlier.note) if earlier else notes.Held()
    tries = before.tries + 1 if before.tree == tree else 1
    return notes.Held(tree, tries, time.time() + backoff(backoff_s, tries), only)


def status_of(task: Task, run: Run, state: PlanState, inputs: StatusInputs) -> TaskStatus:
    mark = run.marks[Mark.HELD]
    if not _stands(mark, state, inputs):
        return TaskStatus(task, "landing", f"gating {run.id} again, after: {mark.detail}", step="land")
    reason = f"{run.id} is held, and no retry is spent: {mark.detail}"
    options, until = choices.while_held(run, inputs), notes.read_held(mark.note).until
    log = paths.hold_file(run.id)
    return TaskStatus(task, "needs_parent", reason, options[0].command, until=until, choices=options, log=log)


def held_runs(state: PlanState, identity: str) -> list[Run]:
    """Those that are being checked again count too, since the fault may still be there."""
    if not state.latest_mark_seq(Mark.HELD):
        return []
    runs = (attempts.latest(state, task.id) for task in attempts.in_flight(state, identity))
    undecided = AttemptState.HELD, AttemptState.CHECKING
    return [run for run in runs if run and Mark.HELD in run.marks and state_of(run) in undecided]


def would_meet(task: Task, held: list[Run]) -> str | None:
    """Why an agent's work on `task` could only be held as well."""
    for run in held:
        only = notes.read_held(run.marks[Mark.HELD].note).only
        if run.task != task.id and (not only or _needs(task, only)):
            return f"it would meet what holds {run.task}: {run.marks[Mark.HELD].detail}"
    return None


def _needs(task: Task, program: str) -> bool:
    """A task that may write the missing script could be the very one that ends the hold."""
    path = posixpath.normpath(program)
    is_a_script = "/" in program and " " not in program and not path.startswith(("/", ".."))
    if is_a_script and covers(task.touched_surface, path):
        return False
    return any(mentions(each.check, program) for each in task.gate_intent)


def mentions(command: str, words: str) -> bool:
    return bool(re.search(rf"(?<![\w./-]){re.escape(words)}(?![\w./-])", command))


def branch_stamp(state: PlanState, tree: str) -> str:
    return str(notes.Stamp.of(tree, "\n".join(state.options.check)))


def is_branch_check_due(state: PlanState, inputs: StatusInputs) -> bool:
    """Whether the plan's own checks must run on the tip before an agent does."""
    if not (state.options.check and state.approved and state.contract.grants("gate_command_exec")):
        return False
    passed = state.marks_of(THE_BRANCH).get(Mark.PASSED)
    has_passed = passed is not None and passed.note == branch_stamp(state, inputs.tree)
    return not has_passed and not broken_branch(state, inputs)


def broken_branch(state: PlanState, inputs: StatusInputs) -> PlanBlocker | None:
    marks = state.marks_of(THE_BRANCH)
    mark, passed = marks.get(Mark.BROKEN), marks.get(Mark.PASSED)
    if mark is None or (passed and passed.seq > mark.seq) or not _stands(mark, state, inputs):
        return None
    reason = f"the plan's check fails on {inputs.branch}, so no agent is started: {mark.detail}"
    # Its log is recorded just before the mark.
    logged = next(
        (each for each in reversed(state.of_type("observation")) if each["seq"] == mark.seq - 1), {}
    )
    if log := logged.get("evidence_path"):
        reason += f"; its whole output is in {shlex.quote(str(inputs.folder / log))}"
    reason += f"; first repair {inputs.branch}, and commit that"
    until = notes.read_held(mark.note).until
    return PlanBlocker(reason, inputs.command(Next.RUN), until=until, log=paths.BROKEN_BRANCH_FILE)


def _stands(mark: Marked, state: PlanState, inputs: StatusInputs) -> bool:
    """Whether nothing has happened since that could have removed its cause."""
    held = notes.read_held(mark.note)
    is_recent = mark.seq > max(inputs.refusals_cleared_seq, state.approval_seq)
    # Inputs that were read just before the mark was made may lack the tree.
    return is_recent and inputs.tree in ("", held.tree) and (held.until is None or inputs.now < held.until)
