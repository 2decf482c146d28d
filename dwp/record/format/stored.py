"""What a stored event must have before it is folded.

Full validation is for writers and the verifier. Readers check only the fields that decisions rest on, so
that a long history loads quickly and a damaged one is never misread.
"""

import sys
from typing import Any

from dwp.record.format.contract import Contract
from dwp.record.format.encoding import JsonObject
from dwp.record.format.generations import EVENTS_SINCE

_Kind = tuple[type, ...]
_KINDS: dict[_Kind, str] = {
    (str,): "a string",
    (int,): "an integer",
    (int, float): "a number",
    (list,): "a list",
}
_TEXT, _INTEGER, _NUMBER, _LIST = _KINDS

_ENVELOPE = {"seq": _INTEGER, "ts": _TEXT, "contract_id": _TEXT}
_PAYLOADS: dict[str, dict[str, _Kind]] = {
    "adaptation": {"kind": _TEXT, "decision": _TEXT, "affected_tasks": _LIST},
    "amendment": {
        "evidence_invalidated": _LIST,
        "original_criterion": _TEXT,
        "revised_criterion": _TEXT,
        "authority": _TEXT,
    },
    "approval": {},
    "blocker": {"task": _TEXT, "action": _TEXT},
    "control_pair": {"criterion": _TEXT, "verdict": _TEXT, "trust": _TEXT},
    "delegation": dict.fromkeys(("task", "delegation_id", "state", "transport", "via"), _TEXT),
    "gate_run": {"task": _TEXT, "criterion": _TEXT, "exit_code": _INTEGER, "trust": _TEXT, "command": _TEXT},
    "intervention": {"category": _TEXT, "question": _TEXT},
    "journal_repair": {},
    "observation": {"statement": _TEXT},
    "reconciliation": dict.fromkeys(("trigger", "editor", "authority"), _TEXT),
    "refusal": {},
    "resource_sample": {"value": _NUMBER, "trust": _TEXT},
    "selection": {"task": _TEXT},
    "task_start": {"task": _TEXT},
    "view_render": {},
}
_NEEDS = {name: [*_ENVELOPE.items(), *payload.items()] for name, payload in _PAYLOADS.items()}
_RAISED_BLOCKER = [*_NEEDS["blocker"], ("class", _TEXT), ("needs", _TEXT), ("reason", _TEXT)]
_CHOICES = {
    "blocker": ("action", ("raised", "resolved")),
    "delegation": ("state", ("launched", "completed", "failed", "cancelled")),
}


def stored_problem(event: JsonObject, contract: Contract, *, after_seq: int) -> str | None:
    """Why `event` cannot follow `after_seq` in this plan's history, if it cannot."""
    generation, name = contract.generation, event.get("type")
    if event.get("schema") != generation.journal_url:
        return (
            f"`schema` is {event.get('schema')!r:.100} in a v{generation.number} plan, "
            "and a journal cannot mix generations"
        )
    if event.get("plan") != contract.plan:
        return f"`plan` is {event.get('plan')!r:.100}, not {contract.plan}"
    if not isinstance(name, str) or name not in _NEEDS or EVENTS_SINCE.get(name, 0) > generation.number:
        return f"`type` is {name!r:.100}, which is no event of v{generation.number}"
    raised = name == "blocker" and event.get("action") == "raised"
    for field, kind in _RAISED_BLOCKER if raised else _NEEDS[name]:
        value: Any = event.get(field)
        if type(value) not in kind or (kind is _NUMBER and _is_out_of_range(value)):
            return f"the {name} event needs `{field}` to be {_KINDS[kind]}"
        if kind is _LIST and not all(isinstance(item, str) for item in value):
            return f"the {name} event needs `{field}` to hold only strings"
    if not _is_actor(event.get("actor")):
        return f"the {name} event needs `actor` to be an object with the strings `kind` and `identity`"
    for field in ("note", "limit_id"):
        if field in event and not isinstance(event[field], str):
            return f"the {name} event needs `{field}` to be a string"
    if not isinstance(event.get("evidence_path"), str | None):
        return f"the {name} event needs `evidence_path` to be a string"
    impact = event.get("resource_impact")
    if isinstance(impact, dict) and _is_out_of_range(impact.get("declared")):
        return f"the {name} event needs `resource_impact.declared` to be a finite number"
    if name in _CHOICES:
        field, choices = _CHOICES[name]
        if event[field] not in choices:
            return f"the {name} event needs `{field}` to be one of {', '.join(choices)}"
    if event["seq"] <= after_seq:
        return (
            f"`seq` {event['seq']} does not rise above {after_seq}: two writers collided, or a line was "
            f"copied (if it is an event of its own, renumber it {after_seq + 1})"
        )
    return None


def _is_actor(value: object) -> bool:
    return isinstance(value, dict) and type(value.get("kind")) is str and type(value.get("identity")) is str


def _is_out_of_range(value: object) -> bool:
    """NaN, an infinity, or an integer that overflows when limits add it to a float."""
    return isinstance(value, (int, float)) and not abs(value) <= sys.float_info.max
