"""A proposal as it comes from outside: its shape, the scheduler's answer to it, and the record of that."""

from dwp.plan import schedule
from dwp.plan.limits import Meters
from dwp.plan.refusal import Refusal
from dwp.record.format.encoding import JsonObject
from dwp.record.format.events import Actor, Adaptation, Event, InvalidEvent, journal_problems
from dwp.record.format.fields import listed, shown
from dwp.record.ledger import Ledger
from dwp.record.rules.append_rules import new_event
from dwp.record.state import PlanState

_SCHEDULER = Actor("agent", "dwp-scheduler/6.0")
_KEYS = {
    "select": {"type", "task"},
    "adapt": {"type", *(Adaptation.model_fields.keys() - Event.model_fields.keys() - {"decision", "reason"})},
}
_PLAN_CHECKS = ["contract", "approval", "invariants", "envelope"]


def refused(refusal: Refusal) -> JsonObject:
    return {"decision": "refuse", "rule": refusal.rule, "reason": refusal.reason}


def decide(state: PlanState, proposal: object, meters: Meters) -> JsonObject:
    """The answer to any JSON value. It writes nothing."""
    if not isinstance(proposal, dict):
        return refused(Refusal("proposal-shape", f"the proposal is {shown(proposal)}; write one JSON object"))
    if refusal := _unfit(state, proposal) or _judge(state, proposal, meters):
        return refused(refusal)
    accepted = {"decision": "accept", "type": proposal["type"]}
    if proposal["type"] == "select":
        checks = [*_PLAN_CHECKS, "prerequisites", "surface-serialization"]
        return accepted | {"checks": checks, "task": proposal["task"]}
    checks = [*_PLAN_CHECKS, "adaptation-shape", "caps", "blind-retry"]
    return accepted | {"checks": checks, "event": _adaptation(state, proposal)}


def decide_and_record(ledger: Ledger, proposal: object, meters: Meters) -> JsonObject:
    """Both under one hold of the lock, so that two proposals cannot both take the last of a cap."""
    with ledger.locked():
        state = ledger.state
        answer = decide(state, proposal, meters)
        if answer["decision"] == "refuse":
            event = _record_refusal(ledger, proposal, answer)
        elif answer["type"] == "select":
            selection = schedule.waiting(state, state.contract.task_by_id[answer["task"]]).selection(state)
            event = ledger.append("selection", selection, actor=_SCHEDULER)
        else:
            event = ledger.append("adaptation", answer["event"], actor=_SCHEDULER)
        return answer if event is None else answer | {"event": event}


def _record_refusal(ledger: Ledger, proposal: object, answer: JsonObject) -> JsonObject | None:
    """A malformed proposal is a usage error, and an invalid journal is not added to."""
    if not isinstance(proposal, dict) or _unfit(ledger.state, proposal):
        return None
    reason = f"{answer['rule']}: {answer['reason']}"
    if proposal["type"] == "select":
        return ledger.refuse(f"select {proposal['task']}", "authorize", reason)
    return ledger.append("adaptation", proposal | {"decision": "refused", "reason": reason}, actor=_SCHEDULER)


def _unfit(state: PlanState, proposal: JsonObject) -> Refusal | None:
    """Why the proposal cannot be judged at all."""
    kind = proposal.get("type")
    if kind not in ("select", "adapt"):
        return Refusal("proposal-type", f"type: is {shown(kind)}; write select or adapt")
    if problems := journal_problems(state.events):
        return Refusal("record-invalid", f"the journal is invalid:{listed(problems)}")
    if extra := sorted(proposal.keys() - _KEYS[kind]):
        return Refusal(
            "proposal-shape",
            f"{shown(extra[0])} is not a field of this proposal; a change to the contract takes an amendment",
        )
    if kind == "select":
        named = isinstance(proposal.get("task"), str)
        return None if named else Refusal("unknown-task", "task: give the id of a task in the contract")
    try:
        _adaptation(state, proposal)
    except InvalidEvent as error:
        return Refusal("adaptation-shape", listed(error.problems).strip())
    return None


def _judge(state: PlanState, proposal: JsonObject, meters: Meters) -> Refusal | None:
    if proposal["type"] == "select":
        return schedule.authorize_selection(state, proposal["task"], meters=meters)
    return schedule.authorize_adaptation(state, proposal, meters=meters)


def _adaptation(state: PlanState, proposal: JsonObject) -> JsonObject:
    """The event to append. It takes the journal's time, so that the same question gets the same bytes."""
    fields = proposal | {"decision": "authorized"}
    event = new_event(state.contract, state.last_seq + 1, "adaptation", fields, _SCHEDULER)
    return event | {"ts": state.updated_at}
