"""Questions about a plan's attempts. `identity` is this daemon's: it lands only what it launched."""

from collections.abc import Sequence

from dwp.record import notes
from dwp.record.format.contract import Contract, GateIntent, Task
from dwp.record.rules.task_rules import open_prerequisites
from dwp.record.runs import Run
from dwp.record.state import PlanState
from dwp.record.vocabulary import Cause, Mark
from dwp.supervisor.settings import Account
from dwp.supervisor.state import paths
from dwp.supervisor.state.machine import AttemptState, may_yet_land, state_of


def account_of(run: Run) -> Account:
    return Account(run.launch.get("kind", ""), run.launch.get("profile", ""))


def latest(state: PlanState, task: str) -> Run | None:
    """The task's writing run that was last launched or checked again."""
    return max((each for each in state.runs_of(task) if each.role.writes), key=_taken_up_at, default=None)


def of_task(state: PlanState, task: str) -> list[Run]:
    """The task's writing runs, oldest first. A reader or a reviewer makes no attempt."""
    return [each for each in state.runs_of(task) if each.role.writes]


def _taken_up_at(run: Run) -> int:
    recheck = run.marks.get(Mark.RECHECK)
    return recheck.seq if recheck else int(run.launch["seq"])


def done_by_hand_seq(state: PlanState, task: str) -> int:
    """Where a person last completed the task with `dwpd done`, or 0."""
    mark = state.marks_of(task).get(Mark.COMMITTED)
    return mark.seq if mark and mark.note == notes.DONE_BY_HAND else 0


def was_replaced_by_hand(state: PlanState, run: Run) -> bool:
    """Whether a person has since completed its task, so that nothing may build on its work."""
    return _taken_up_at(run) < done_by_hand_seq(state, run.task)


def has_unconfirmed_end(run: Run, identity: str) -> bool:
    """Whether the journal closed one of our runs without its host's word, so that it may still be running."""
    is_over = Mark.FETCHED in run.marks or Mark.GONE in run.marks
    if run.end is None or run.launched_by != identity or is_over:
        return False
    return not run.was_ended_by_its_owner or run.cause is Cause.ABANDONED


def unconfirmed_ends(state: PlanState, identity: str) -> list[Run]:
    tasks = state.tasks_where(_has_an_unconfirmed_end, identity)
    return [run for task in tasks for run in state.runs_of(task) if has_unconfirmed_end(run, identity)]


def _has_an_unconfirmed_end(state: PlanState, task: str, identity: str) -> bool:
    return any(has_unconfirmed_end(run, identity) for run in state.runs_of(task))


def written_off(state: PlanState, identity: str) -> list[Run]:
    """Our runs whose worker the cluster gave up before their work was fetched."""
    tasks = state.tasks_where(_has_a_written_off_run, identity)
    return [run for task in tasks for run in state.runs_of(task) if _is_written_off(run, identity)]


def _has_a_written_off_run(state: PlanState, task: str, identity: str) -> bool:
    return any(_is_written_off(run, identity) for run in state.runs_of(task))


def _is_written_off(run: Run, identity: str) -> bool:
    return run.launched_by == identity and Mark.GONE in run.marks and Mark.FETCHED not in run.marks


def in_flight(state: PlanState, identity: str) -> list[Task]:
    """The tasks with a writing agent that is running, or whose work dwpd may yet land."""
    return [state.contract.task_by_id[task] for task in state.tasks_where(_is_in_flight, identity)]


def _is_in_flight(state: PlanState, task: str, identity: str) -> bool:
    last = latest(state, task) if task in state.contract.task_by_id else None
    return last is not None and (not last.end or (last.launched_by == identity and may_yet_land(last)))


def holding_files(state: PlanState) -> list[Task]:
    """The tasks in progress, but for a final review that waits for a task that was added after it began."""
    return [
        task
        for task in state.in_progress()
        if not (state.options.is_final_review(task) and open_prerequisites(state, task))
    ]


def set_aside(state: PlanState, identity: str) -> list[Run]:
    """Each task's latest attempt, if it failed, was rejected or was cancelled."""
    return [run for task in state.tasks_where(_is_set_aside, identity) if (run := latest(state, task))]


def _is_set_aside(state: PlanState, task: str, identity: str) -> bool:
    last = latest(state, task)
    if last is None or last.end is None or last.launched_by != identity:
        return False
    ends = AttemptState.FAILED, AttemptState.REJECTED, AttemptState.CANCELLED
    return state_of(last) in ends and not has_unconfirmed_end(last, identity)


def queued_to_land(state: PlanState, identity: str) -> Sequence[str]:
    """The tasks whose finished work waits for dwpd alone."""
    return state.tasks_where(_is_queued_to_land, identity)


def _is_queued_to_land(state: PlanState, task: str, identity: str) -> bool:
    last = latest(state, task) if _is_in_flight(state, task, identity) else None
    return last is not None and state_of(last) is AttemptState.CHECKING


def not_known_on_branch(state: PlanState) -> Sequence[str]:
    """The completed tasks whose work is not known to be on the plan's branch."""
    return state.tasks_where(_is_not_known_on_branch)


def _is_not_known_on_branch(state: PlanState, task: str) -> bool:
    completed = task in state.contract.task_by_id and state.status(task) == "completed"
    return completed and not is_on_branch(state, task)


def is_on_branch(state: PlanState, task: str) -> bool:
    """Whether the work behind a task's current evidence is known to be on the plan's branch."""
    last, start = latest(state, task), state.start(task)
    marks = (state.marks_of(task).get(Mark.COMMITTED), last.marks.get(Mark.LANDED) if last else None)
    return start is not None and any(mark and mark.seq > start["seq"] for mark in marks)


def is_the_review(state: PlanState, task: Task) -> bool:
    """Whether the task owes the review's findings. `dwp verify` goes by the last task's title."""
    is_last = task.id == state.contract.tasks[-1].id
    return state.options.is_final_review(task) or (is_last and task.has_a_review_title)


def needs_its_beginning(state: PlanState, task: Task) -> bool:
    """Whether a control needs the commit that the work began from, and the journal does not have it."""
    criteria = state.contract.criterion_by_id
    return not state.start(task.id) and any(criteria[each.criterion].controlled for each in task.gate_intent)


def observable(contract: Contract, task: Task) -> list[GateIntent]:
    """The checks that dwpd runs. Any other may be prose."""
    criteria = contract.criterion_by_id
    return [each for each in task.gate_intent if "observed" in criteria[each.criterion].accepted_evidence]


def needs_a_persons_word(state: PlanState, task: Task) -> bool:
    """Whether running its checks on the branch is not enough to complete the task."""
    has_prose = len(observable(state.contract, task)) < len(task.gate_intent)
    return has_prose or needs_its_beginning(state, task)


def unsigned(state: PlanState, run: Run) -> list[str]:
    """The criteria that dwpd cannot check, and for which no sign-off cites this run's present change."""
    task = state.contract.task_by_id[run.task]
    checked = observable(state.contract, task)

    def signed(criterion: str) -> bool:
        evidence = state.satisfying(task.id, criterion) or {}
        return str(evidence.get("evidence_path", "")).endswith(paths.reviewed_diff(run))

    return [each.criterion for each in task.gate_intent if each not in checked and not signed(each.criterion)]
