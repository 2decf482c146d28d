"""Where a plan stands, and what whoever takes it up does next. Nothing here writes."""

import shlex

from dwp.plan.context.next_step import NextAction, closures_by_id, next_action
from dwp.plan.schedule import ready
from dwp.record import notes
from dwp.record.evidence import evidence_cache
from dwp.record.evidence.fingerprints import gate_fingerprint
from dwp.record.format.contract import Task
from dwp.record.format.encoding import JsonObject, compact
from dwp.record.ledger import Ledger
from dwp.record.state import PlanState
from dwp.record.vocabulary import Mark


def progress_report(ledger: Ledger) -> JsonObject:
    """From the contract and the journal alone."""
    state, contract = ledger.state, ledger.state.contract
    closures = closures_by_id(state)
    return {
        "plan": contract.plan,
        "generation": contract.generation.number,
        "revision": contract.revision,
        "contract_id": contract.id,
        "approved": state.approved,
        "last_seq": state.last_seq,
        "torn": ledger.torn,
        "tasks": [
            {"id": each.id, "title": each.title, "status": state.status(each.id)} for each in contract.tasks
        ],
        "open_criteria": {name: entry.mechanism for name, entry in closures.items() if not entry.satisfied},
        "open_delegations": list(state.open_delegations),
    }


def next_steps(ledger: Ledger) -> list[JsonObject]:
    """One action for each task that can move: stale evidence first, then work in hand, then new work."""
    state, plan = ledger.state, str(ledger.folder.path)
    tasks, closures = state.contract.tasks, closures_by_id(state)
    unclosed = {entry.task for entry in closures.values() if not entry.satisfied}
    # The last task to start may have been edited after its gates passed. Later work moves the tree
    # under every earlier one, which is no reason to doubt them.
    in_hand = [
        task
        for task in tasks
        if state.status(task.id) == "blocked"
        or (state.start(task.id) and (task.id in unclosed or state.status(task.id) != "completed"))
        or 0 < state.start_seq(task.id) == state.latest_start_seq
    ]
    steps = {task.id: again for task in in_hand if (again := _run_again(ledger, task))}
    ungated = [
        task
        for task in tasks
        if not task.gate_intent
        and not state.start(task.id)
        and all(map(state.evidence_complete, task.prerequisites))
    ]
    for task in [*in_hand, *(entry.task for entry in ready(state)), *ungated]:
        if task.id not in steps and (state.status(task.id) != "completed" or task.id in unclosed):
            steps[task.id] = next_action(state, task.id, plan=plan, closures=closures)
    return [{"task": task} | action.as_json() for task, action in steps.items()]


def _run_again(ledger: Ledger, task: Task) -> NextAction | None:
    state, folder = ledger.state, ledger.folder
    stale = {}
    for intent in task.gate_intent:
        run = state.satisfying(task.id, intent.criterion)
        # The runs of a landing or of `dwpd done` belong to a commit, and not to this checkout.
        if (
            run
            and run["trust"] == "observed"
            and not _ran_on_a_commit(ledger.state, run)
            and not _fresh(ledger, task, run)
        ):
            stale[intent.criterion] = run["command"]
    if not stale:
        return None
    criterion, check = next(iter(stale.items()))
    words = ["--plan", str(folder.path), "gate", "--task", task.id, "--criterion", criterion]
    command = shlex.join(["dwp", "ledger", *words, "--json", compact(check).decode()])
    return NextAction(
        "rerun", f"the fingerprint of {criterion} is stale; run it again: `{command}`", tuple(stale)
    )


def _ran_on_a_commit(state: PlanState, run: JsonObject) -> bool:
    done = state.marks_of(run["task"]).get(Mark.COMMITTED)
    is_by_hand = done is not None and done.note == notes.DONE_BY_HAND and done.seq > run["seq"]
    return is_by_hand or notes.read_gated_run(run) in state.runs


def _fresh(ledger: Ledger, task: Task, run: JsonObject) -> bool:
    folder = ledger.folder
    # The event does not say whether its command was one string or a list of words.
    for command in (run["command"], run["command"].split(" ")):
        fingerprint = gate_fingerprint(folder.repo_root, command, task.touched_surface)
        same = evidence_cache.reusable(folder.path, ledger.state, task.id, run["criterion"], fingerprint)
        if same and same["exit_code"] == 0:
            return True
    return False
