"""`dwp ledger`: the verbs, flags, lines and exit codes of the reference pack's `ledger.py`.

As there, all verbs share one set of flags, in any position, and ignore those that they do not use.
"""

import functools
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer
from typer import Argument, Option

from dwp.cli.terminal import complain, say
from dwp.record.contract import read_document
from dwp.record.encoding import JsonObject, UnreadableJson, parse_json, pretty
from dwp.record.errors import Collision, CompletionRefused, DelegationRefused, RecordError, StartRefused
from dwp.record.events import Actor
from dwp.record.fingerprints import file_digest
from dwp.record.folder import PlanFolder
from dwp.record.gates import DEFAULT_TIMEOUT_S, Command
from dwp.record.ledger import Ledger
from dwp.record.lock import DEFAULT_WAIT_S, PlanLock
from dwp.record.materialize import materialize
from dwp.record.task_rules import criteria_of

T = TypeVar("T")
CONSENT = "yes, I authorize this"
_VERB_HELP = "materialize, start, gate, append, complete, project, inspect or delegate"

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


@dataclass(frozen=True)
class Call:
    """Write and read a plan's journal."""

    verb: Annotated[str, Argument(help=_VERB_HELP)]
    plan: Annotated[Path, Option(help="The plan's folder, or a file in it.")]
    action: Annotated[str | None, Argument(help="For delegate: launch, observe, collect or cancel")] = None
    task: Annotated[str | None, Option(help="The task's id.")] = None
    criterion: Annotated[str | None, Option(help="gate: the criterion that it proves.")] = None
    json: Annotated[str | None, Option(help="The payload, or for gate the command, as JSON.")] = None
    contract: Annotated[Path | None, Option(help="materialize: the draft.")] = None
    authority: Annotated[str, Option(help="materialize: who approves.")] = "developer"
    mechanism: Annotated[str, Option(help="materialize: how they approved.")] = "plan_authorship"
    event_type: Annotated[str | None, Option("--type", help="append: the event's type.")] = None
    trust: Annotated[str | None, Option(help="append: observed, imported or asserted.")] = None
    evidence_path: Annotated[str | None, Option(help="append: the file that backs the event.")] = None
    idempotent: Annotated[bool, Option("--idempotent", help="append: skip a duplicate.")] = False
    human_note: Annotated[str | None, Option(help="append: a file with the person's decision.")] = None
    note: Annotated[str | None, Option(help="append, materialize: the event's note.")] = None
    timeout: Annotated[float | None, Option(help="gate: seconds allowed, 600 by default.")] = None
    selection: Annotated[str, Option(help="gate: a label that enters the fingerprint.")] = ""
    no_reuse: Annotated[bool, Option("--no-reuse", help="gate: run even if nothing changed.")] = False
    caps: Annotated[str | None, Option(help="delegate launch: the host's abilities, as JSON.")] = None
    actor_kind: Annotated[str, Option(help="agent, helper, host_adapter or human.")] = "agent"
    actor_identity: Annotated[str, Option(help="Who is recording.")] = "caller"
    wait: Annotated[float, Option(help="Seconds to wait for the plan's lock.")] = DEFAULT_WAIT_S
    force: Annotated[bool, Option("--force", help="Break the plan's lock first.")] = False

    @property
    def actor(self) -> Actor:
        return Actor(self.actor_kind, self.actor_identity)

    def need(self, value: T | None, flag: str) -> T:
        if value is None:
            raise typer.BadParameter(f"{self.verb} needs {flag}")
        return value

    def payload(self) -> JsonObject:
        return _object(self.need(self.json, "--json"), "--json")

    def reader(self) -> Ledger:
        return Ledger(PlanFolder.at(self.plan), wait_s=self.wait)

    def writer(self) -> Ledger:
        ledger = self.reader()
        if self.force:
            PlanLock(ledger.folder.path).force_open()
        return ledger


