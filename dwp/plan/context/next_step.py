"""The one thing to do next for a task."""

import json
import shlex
from collections.abc import Mapping
from dataclasses import dataclass

from dwp.plan.closure import Closure, closure
from dwp.plan.limits import holds
from dwp.record.format.contract import Task
from dwp.record.format.encoding import JsonObject
from dwp.record.rules.task_rules import (
    criteria_of,
    declared_task,
    open_prerequisites,
    running_delegations,
    unverified_invariants,
)
from dwp.record.state import PlanState


@dataclass(frozen=True)
class NextAction:
    step: str
    action: str
    criteria: tuple[str, ...] = ()

    def as_json(self) -> JsonObject:
        criteria = {"criteria": list(self.criteria)} if self.criteria else {}
        return {"step": self.step, "action": self.action, **criteria}


def closures_by_id(state: PlanState) -> dict[str, Closure]:
    return {entry.criterion.id: entry for entry in closure(state)}


def next_action(
    state: PlanState, task_id: str, *, plan: str = "DIR", closures: Mapping[str, Closure] | None = None
) -> NextAction:
    """`plan` is the folder as commands should name it. To ask about many tasks, share `closures_by_id`."""
    task, where = declared_task(state.contract, task_id), f"--plan {shlex.quote(plan)}"
    if not state.approved:
        verb = "materialize" if state.contract.revision == 1 else "amend"
        return NextAction("approval", f"get the live contract approved: finish `dwp ledger {where} {verb}`")
    if state.blocker and state.blocker["task"] == task.id:
        command = f"dwp ledger {where} unblock --task {task.id}"
        return NextAction("blocker", f"the task needs: {state.blocker['needs']}; then `{command}`")
    if not state.start(task.id):
        return _begin(state, task, where)
    if running := running_delegations(state, task.id):
        command = f"dwp ledger {where} delegate observe --task {task.id}"
        return NextAction("delegation", f"wait for {', '.join(running)}, then collect or cancel: `{command}`")
    return _prove(state, task, closures or closures_by_id(state), where) or _finish(state, task, where)


def _begin(state: PlanState, task: Task, where: str) -> NextAction:
    if waiting := open_prerequisites(state, task):
        command = f"dwp context {where} manifest --task {waiting[0]}"
        return NextAction("prerequisite", f"complete {', '.join(waiting)} first: `{command}`")
    if held := holds(state):
        command = f"dwp resources {where} recover --limit {held[0].limit_id}"
        return NextAction("hold", f"{held[0].limit_id} is exhausted; once there is room, `{command}`")
    return NextAction("start", f"start the task: `dwp ledger {where} start --task {task.id}`")


def _prove(state: PlanState, task: Task, closures: Mapping[str, Closure], where: str) -> NextAction | None:
    unclosed = [closures[each] for each in criteria_of(task) if not closures[each].satisfied]
    if blocked := [each for each in unclosed if each.blocked]:
        reason = f"{blocked[0].criterion.id} is {blocked[0].mechanism}"
        return NextAction("authority", f"{reason}; a person must decide: `dwp ledger {where} amend`")
    if controlled := tuple(each.criterion.id for each in unclosed if each.criterion.controlled):
        owner = closures[controlled[0]].task
        command = f"dwp outcomes {where} control --task {owner} --criterion {controlled[0]}"
        check = f"--command {shlex.quote(_check(task, controlled[0]))} --artifact FILE"
        return NextAction("control", f"run the control pair: `{command} {check}`", controlled)
    # Closure is not enough: only the task's own runs complete it.
    lacking = tuple(each for each in criteria_of(task) if not state.satisfying(task.id, each))
    if not lacking:
        return None
    subject = f"--task {task.id} --criterion {lacking[0]}"
    if "observed" not in state.contract.criterion_by_id[lacking[0]].accepted_evidence:
        command = f"dwp ledger {where} signoff {subject} --evidence-path FILE --authority WHO"
        return NextAction("evidence", f"get a sign-off: `{command}`", lacking)
    check = shlex.quote(json.dumps(_check(task, lacking[0])))
    return NextAction(
        "evidence", f"pass the gate: `dwp ledger {where} gate {subject} --json {check}`", lacking
    )


def _finish(state: PlanState, task: Task, where: str) -> NextAction:
    if unverified := unverified_invariants(state, task.id):
        verdict = shlex.quote(json.dumps({"statement": f"{unverified[0]}: pass"}))
        command = f"dwp ledger {where} append --type observation --trust asserted --json {verdict}"
        return NextAction("invariant", f"check {', '.join(unverified)}, and record what holds: `{command}`")
    if state.review and state.review.verdict.blocks:
        finding = f"the critical finding at seq {state.review.seq}"
        command = f"dwp outcomes {where} review --state clean"
        return NextAction("review", f"fix {finding}, review again, and if it is clean `{command}`")
    return NextAction("complete", f"confirm completion: `dwp ledger {where} complete --task {task.id}`")


def _check(task: Task, criterion: str) -> str:
    return next(intent.check for intent in task.gate_intent if intent.criterion == criterion)
