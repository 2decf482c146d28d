"""Where a plan's pull requests stand in the journal, and the names of their branches."""

from collections.abc import Sequence

from dwp.record import notes
from dwp.record.format.contract import Task
from dwp.record.notes import Pull
from dwp.record.runs import Marked, Run
from dwp.record.state import PlanState
from dwp.record.vocabulary import THE_BRANCH, Mark, RejectionKind
from dwp.supervisor.state import attempts
from dwp.supervisor.state.inputs import PlanBlocker, TaskStatus, WaitsFor
from dwp.supervisor.state.machine import AttemptState, state_of

# With a first try and two retries, this stays within the default budget of ten launches a task.
MAX_ROUNDS = 5
_OVER = AttemptState.CANCELLED, AttemptState.SUPERSEDED, AttemptState.LANDED


def own_branch(state: PlanState, base: str) -> str:
    """The local branch of dwpd's that stands for a base on the forge, so that no person's branch moves."""
    return base if base_of(state, base) else f"dwp/{state.contract.plan}/onto/{base}"


def base_of(state: PlanState, branch: str) -> str | None:
    prefix = f"dwp/{state.contract.plan}/onto/"
    return branch.removeprefix(prefix) if branch.startswith(prefix) else None


def pushed_branch(state: PlanState, name: str) -> str:
    return f"dwp/{state.contract.plan}/pull/{name}"


def fetched_ref(branch: str) -> str:
    """Where a branch of the remote is kept, as it was last seen."""
    return f"refs/dwp/fetched/{branch}"


def _read(mark: Marked | None) -> Pull | None:
    return notes.read_pull(mark.detail, mark.note) if mark else None


def of_task(state: PlanState, task: str) -> Pull | None:
    """The task's latest, which may have ended. All of the task's attempts go to it until it does."""
    marks = (run.marks[Mark.PULL] for run in state.runs_of(task) if Mark.PULL in run.marks)
    return _read(max(marks, default=None))


def open_of_task(state: PlanState, task: str) -> Pull | None:
    pull = of_task(state, task)
    return pull if pull and pull.state == "open" else None


def of_plan(state: PlanState) -> Pull | None:
    return _read(state.marks_of(THE_BRANCH).get(Mark.PULL))


def url_of(state: PlanState, task: str | None = None) -> str | None:
    pull = (of_task(state, task) if task else None) or of_plan(state)
    return (pull and pull.url) or None


def was_pushed(run: Run) -> bool:
    """Whether its work is in its task's pull request. Work that is checked again is pushed again."""
    mark, recheck = run.marks.get(Mark.PULL), run.marks.get(Mark.RECHECK)
    pull = _read(mark)
    return bool(mark and pull and pull.head and not (recheck and recheck.seq > mark.seq))


def heard(state: PlanState, task: str) -> set[str]:
    """The keys of the feedback that has been passed on."""
    sent_back = (run for run in state.runs_of(task) if run.rejection is RejectionKind.FEEDBACK)
    return {key for run in sent_back for key in notes.read_heard(run.marks[Mark.HEARD].detail)}


def rounds(state: PlanState, task: str) -> int:
    """How often feedback has gone back since a person last had a word for the task."""
    since = max((each.seq for each in state.messages_of(task)), default=0)
    runs = state.runs_of(task)
    return sum(run.rejection is RejectionKind.FEEDBACK and run.launch["seq"] > since for run in runs)


def needless(state: PlanState) -> Sequence[str]:
    """The tasks whose pull request is open, although no work is going to land through it."""
    return state.tasks_where(_is_needless) if state.latest_mark_seq(Mark.PULL) else ()


def _is_needless(state: PlanState, task: str) -> bool:
    last = attempts.latest(state, task)
    if last is None or not open_of_task(state, task):
        return False
    if task not in state.contract.task_by_id or attempts.was_replaced_by_hand(state, last):
        return True
    # A retry may come before the forge can be told of the cancellation.
    latest = {
        word: max((run.marks[word].seq for run in state.runs_of(task) if word in run.marks), default=0)
        for word in (Mark.CANCELLED, Mark.PULL)
    }
    if latest[Mark.CANCELLED] > latest[Mark.PULL]:
        return True
    return state_of(last) in _OVER or last.rejection is RejectionKind.UNMERGED


def _waits_for(mark: Marked) -> WaitsFor:
    return "pull_request" if mark.note == notes.NEEDS_PEOPLE else "forge"


def status_of(task: Task, run: Run) -> TaskStatus:
    mark = run.marks[Mark.PROPOSED]
    return TaskStatus(task, "landing", mark.detail, step="follow", waits_for=_waits_for(mark))


def last_landing_seq(state: PlanState) -> int:
    """Where a task last changed the plan's branch, or 0."""
    return max(map(state.latest_mark_seq, (Mark.LANDED, Mark.UNDONE, Mark.COMMITTED)))


def plan_is_unmerged(state: PlanState) -> bool:
    """Whether a plan with one pull request has work that the base lacks."""
    if state.options.land != "pull-request":
        return False
    mark, pull = state.marks_of(THE_BRANCH).get(Mark.PULL), of_plan(state)
    if mark is None or pull is None:
        return bool(last_landing_seq(state))
    return pull.state != "merged" or mark.seq < last_landing_seq(state)


def draft_is_current(state: PlanState) -> bool:
    """Whether the plan's pull request is a draft that has all the work so far."""
    mark = state.marks_of(THE_BRANCH).get(Mark.PROPOSED)
    return mark is not None and mark.note == notes.NEEDS_TASKS and mark.seq > last_landing_seq(state)


def plan_blocker(state: PlanState) -> PlanBlocker | None:
    if not plan_is_unmerged(state):
        return None
    mark = state.marks_of(THE_BRANCH).get(Mark.PROPOSED)
    if mark is None or mark.seq < last_landing_seq(state):
        return PlanBlocker("its work is about to be pushed", None, "follow", waits_for="forge")
    return PlanBlocker(mark.detail, None, "follow", waits_for=_waits_for(mark))