def _materialize(call: Call) -> None:
    draft = call.need(call.contract, "--contract")
    contract, approval, resumed = materialize(
        PlanFolder.at(call.plan),
        read_document(draft),
        authority=call.authority,
        mechanism=call.mechanism,
        note=call.note,
        source=str(draft),
        wait_s=call.wait,
    )
    say(
        f"OK: materialized {contract.plan} contract {contract.id[:12]} "
        f"(manifest, contract, approval seq {approval['seq']})"
        + (" — resumed an interrupted materialization" if resumed else "")
    )


def _append(call: Call) -> None:
    event_type, payload = call.need(call.event_type, "--type"), call.payload()
    event = call.writer().append(
        event_type,
        payload,
        actor=call.actor,
        note=call.note,
        trust=call.trust,
        evidence_path=call.evidence_path,
        idempotent=call.idempotent,
        marker=_human_marker(call.human_note) if call.actor_kind == "human" else None,
    )
    say(f"OK: appended {event_type} seq {event['seq']}")


def _start(call: Call) -> None:
    task, ledger = call.need(call.task, "--task"), call.writer()
    event = ledger.start(task, actor=call.actor)
    revision, dirty = event["fingerprint"]["revision"], event["fingerprint"]["dirty"]
    contract = ledger.state.contract
    controlled = [
        each for each in criteria_of(contract.task_by_id[task]) if contract.criterion_by_id[each].controlled
    ]
    if dirty and controlled:
        complain(
            f"WARNING: the tree is dirty, so no control can run for {', '.join(controlled)}; "
            f"commit, then start {task} again"
        )
    paths = dirty.count("\n") + 1
    tree = f"dirty: {paths} path(s) - the full list is in the task_start event" if dirty else "clean"
    say(f"OK: task_start {task} at seq {event['seq']} (starting fingerprint {revision[:12]}, {tree})")


def _gate(call: Call) -> None:
    task, command = call.need(call.task, "--task"), _command(call.need(call.json, "--json"))
    timeout = DEFAULT_TIMEOUT_S if call.timeout is None else call.timeout
    if not 0 < timeout < math.inf:
        raise typer.BadParameter("--timeout must be a number of seconds above 0")
    if call.criterion is None:
        raise RecordError("a gate proves one criterion", remedy="name it with --criterion")
    event, fingerprint, reused = call.writer().gate(
        task, call.criterion, command, timeout_s=timeout, selection=call.selection, reuse=not call.no_reuse
    )
    code = event["exit_code"]
    outcome = f"REUSED: exit {code}" if reused else f"RAN: exit {code}, seq {event['seq']}"
    say(f"{outcome} (fingerprint {fingerprint[:12]}, log {event.get('evidence_path')})")
    if code != 0:
        raise typer.Exit(1)


def _complete(call: Call) -> None:
    task, ledger = call.need(call.task, "--task"), call.writer()
    for advisory in ledger.complete(task):
        complain(f"WARNING: {advisory}")
    say(f"OK: {task} criteria satisfied: {', '.join(criteria_of(ledger.state.contract.task_by_id[task]))}")


def _project(call: Call) -> None:
    snapshot = call.writer().project()
    say(f"OK: state.json projected ({len(snapshot['tasks'])} tasks, {len(snapshot['positions'])} types)")


def _inspect(call: Call) -> None:
    ledger = call.reader()
    contract, events, torn = ledger.state.contract, ledger.live_events, "; TORN TAIL" if ledger.torn else ""
    lines = [
        f"{each['seq']:4} {each['type']} {each.get('task') or each.get('criterion', '')}" for each in events
    ]
    say("\n".join([f"plan {contract.plan} contract {contract.id[:12]} ({len(events)} events{torn})", *lines]))


def _observe(call: Call) -> None:
    shown = ("delegation_id", "result_path", "seq", "state", "task", "transport", "via")
    rows = [
        {key: delegation.latest.get(key) for key in shown}
        for delegation in call.reader().state.delegations.values()
        if call.task in (None, delegation.task)
    ]
    say(pretty(rows).decode().rstrip("\n"))


