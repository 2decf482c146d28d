"""A plan's journal as lines for someone who is watching it run."""

from dataclasses import dataclass

from dwp.record import notes
from dwp.record.format.encoding import JsonObject
from dwp.record.runs import Run
from dwp.record.state import PlanState
from dwp.record.statements import (
    LimitChange,
    Marking,
    ParentEnd,
    ParentLaunch,
    Review,
    Statement,
    read_statement,
)
from dwp.record.vocabulary import THE_BRANCH, Mark, RejectionKind
from dwp.supervisor.state.run_spec import describe
from dwp_transports.runs import Usage

_UNTOLD = Mark.USED, Mark.CHANGE, Mark.HEARD  # They are told with the return, and in the status.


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
            is_told = _cancelled_twice(state.runs[event["delegation_id"]], event["seq"])
            return None if is_told else Line(task, ended, event.get("note", ""))
        case {"type": "adaptation", "kind": "retry", "decision": "authorized", "affected_tasks": [task]}:
            return Line(task, "retrying", "from its work, told of the failure")
        case {"type": "journal_repair", "cause": cause}:
            return Line("journal", "repaired", cause)
    return _narrate_statement(read_statement(event), event["seq"], state)


def _cancelled_twice(run: Run, seq: int) -> bool:
    """Whether this is the later of a cancellation's two records: the operator's word, and the run's end."""
    mark = run.marks.get(Mark.CANCELLED)
    records = sorted({mark.seq, run.latest["seq"]}) if mark and run.state == "cancelled" else []
    return records[1:] == [seq]


def _narrate_statement(statement: Statement | None, seq: int, state: PlanState) -> Line | None:
    match statement:
        case LimitChange(limit, word, detail):
            return Line("limit", word, f"{limit}: {detail}" if detail else limit)
        case Review(verdict, finding):
            return Line("review", verdict, finding)
        case ParentLaunch(name) if run := state.runs.get(name):
            return Line(
                _subject(run),
                "launched",
                _launched(run.launch) + ", as the parent" * run.role.is_parent_agent,
            )
        case ParentEnd(name) | Marking(_, name) if name in state.runs and _cancelled_twice(
            state.runs[name], seq
        ):
            return None
        case ParentEnd(name, "completed") if run := state.runs.get(name):
            return Line(_subject(run), "returned", _claim(run))
        case ParentEnd(name, ended, note) if run := state.runs.get(name):
            return Line(_subject(run), ended, note)
        case Marking(_, name, Mark.MODEL) if run := state.runs.get(name):
            return Line(_subject(run), "uses", describe(run.launch.get("kind", "agent"), **run.chosen))
        case Marking(_, _, Mark.PULL, detail) if not notes.has_address(detail):
            return None
        case Marking(_, name, Mark.PASSED) if name == THE_BRANCH:
            return None if _was_passing(state, seq) else Line(name, "passed", "the plan's check")
        case Marking(_, name, word, detail) if word not in _UNTOLD:
            subject = _subject(state.runs[name]) if name in state.runs else name
            if word == Mark.UNCHANGED:
                detail = f'changed nothing, and said: "{detail}"' if detail else "changed nothing"
            elif (
                word == Mark.REJECTED
                and name in state.runs
                and state.runs[name].rejection is RejectionKind.CONFLICT
            ):
                word, detail = "conflict", f"{detail}; no retry is spent"
            elif (
                word == Mark.REJECTED
                and name in state.runs
                and state.runs[name].rejection is RejectionKind.FEEDBACK
            ):
                word = "feedback"
            elif word == Mark.LANDED and name in state.runs and not state.runs[name].landed_commit:
                word, detail = "completed", "changed nothing on the branch"
            elif word == Mark.LANDED:
                gated = (task := state.contract.task_by_id.get(subject)) and task.gate_intent
                detail = f"gates passed on {detail[:12]}" if gated else f"{detail[:12]}, with no gate"
            return Line(subject, word, detail)
    return None


def _was_passing(state: PlanState, seq: int) -> bool:
    """Every landing proves the plan's check again, which is news only after the branch was broken."""
    for event in reversed(state.events):
        match read_statement(event) if event["seq"] < seq else None:
            case Marking(_, name, word) if name == THE_BRANCH and word in (
                Mark.PASSED,
                Mark.BROKEN,
            ):
                return word == Mark.PASSED
    return False


def _subject(run: Run) -> str:
    return run.task or "invariants"


def _launched(launch: JsonObject) -> str:
    return f"{launch['delegation_id']}: {launch.get('kind', 'agent')} on {launch.get('target', '?')}"


def _claim(run: Run) -> str:
    tokens = Usage.model_validate(run.used or {}).tokens
    return f"claims success, after {tokens:,} tokens" if tokens else "claims success"
