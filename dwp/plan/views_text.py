"""The markdown of each view. Pure functions of a plan's state."""

import re
from collections.abc import Callable, Iterable, Sequence

from dwp.plan.closure import closure
from dwp.record.state import PlanState

MISSING = "—"

_EVIDENCE = frozenset({"gate_run", "observation", "resource_sample", "control_pair"})
# An underscore inside a word is no emphasis. The last two branches stop a bare address becoming a link.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", re.IGNORECASE)


def view_text(name: str, state: PlanState, snapshot_digest: str) -> bytes:
    header = (
        f"<!-- dwp-view: {name} | contract:{state.contract.id[:16]} | snapshot:{snapshot_digest[:16]} "
        f"| rendered-at:{_literal(state.updated_at)} -->"
    )
    return "\n".join([header, "", *BODIES[name](state), ""]).encode()


def _literal(value: object) -> str:
    """One line that a markdown reader shows as it is, and that a terminal does not obey."""
    if value is None:
        return MISSING
    line = " ".join(str(value).split())
    if not line.isprintable():
        line = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in line)
    return _MARKUP.sub(r"\\\g<0>", line)


def _table(title: str, columns: Sequence[str], rows: Iterable[Sequence[object]], footer: str) -> list[str]:
    cells = [columns, *(list(rows) or [[None] * len(columns)])]
    head, *body = (f"| {' | '.join(map(_literal, row))} |" for row in cells)
    return [f"# {title}", "", head, "|" + "---|" * len(columns), *body, "", f"*{footer}*"]


def _tasks(state: PlanState) -> list[str]:
    rows = (
        (task.id, task.title, state.status(task.id), state.start_seq(task.id) or None)
        for task in state.contract.tasks
    )
    footer = "A status follows from the journal, so editing this table changes none."
    return _table("Task table", ("Task", "Title", "Status", "Started at"), rows, footer)


def _evidence(state: PlanState) -> list[str]:
    rows = (
        (
            event["seq"],
            event["type"],
            event.get("trust"),
            event.get("criterion", event.get("limit_id", "")),
            event.get("exit_code"),
            event.get("evidence_path"),
        )
        for event in state.events
        if event["type"] in _EVIDENCE
    )
    footer = "Every record is listed, including those that no longer count."
    return _table("Evidence index", ("Seq", "Type", "Trust", "Subject", "Exit", "Pointer"), rows, footer)


def _audit(state: PlanState) -> list[str]:
    def section(title: str, event_type: str, form: str, *fields: str) -> list[str]:
        lines = [
            f"- seq {event['seq']} — " + form.format(*(_literal(event.get(field)) for field in fields))
            for event in state.of_type(event_type)
        ]
        return ["", f"## {title} ({len(lines)})", "", *(lines or ["*The journal has none.*"])]

    asked = "category", "description", "question"
    return [
        "# Refusals and interventions",
        *section("Refusals", "refusal", "{} at {}: {}", "subject", "stage", "reason"),
        *section("Interventions", "intervention", "{}: {} — question: {}", *asked),
    ]


def _completion(state: PlanState) -> list[str]:
    rows = []
    for entry in closure(state):
        proof, mechanism = entry.proof, entry.mechanism
        if "via_seq" in proof:
            mechanism += f" (seq {proof['via_seq']}, trust {proof.get('trust', 'observed')})"
        satisfied = "yes" if entry.satisfied else "no"
        rows.append((entry.task, entry.criterion.id, satisfied, mechanism, proof.get("evidence_path")))
    columns = "Task", "Criterion", "Satisfied", "Mechanism", "Pointer"
    return _table("Completion profile", columns, rows, "Each criterion is judged as the receipt judges it.")


BODIES: dict[str, Callable[[PlanState], list[str]]] = {
    "tasks": _tasks,
    "evidence": _evidence,
    "audit": _audit,
    "completion": _completion,
}