def _launch(call: Call) -> None:
    from dwp.abilities import local_abilities  # Slow to import, and no other verb needs it.

    task, payload, ledger = call.need(call.task, "--task"), call.payload(), call.writer()
    caps = None if call.caps is None else _object(call.caps, "--caps")
    abilities = local_abilities(ledger.folder.dwp_root, caps=caps)
    for warning in abilities.warnings:
        complain(f"WARNING: {warning}")
    _report(ledger.launch(task, payload, actor=call.actor, transports=abilities.transports))


def _collect(call: Call) -> None:
    task, payload = call.need(call.task, "--task"), call.payload()
    event = call.writer().collect(
        task,
        _text(payload, "delegation_id") or "",
        _text(payload, "state") or "",
        actor=call.actor,
        result_path=_text(payload, "result_path"),
        note=_text(payload, "note"),
    )
    _report(event)


def _cancel(call: Call) -> None:
    task, payload = call.need(call.task, "--task"), call.payload()
    delegation_id = _text(payload, "delegation_id") or ""
    _report(call.writer().cancel(task, delegation_id, actor=call.actor, note=_text(payload, "note")))


def _report(event: JsonObject) -> None:
    say(
        f"OK: delegation {event['delegation_id']} {event['state']} at seq {event['seq']} "
        "(asserted until a gate observes the result)"
    )


VERBS: dict[str, Callable[[Call], None]] = {
    "materialize": _materialize,
    "start": _start,
    "gate": _gate,
    "append": _append,
    "complete": _complete,
    "project": _project,
    "inspect": _inspect,
    "delegate launch": _launch,
    "delegate observe": _observe,
    "delegate collect": _collect,
    "delegate cancel": _cancel,
}


@app.command(context_settings={"help_option_names": ["-h", "--help"]})
@functools.wraps(Call, updated=())  # Typer reads the flags and the help from the fields of `Call`.
def ledger_command(**flags: Any) -> None:
    call = Call(**flags)
    verb = f"{call.verb} {call.action}" if call.action else call.verb
    if verb not in VERBS:
        raise typer.BadParameter(f"{verb!r} is not one of {', '.join(VERBS)}")
    if not call.wait >= 0:
        raise typer.BadParameter("--wait must be a number of seconds, 0 or more")
    try:
        VERBS[verb](call)
    except Collision as collision:
        complain(f"COLLISION: {collision}")
        raise typer.Exit(2) from collision
    except (StartRefused, CompletionRefused) as refusal:
        complain(f"REFUSED: {refusal}")
        raise typer.Exit(3 if isinstance(refusal, StartRefused) else 4) from refusal
    except DelegationRefused as refusal:
        say(f"REFUSED: delegation refused: {refusal}")
        raise typer.Exit(5) from refusal


def _object(text: str, flag: str) -> JsonObject:
    value = parse_json(text, source=flag)
    if not isinstance(value, dict):
        raise RecordError(f"{flag} is not a JSON object", remedy='write it as {"field": "value"}')
    return value


def _text(payload: JsonObject, key: str) -> str | None:
    value = payload.get(key)
    if not isinstance(value, str | None):
        raise RecordError(f"--json: `{key}` is not a string", remedy="put it in double quotes")
    return value


def _command(text: str) -> Command:
    try:
        command = parse_json(text, source="--json")
    except UnreadableJson:
        command = None
    if isinstance(command, str) and command.strip():
        return command
    if (
        isinstance(command, list)
        and command
        and all(isinstance(word, str) and word.strip() for word in command)
    ):
        return command
    raise typer.BadParameter("""--json must be a command in JSON: '"make test"' or '["make", "test"]'""")


def _human_marker(note_file: str | None) -> str | None:
    if note_file is not None:
        return f"human authority marker: note {note_file} sha256:{file_digest(Path(note_file))[:16]}"
    if sys.stdin.isatty():
        complain(f"This is recorded as a person's decision. To confirm, type: {CONSENT}")
        if sys.stdin.readline().strip() == CONSENT:
            return "human authority marker: interactive confirmation"
    return None
