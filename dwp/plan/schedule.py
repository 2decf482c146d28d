"""The scheduler's decisions: which tasks are ready, and whether a proposal may go ahead.

Pure functions of a plan's state. Whoever asks records what follows.
"""

from bisect import bisect_left
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from dwp.plan.limits import Meters, admission
from dwp.plan.refusal import Refusal
from dwp.record.format.contract import Contract, Task
from dwp.record.format.encoding import JsonObject
from dwp.record.format.surfaces import overlap
from dwp.record.rules.task_rules import open_prerequisites
from dwp.record.state import PlanState

_JOURNAL_ONLY = Meters()
# The events that report something. The others are decisions or bookkeeping, and teach nothing new.
_FINDINGS = frozenset(
    {"observation", "gate_run", "control_pair", "resource_sample", "intervention", "refusal", "blocker"}
)


@dataclass(frozen=True)
class Ready:
    """A task that is not complete, and whose prerequisites are."""

    task: Task
    since_seq: int
    waiting_events: int
    boosted: bool

    def selection(self, state: PlanState) -> JsonObject:
        """The payload of the `selection` event that picks this task."""
        payload: JsonObject = {"task": self.task.id, "priority_boost": self.boosted}
        if self.boosted:
            threshold = state.contract.scheduling.starvation_threshold_events
            payload["aging"] = {"waiting_since_seq": self.since_seq, "threshold": str(threshold)}
        return payload


def ready(state: PlanState) -> list[Ready]:
    """The ready tasks, longest wait first and then in contract order."""
    found = [
        waiting(state, task)
        for task in state.contract.tasks
        if not state.evidence_complete(task.id)
        and state.status(task.id) != "blocked"
        and all(map(state.evidence_complete, task.prerequisites))
    ]
    return sorted(found, key=lambda entry: entry.since_seq)


def waiting(state: PlanState, task: Task) -> Ready:
    """How long a task has waited: since the approval, or the last evidence of a prerequisite."""
    evidence = (
        state.satisfying(prerequisite, intent.criterion)
        for prerequisite in task.prerequisites
        for intent in state.contract.task_by_id[prerequisite].gate_intent
    )
    since = max([state.approval_seq or 1, *(event["seq"] for event in evidence if event)])
    events = state.last_seq - since
    return Ready(task, since, events, events >= state.contract.scheduling.starvation_threshold_events)


def invariant_state(state: PlanState, invariant: str) -> Literal["pass", "fail", "stale", "unevaluated"]:
    evaluation = state.evaluations.get(invariant)
    if evaluation is None:
        return "unevaluated"
    if evaluation.seq < (state.latest_start_seq or state.approval_seq):
        return "stale"
    return "pass" if evaluation.passed else "fail"


def authorize_dispatch(
    state: PlanState,
    impact: JsonObject | None = None,
    *,
    meters: Meters = _JOURNAL_ONLY,
    launch: bool = False,
    retry: bool = False,
) -> Refusal | None:
    """What every proposal needs of the plan as a whole."""
    if not state.approved:
        return Refusal("approval-missing", "no approval cites the live contract")
    for invariant in state.contract.invariants:
        match invariant_state(state, invariant.id):
            case "fail":
                return Refusal("invariant-failed", f"{invariant.id} does not hold")
            case "stale":
                return Refusal("invariant-stale", f"{invariant.id} was last judged before a task started")
            case "unevaluated":
                return Refusal("invariant-unevaluated", f"{invariant.id} has not been judged")
    return admission(state, meters, impact=impact, launch=launch, retry=retry)


def authorize_selection(
    state: PlanState, task_id: str, *, meters: Meters = _JOURNAL_ONLY, beside: Iterable[Task] | None = None
) -> Refusal | None:
    """`beside` are the tasks whose files it may not share. By default, those are all that are in progress."""
    if refusal := authorize_dispatch(state, meters=meters, launch=True):
        return refusal
    task = state.contract.task_by_id.get(task_id)
    if task is None:
        return Refusal("unknown-task", f"the contract has no task {task_id}")
    if state.evidence_complete(task_id):
        return Refusal("task-complete", f"{task_id} is complete")
    if state.status(task_id) == "blocked":
        return Refusal("task-blocked", f"{task_id} is blocked until `dwp ledger unblock`")
    if state.status(task_id) == "in_progress":
        return Refusal("task-in-progress", f"{task_id} started at seq {state.start_seq(task_id)}")
    if unmet := open_prerequisites(state, task):
        return Refusal("prerequisite-open", f"{task_id} needs {', '.join(unmet)} first")
    return serialization(task, state.in_progress() if beside is None else beside)


