"""How many retries a task has, and what an amendment does to them and to its work."""

from dwp.record.format.contract import Task
from dwp.record.runs import Run
from dwp.record.state import PlanState
from dwp.record.vocabulary import Mark
from dwp.supervisor.state import attempts
from dwp.supervisor.state.machine import AttemptState, Fault, rule_of, state_of


def amended_seq(state: PlanState, task: str) -> int:
    """Where a person last changed the task, or 0."""
    approved = (each for each in state.of_type("amendment") if each["seq"] < state.approval_seq)
    seqs = [each["seq"] for each in approved if task in each.get("affected_tasks", ())]
    mark = state.marks_of(task).get(Mark.AMENDED)
    return int(max([*seqs, mark.seq if mark else 0]))


def has_one_left(state: PlanState, task: str) -> bool:
    """Retries are counted from the task's last amendment."""
    since, caps = amended_seq(state, task), state.contract.scheduling
    seqs = [each["seq"] for each in state.adaptations_of(task) if each["decision"] == "authorized"]
    seqs += [run.marks[Mark.RETRIED].seq for run in state.runs_of(task) if Mark.RETRIED in run.marks]
    return sum(seq > since for seq in seqs) < min(caps.max_retries_per_gate, caps.max_adaptations_per_task)


def was_in_vain(state: PlanState, run: Run) -> bool:
    """Whether the run was rejected for repeating the one before it, on the task as it now stands."""
    repeated = run.marks.get(Mark.REPEATED)
    # The mark outlasts a recheck, which may end in something that is not the work's fault.
    is_at_fault = run.rejection is not None and rule_of(run).fault is Fault.WORK
    return bool(is_at_fault and repeated and repeated.seq > amended_seq(state, run.task))


def is_due_a_recheck(state: PlanState, task: Task, run: Run) -> bool:
    """Whether an amendment has outdated the run's verdict, so that checks come before any agent."""
    if state_of(run) is AttemptState.REJECTED:
        return run.marks[Mark.REJECTED].seq < amended_seq(state, task.id)
    if state_of(run) is not AttemptState.LANDED or not attempts.is_on_branch(state, task.id):
        return False
    unmet, gates = state.marks_of(task.id).get(Mark.UNMET), attempts.observable(state.contract, task)
    if state.approval_seq < max(run.marks[Mark.LANDED].seq, unmet.seq if unmet else 0):
        return False
    # A control must fail without the work, and a sign-off cites a candidate. The branch can show neither.
    criteria = state.contract.criterion_by_id
    if attempts.unsigned(state, run) or any(criteria[each.criterion].controlled for each in gates):
        return False
    # If only its wording has changed, the old checks say nothing about what is now wanted.
    return not all(
        any(
            past["command"] == each.check and past["exit_code"] == 0
            for past in state.gate_runs(task.id, each.criterion)
        )
        for each in gates
    )
