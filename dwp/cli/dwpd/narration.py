"""A plan's journal as lines for someone who is watching it run."""

from dataclasses import dataclass

from dwp.record.format.encoding import JsonObject
from dwp.record.state import PlanState, Run, read_mark
from dwp.supervisor.state.attempts import Fate
from dwp_transports.runs import Usage


@dataclass(frozen=True)
class Line:
    subject: str
    verb: str
    detail: str


def narrate(event: JsonObject, state: PlanState) -> Line | None:
    match event:
        case {"type": "delegation", "state": "launched", "task": task}:
            return Line(task, "launched", _launched(event))
        case {"type": "delegation", "state": "completed", "task": task}:
            return Line(task, "returned", _claim(state.runs[event["delegation_id"]]))
        case {"type": "delegation", "state": ended, "task": task}:
            return Line(task, ended, event.get("note", ""))
        case {"type": "adaptation", "kind": "retry", "decision": "authorized", "affected_tasks": [task]}:
            return Line(task, "retrying", "from its work, told of the failure")
        case {"type": "journal_repair", "cause": cause}:
            return Line("journal", "repaired", cause)
        case {"type": "observation", "statement": statement} if statement.startswith("LIMIT: "):
            return Line("limit", *statement.removeprefix("LIMIT: ").partition(" ")[::2])
        case {"type": "observation", "statement": statement} if statement.startswith("REVIEW: "):
            return Line("review", *statement.removeprefix("REVIEW: ").partition(": ")[::2])
        case {"type": "observation", "statement": statement} if found := read_mark(statement):
            subject, word, detail = found
            task = state.runs[subject].task if subject in state.runs else subject
            if word == Fate.USED:  # It is told with the run's return.
                return None
            if (run := state.runs.get(subject)) and run.by_parent and word == "launched":
                detail = f"{_launched(run.launch)}, as the parent"
            elif run and run.by_parent and word == "completed":
                word, detail = "returned", _claim(run)
            if word == "landed":
                gated = (landed := state.contract.task_by_id.get(task)) and landed.gate_intent
                detail = f"gates passed on {detail[:12]}" if gated else f"{detail[:12]}, with no gate"
            return Line(task or "invariants", word, detail)
    return None


def _launched(launch: JsonObject) -> str:
    return f"{launch['delegation_id']}: {launch.get('kind', 'agent')} on {launch.get('target', '?')}"


def _claim(run: Run) -> str:
    used = run.marks.get(Fate.USED)
    tokens = used and Usage.model_validate_json(used.detail).tokens
    return f"claims success, after {tokens:,} tokens" if tokens else "claims success"
