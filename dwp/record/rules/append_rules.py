"""How an event is put together, and what may be appended by hand."""

from pathlib import Path

from dwp.record import statements
from dwp.record.errors import RecordError
from dwp.record.files.folder import PlanFolder
from dwp.record.format.contract import Contract
from dwp.record.format.encoding import JsonObject, compact, timestamp
from dwp.record.format.events import MAX_NOTE_LENGTH, Actor, check_event
from dwp.record.format.generations import GENERATIONS
from dwp.record.state import PlanState

_ENVELOPE = frozenset({"schema", "type", "seq", "ts", "plan", "contract_id", "actor", "note"})
_OWN_WRITER = {
    "gate_run": "`dwp ledger gate`",
    "delegation": "`dwp ledger delegate`",
    "blocker": "the `block` and `unblock` verbs",
    "control_pair": "the runner of control pairs",
}
_PERSONS_OWN = ("approval", "amendment", "reconciliation")
_MAX_AUTHORITY_LENGTH = 100


def new_event(
    contract: Contract, seq: int, event_type: str, fields: JsonObject, actor: Actor, note: str | None = None
) -> JsonObject:
    """A valid event, or InvalidEvent. The envelope overrides whatever `fields` says of it."""
    generation = contract.generation
    # The pack's tools give this identity in plans of every generation.
    generic = actor.identity == GENERATIONS[6].ledger_identity
    event = fields | {
        "schema": generation.journal_url,
        "type": event_type,
        "seq": seq,
        "ts": timestamp(),
        "plan": contract.plan,
        "contract_id": contract.id,
        "actor": {"kind": actor.kind, "identity": generation.ledger_identity if generic else actor.identity},
    }
    if note is not None:
        event["note"] = note
    check_event(event, generation)
    return event


def raw_fields(
    event_type: str, payload: JsonObject, actor: Actor, marker: str | None, **flags: str | None
) -> JsonObject:
    """Merge the flags into the payload and judge the result, so that neither is a way round the other."""
    fields = payload | {name: value for name, value in flags.items() if value is not None}
    if event_type in _OWN_WRITER:
        raise RecordError(
            f"a {event_type} event cannot be appended by hand",
            remedy=f"it comes only from {_OWN_WRITER[event_type]}",
        )
    if fields.get("trust") == "observed" and (event_type, actor.kind) != ("resource_sample", "host_adapter"):
        raise RecordError(
            "only a host_adapter's resource_sample can be appended as `observed`",
            remedy="record it as `asserted`, or run the check with `dwp ledger gate`",
        )
    if event_type == "observation" and statements.is_dwpd({"identity": actor.identity}):
        raise RecordError("identities that begin with `dwpd:` are the daemon's own", remedy="choose another")
    if event_type in _PERSONS_OWN and actor.kind != "human":
        raise RecordError(
            f"only a person can record this {event_type}",
            remedy="they append it with --actor-kind human and --human-note FILE",
        )
    if actor.kind == "human":
        fields["note"] = marked(fields.get("note"), marker)
    return fields


def person(authority: str) -> Actor:
    if not 0 < len(authority.strip()) <= _MAX_AUTHORITY_LENGTH:
        raise RecordError(
            f"the authority must have 1 to {_MAX_AUTHORITY_LENGTH} characters",
            remedy="name the person who decides with --authority",
        )
    return Actor("human", authority.strip())


def marked(note: str | None, marker: str | None, *, shorten: bool = False) -> str:
    """The note of a person's record. To fit, `shorten` cuts the note and never the marker."""
    if not marker:
        raise RecordError(
            "a person's record needs an authority marker, and no agent signs for a person",
            remedy="run this in a terminal, or pass --human-note FILE with the person's own decision",
        )
    if note and shorten:
        note = note[: max(MAX_NOTE_LENGTH - len(f" | {marker}"), 0)]
    return f"{note} | {marker}" if note else marker


def check_imported(event_type: str, fields: JsonObject) -> None:
    if event_type not in ("task_start", "gate_run", "observation") or fields.get("trust") == "observed":
        raise RecordError(
            "an older plan's history holds only starts, gates and observations, none `observed`"
        )


def evidence_file(folder: PlanFolder, evidence_path: str) -> Path:
    if file := folder.cited_file(evidence_path):
        return file
    raise RecordError(
        f"the evidence file {evidence_path} does not exist",
        remedy="give a path that is absolute, or relative to the plan folder or the repository",
    )


def _repeats(event: JsonObject, earlier: JsonObject) -> bool:
    """Whether two events of one type say the same thing, from the same actor, under the same contract."""
    return _substance(event) == _substance(earlier)


def duplicate_of(state: PlanState, event: JsonObject) -> JsonObject | None:
    """The oldest event that this one repeats. Only a task's latest start counts: an older one is void."""
    if event["type"] == "task_start":
        latest = state.start(event["task"])
        return latest if latest and _repeats(event, latest) else None
    return next((earlier for earlier in state.of_type(event["type"]) if _repeats(event, earlier)), None)


def _substance(event: JsonObject) -> bytes:
    payload = {key: value for key, value in event.items() if key not in _ENVELOPE}
    return compact([event["contract_id"], event["actor"]["identity"], payload])
