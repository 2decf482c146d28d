"""Whether each criterion of a plan is closed, and by what.

This is stricter than task completion: a controlled criterion closes only on a control pair.
"""

import re
from dataclasses import dataclass, field

from dwp.record.format.contract import Criterion
from dwp.record.format.encoding import JsonObject
from dwp.record.rules.signoff_rules import SIGNOFF_COMMAND
from dwp.record.state import PlanState


@dataclass(frozen=True)
class Closure:
    criterion: Criterion
    task: str | None
    satisfied: bool
    mechanism: str
    proof: JsonObject = field(default_factory=dict)

    @property
    def blocked(self) -> bool:
        return self.mechanism.startswith("blocked")

    def as_json(self) -> JsonObject:
        control = self.criterion.control
        return {
            "criterion": self.criterion.id,
            "task": self.task,
            "control_kind": control.kind if control else "none",
            "satisfied": self.satisfied,
            "mechanism": self.mechanism,
            **self.proof,
        }


def closure(state: PlanState) -> list[Closure]:
    """One entry for each criterion, judged under the first task that names it."""
    owners: dict[str, str] = {}
    for task in state.contract.tasks:
        for intent in task.gate_intent:
            owners.setdefault(intent.criterion, task.id)
    entries = []
    for criterion in state.contract.acceptance.criteria:
        judge = _by_control if criterion.controlled else _by_evidence
        entry = judge(state, criterion, owners.get(criterion.id))
        entries.append(entry if entry.satisfied else _by_reconciliation(state, entry))
    return entries


def _by_control(state: PlanState, criterion: Criterion, task: str | None) -> Closure:
    start = state.start(task) if task else None
    window = max(start["seq"] if start else 0, state.cutoff(criterion.id))
    pairs = [pair for pair in state.control_pairs(criterion.id) if pair["seq"] >= window]
    observed = [pair for pair in pairs if pair["trust"] == "observed"]
    if proofs := [pair for pair in observed if pair["verdict"] == "discriminating"]:
        return Closure(criterion, task, True, "control_pair", _proof(proofs[-1], "verdict"))
    if not pairs:
        mechanism = "open (no in-window control pair)"
    elif not observed:
        mechanism = "open (pair is asserted, and only an observed one closes a control)"
    elif any(pair["verdict"] == "control_unavailable" for pair in pairs):
        mechanism = "blocked (control unavailable: the starting revision could not be checked)"
    else:
        mechanism = f"open (control did not discriminate: {pairs[-1]['verdict']})"
    return Closure(criterion, task, False, mechanism)


def _by_evidence(state: PlanState, criterion: Criterion, task: str | None) -> Closure:
    if task and (run := state.satisfying(task, criterion.id)):
        mechanism = "signoff" if run["command"] == SIGNOFF_COMMAND else "evidence"
        return Closure(criterion, task, True, mechanism, _proof(run, "trust"))
    if task and (stale := state.stale_runs(task, criterion.id)):
        seqs = ",".join(str(run["seq"]) for run in stale)
        return Closure(criterion, task, False, f"open (evidence stale: {seqs})")
    return Closure(criterion, task, False, "open (no in-window accepted evidence)")


def _by_reconciliation(state: PlanState, entry: Closure) -> Closure:
    # The whole id: text about AC-10 is not about AC-1.
    named = re.compile(rf"{entry.criterion.id}(?!-?[a-z0-9])")

    def authorities(kind: str, *fields: str) -> list[str]:
        events = state.of_type(kind)
        return [event["authority"] for event in events if any(named.search(event[name]) for name in fields)]

    reconcilers = authorities("reconciliation", "trigger", "editor")
    if not reconcilers:
        return entry
    if reconcilers[-1] in authorities("amendment", "original_criterion", "revised_criterion"):
        return Closure(entry.criterion, entry.task, True, "reconciled", {"authority": reconcilers[-1]})
    return Closure(entry.criterion, entry.task, False, "blocked (reconciliation without amendment authority)")


def _proof(event: JsonObject, key: str) -> JsonObject:
    return {"via_seq": event["seq"], "evidence_path": event.get("evidence_path"), key: event[key]}
