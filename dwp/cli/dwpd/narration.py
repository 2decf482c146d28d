"""A plan's journal as lines for someone who is watching it run."""

from dataclasses import dataclass

from dwp.record.encoding import JsonObject
from dwp.record.state import PlanState, read_mark


@dataclass(frozen=True)
class Line:
    subject: str
    verb: str
    detail: str


def narrate(event: JsonObject, state: PlanState) -> Line | None:
    match event:
        case {"type": "delegation", "state": "launched", "task": task, "delegation_id": name}:
            return Line(
                task, "launched", f"{name}: {event.get('kind', 'agent')} on {event.get('target', '?')}"
            )
        case {"type": "delegation", "state": "completed", "task": task}:
            return Line(task, "returned", "claims success")
        case {"type": "delegation", "state": ended, "task": task}:
            return Line(task, ended, event.get("note", ""))
        case {"type": "adaptation", "kind": "retry", "decision": "authorized", "affected_tasks": [task]}:
            return Line(task, "retrying", "from its earlier work, with the failure in its brief")
        case {"type": "journal_repair", "cause": cause}:
            return Line("journal", "repaired", cause)
        case {"type": "observation", "statement": statement} if statement.startswith("LIMIT: "):
            return Line("limit", *statement.removeprefix("LIMIT: ").partition(" ")[::2])
        case {"type": "observation", "statement": statement} if statement.startswith("REVIEW: "):
            return Line("review", *statement.removeprefix("REVIEW: ").partition(": ")[::2])
        case {"type": "observation", "statement": statement} if found := read_mark(statement):
            subject, word, detail = found
            task = state.runs[subject].task if subject in state.runs else subject
            if statement.startswith("PARENT: ") and word in ("launched", "completed"):
                run = state.runs[subject].launch if subject in state.runs else {}
                doing = f"{subject}: {run.get('kind')} on {run.get('target')}, as the parent"
                return Line(
                    task or "invariants", *((word, doing) if word == "launched" else ("returned", detail))
                )
            if word == "landed":
                gated = (landed := state.contract.task_by_id.get(task)) and landed.gate_intent
                detail = f"gates passed on {detail[:12]}" if gated else f"{detail[:12]}, with no gate"
            return Line(task or "invariants", word, detail)
    return None
