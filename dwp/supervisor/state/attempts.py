"""How the supervisor's attempts at a task are named, and how they read in the journal."""

import secrets
from collections.abc import Sequence
from enum import StrEnum

from dwp.record.format.contract import Contract, GateIntent, Task
from dwp.record.state import PlanState, Run
from dwp.supervisor.settings import Account

# Causes of a cancellation that another launch may well not meet.
PASSING_FAULTS = frozenset({"keeper", "never_started", "abandoned", "herdr", "worker"})
# How the id of a run of `dwpd doctor` begins. No delegation's has a dot.
DOCTOR_PREFIX = "rehearsal."


class Fate(StrEnum):
    """The words of the marks that dwpd records about a delegation or a task."""

    LANDED = "landed"
    REJECTED = "rejected"
    SUPERSEDED = "superseded"  # somebody else completed the task first
    AWAITING = "awaiting"  # a sign-off
    BLOCKED = "blocked"  # by a person's local edits
    CANCELLED = "cancelled"  # by an operator: it never lands
    RELEASED = "released"  # by an operator, for another attempt
    FETCHED = "fetched"  # after it was closed in the journal while its run went on
    GONE = "gone"  # its host, for good, so that nothing more will be fetched
    BROUGHT = "brought"  # the files that a parent agent wrote under .dwp
    USED = "used"  # its final tokens and cost
    REFUSED = "refused"  # a task's launch
    DECLINED = "declined"  # the parent agent's launch for a task
    COMMITTED = "committed"  # a task that the parent did
    MISSING = "missing"  # from the branch, though the parent has passed its gates


ASIDES = frozenset({Fate.USED, Fate.RELEASED, Fate.FETCHED, Fate.GONE, Fate.BROUGHT})
"""Marks that do not change what became of a delegation."""


def new_id(state: PlanState, task: str) -> str:
    attempt = len(state.runs_of(task)) + 1
    return f"{task.removeprefix('T-')[:40] or 'invariants'}-{attempt}-{secrets.token_hex(3)}"


def account_of(run: Run) -> Account:
    return Account(run.launch.get("kind", ""), run.launch.get("profile", ""))


def branch_of(state: PlanState, delegation_id: str) -> str:
    return f"dwp/{state.contract.plan}/{delegation_id}"


def results_of(delegation_id: str) -> str:
    """The delegation's folder, relative to the plan's."""
    return f"analysis_results/delegations/{delegation_id}"


def brief_file(delegation_id: str) -> str:
    return f"{results_of(delegation_id)}/brief.md"


def candidate_diff(delegation_id: str) -> str:
    return f"{results_of(delegation_id)}/candidate.diff"


def rejection_file(delegation_id: str) -> str:
    return f"{results_of(delegation_id)}/rejection.md"


def latest(state: PlanState, task: str) -> Run | None:
    """The task's last writing delegation."""
    return next((each for each in reversed(state.runs_of(task)) if not each.read_only), None)


def launched_by(delegation: Run, identity: str) -> bool:
    return bool(delegation.launch["actor"]["identity"] == identity)


def host_of(delegation: Run) -> str:
    return str(delegation.launch.get("target", "")).partition(":")[0]


def cause_of(delegation: Run) -> str:
    """The word before the colon in the note of its terminal event."""
    return str((delegation.end or {}).get("note", "")).partition(":")[0]


def has_unconfirmed_end(delegation: Run, identity: str) -> bool:
    """Whether one of ours was closed in the journal without its host's word, so that its run may live."""
    is_over = Fate.FETCHED in delegation.marks or Fate.GONE in delegation.marks
    if delegation.end is None or not launched_by(delegation, identity) or is_over:
        return False
    return bool(delegation.end["actor"]["identity"] != identity or cause_of(delegation) == "abandoned")


def unconfirmed_ends(state: PlanState, identity: str) -> list[Run]:
    runs = (
        run for task in state.tasks_where(_has_an_unconfirmed_end, identity) for run in state.runs_of(task)
    )
    return [run for run in runs if has_unconfirmed_end(run, identity)]


def _has_an_unconfirmed_end(state: PlanState, task: str, identity: str) -> bool:
    return any(has_unconfirmed_end(run, identity) for run in state.runs_of(task))


def awaits_landing(delegation: Run) -> bool:
    decided = {Fate.LANDED, Fate.REJECTED, Fate.SUPERSEDED, Fate.CANCELLED, Fate.FETCHED}
    return (
        delegation.state == "completed" and not delegation.read_only and decided.isdisjoint(delegation.marks)
    )


def in_flight(state: PlanState, identity: str) -> list[Task]:
    """The tasks with a writing delegate that is running, or whose work dwpd may yet land."""
    return [state.contract.task_by_id[task] for task in state.tasks_where(_is_in_flight, identity)]


def _is_in_flight(state: PlanState, task: str, identity: str) -> bool:
    last = latest(state, task) if task in state.contract.task_by_id else None
    return last is not None and (not last.end or (launched_by(last, identity) and awaits_landing(last)))


def queued_to_land(state: PlanState, identity: str) -> Sequence[str]:
    """The tasks whose finished work waits for dwpd alone."""
    return state.tasks_where(_is_queued_to_land, identity)


def _is_queued_to_land(state: PlanState, task: str, identity: str) -> bool:
    last = latest(state, task) if _is_in_flight(state, task, identity) else None
    return bool(last and last.end and {Fate.AWAITING, Fate.BLOCKED}.isdisjoint(last.marks))


def unconfirmed(state: PlanState) -> Sequence[str]:
    """The completed tasks whose work is not known to be on the plan's branch."""
    return state.tasks_where(_is_unconfirmed)


def _is_unconfirmed(state: PlanState, task: str) -> bool:
    completed = task in state.contract.task_by_id and state.status(task) == "completed"
    return completed and not is_on_branch(state, task)


def is_on_branch(state: PlanState, task: str) -> bool:
    """Whether the work behind a task's current evidence is known to be on the plan's branch."""
    last, start = latest(state, task), state.start(task)
    marks = (state.marks_of(task).get(Fate.COMMITTED), last.marks.get(Fate.LANDED) if last else None)
    return start is not None and any(mark and mark.seq > start["seq"] for mark in marks)


def observable(contract: Contract, task: Task) -> list[GateIntent]:
    """The checks that dwpd runs. Any other may be prose."""
    criteria = contract.criterion_by_id
    return [each for each in task.gate_intent if "observed" in criteria[each.criterion].accepted_evidence]


def unsigned(state: PlanState, delegation: Run) -> list[str]:
    """The criteria that dwpd cannot check, and for which no sign-off cites this delegation's work."""
    task = state.contract.task_by_id[delegation.task]
    checked = observable(state.contract, task)

    def signed(criterion: str) -> bool:
        evidence = state.satisfying(task.id, criterion) or {}
        return str(evidence.get("evidence_path", "")).endswith(candidate_diff(delegation.id))

    return [each.criterion for each in task.gate_intent if each not in checked and not signed(each.criterion)]


def listed(paths: Sequence[str], most: int = 8) -> str:
    more = f" and {len(paths) - most} more" if len(paths) > most else ""
    return ", ".join(paths[:most]) + more