def serialization(task: Task, in_flight: Iterable[Task]) -> Refusal | None:
    """One writer per path: a task waits for any other in flight that may touch the same files."""
    for other in in_flight:
        if other.id != task.id and (shared := overlap(task.touched_surface, other.touched_surface)):
            return Refusal("surface-serialization", f"{other.id} is in progress and also touches {shared[1]}")
    return None


def authorize_adaptation(
    state: PlanState, proposal: JsonObject, *, meters: Meters = _JOURNAL_ONLY
) -> Refusal | None:
    """Judge a well-formed adaptation. Its caps count the whole history: nothing resets them."""
    retry = proposal["kind"] == "retry"
    if refusal := authorize_dispatch(state, proposal.get("resource_impact"), meters=meters, retry=retry):
        return refusal
    if refusal := _check_subjects(state.contract, proposal):
        return refusal
    cap = state.contract.scheduling.max_adaptations_per_task
    for task in sorted(proposal["affected_tasks"]):
        if len(_authorized(state.adaptations_of(task))) >= cap:
            return Refusal("adaptation-cap", f"{task} has had the {cap} adaptations that the contract allows")
    if retry and (refusal := _authorize_retry(state, proposal)):
        return refusal
    if not _is_finding(state, trigger := proposal["trigger_observation"]):
        return Refusal(
            "unknown-trigger", f"the journal has no finding at seq {trigger}; record one and cite it"
        )
    return None


def _check_subjects(contract: Contract, proposal: JsonObject) -> Refusal | None:
    """The caps are counted by task and by criterion, so a proposal must name the true ones."""
    tasks, criteria = proposal["affected_tasks"], proposal["affected_criteria"]
    if not tasks:
        return Refusal("adaptation-shape", "affected_tasks: is empty; name the tasks that this adapts")
    if unknown := [task for task in tasks if task not in contract.task_by_id]:
        return Refusal("unknown-task", f"the contract has no task {unknown[0]}; a new one takes an amendment")
    if unknown := [criterion for criterion in criteria if criterion not in contract.criterion_by_id]:
        return Refusal("unknown-criterion", f"the contract has no criterion {unknown[0]}")
    gated = {intent.criterion for task in tasks for intent in contract.task_by_id[task].gate_intent}
    if proposal["kind"] == "retry" and (not gated.issuperset(criteria) or (gated and not criteria)):
        gates = ", ".join(sorted(gated)) or "none"
        return Refusal("adaptation-shape", f"affected_criteria: a retry names gates of its tasks ({gates})")
    return None


def _authorize_retry(state: PlanState, proposal: JsonObject) -> Refusal | None:
    criteria = set(proposal["affected_criteria"])
    cap = state.contract.scheduling.max_retries_per_gate
    retries = sum(
        event["kind"] == "retry" and not criteria.isdisjoint(event.get("affected_criteria", ()))
        for event in _authorized(state.of_type("adaptation"))
    )
    if retries >= cap:
        return Refusal(
            "retry-cap",
            f"the {cap} retries that the contract allows for {', '.join(sorted(criteria))} are used",
        )
    runs = (event for event in reversed(state.of_type("gate_run")) if event["criterion"] in criteria)
    if (last := next(runs, None)) and proposal["trigger_observation"] <= last["seq"]:
        return Refusal("blind-retry", f"nothing has been observed since the gate run at seq {last['seq']}")
    return None


def _is_finding(state: PlanState, seq: int) -> bool:
    if seq > state.last_seq:
        return False
    event = state.events[bisect_left(state.events, seq, key=lambda event: event["seq"])]
    ended = event["type"] == "delegation" and event["state"] != "launched"
    return event["seq"] == seq and (ended or event["type"] in _FINDINGS)


def routing(contract: Contract, abilities: Collection[str]) -> JsonObject:
    """Whether the model may be switched and work run in parallel. Each takes a grant and an ability."""

    def posture(grant: str, ability: str, *, both: str, otherwise: str) -> JsonObject:
        missing = [] if contract.grants(grant) else [f"contract grant {grant}"]
        missing += [] if ability in abilities else [f"host capability {ability}"]
        return {"posture": otherwise if missing else both, "missing": missing}

    model = posture("model_routing", "model_routing", both="switching_authorized", otherwise="fixed_model")
    parallel = posture(
        "agent_delegation", "subagents", both="parallel_authorized", otherwise="sequential_only"
    )
    return {"model": model | {"never_an_efficacy_claim": True}, "parallel": parallel}


def _authorized(adaptations: Sequence[JsonObject]) -> list[JsonObject]:
    return [event for event in adaptations if event["decision"] == "authorized"]
