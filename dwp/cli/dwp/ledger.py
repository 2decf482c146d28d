"""`dwp ledger`: the verbs, flags, lines and exit codes of the reference pack's `ledger.py`.

As there, all verbs share one set of flags, in any position, and ignore those that they do not use.
"""

import functools
import math
import time
from collections.abc import Callable
from typing import Any

import typer

from dwp.cli.dwp.group import new_group
from dwp.cli.dwp.ledger_call import Call, gate_command, json_object, text_field
from dwp.cli.dwp.output import say_json
from dwp.cli.terminal import complain, say
from dwp.plan import limits
from dwp.record.errors import (
    BlockerRefused,
    Collision,
    CompletionRefused,
    DelegationRefused,
    RecordError,
    StartRefused,
)
from dwp.record.evidence.gates import DEFAULT_TIMEOUT_S
from dwp.record.export import export
from dwp.record.files.folder import PlanFolder
from dwp.record.files.journal import Journal
from dwp.record.format.contract import read_document
from dwp.record.format.encoding import JsonObject
from dwp.record.materialize import materialize
from dwp.record.rules.task_rules import criteria_of
from dwp.record.state import PlanState

app = new_group()


def _materialize(call: Call) -> None:
    draft = call.need(call.contract, "--contract")
    contract, approval, resumed = materialize(
        PlanFolder.at(call.plan),
        read_document(draft),
        authority="developer" if call.authority is None else call.authority,
        mechanism="plan_authorship" if call.mechanism is None else call.mechanism,
        note=call.note,
        source=str(draft),
        wait_s=call.wait,
    )
    say(
        f"OK: materialized {contract.plan} contract {contract.id[:12]} "
        f"(manifest, contract, approval seq {approval['seq']})"
        + (" — resumed an interrupted materialization" if resumed else "")
    )


def _amend(call: Call) -> None:
    draft = call.need(call.contract, "--contract")
    reason, ledger = call.need(call.note, "--note"), call.writer()
    voided = ledger.amend(
        read_document(draft),
        authority=call.person(),
        reason=reason,
        marker=call.marker(),
        mechanism=call.mechanism,
        source=str(draft),
    )
    live = ledger.state.contract
    if voided is None:
        say(f"OK: the live contract (revision {live.revision}) already is this draft - nothing to amend")
    else:
        say(
            f"OK: amended to revision {live.revision} contract {live.id[:12]} "
            f"(approval recorded; criteria re-evidenced: {', '.join(voided) or 'none'})"
        )
        if voided:  # The line above is the pack's, and reads as if they had their evidence.
            complain(f"These need new evidence: {', '.join(voided)}")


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
        marker=call.marker() if call.actor_kind == "human" else None,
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
    task, command = call.need(call.task, "--task"), gate_command(call.need(call.json, "--json"))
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


def _reuse(call: Call) -> None:
    task, command = call.need(call.task, "--task"), gate_command(call.need(call.json, "--json"))
    fingerprint, run = call.reader().reusable(
        task, command, criterion=call.criterion, selection=call.selection
    )
    if run is None:
        say(f"NO EVIDENCE for fingerprint {fingerprint[:12]}")
        raise typer.Exit(1)
    say(f"EVIDENCE exit {run['exit_code']} log {run.get('evidence_path')} seq {run['seq']}")


def _signoff(call: Call) -> None:
    criterion = call.need(call.criterion, "--criterion")
    if not call.evidence_path:
        raise RecordError("a sign-off cites what was judged", remedy="name that file with --evidence-path")
    event = call.writer().signoff(
        criterion,
        evidence_path=call.evidence_path,
        authority=call.person(),
        marker=call.marker(),
        task=call.task,
    )
    say(
        f"OK: signoff {criterion} by {event['actor']['identity']} at seq {event['seq']} "
        "(asserted: a human claim, never executed)"
    )


def _block(call: Call) -> None:
    task, details = call.need(call.task, "--task"), call.payload()
    event = call.writer().block(task, details, actor=call.actor, note=call.actors_note())
    resolver = event.get("resolver", "human")
    say(f"OK: {task} blocked at seq {event['seq']} ({event['class']}, resolver {resolver})")


def _unblock(call: Call) -> None:
    task = call.need(call.task, "--task")
    event = call.writer().unblock(task, actor=call.actor, note=call.actors_note())
    say(f"OK: {task} unblocked at seq {event['seq']}")


def _roll(call: Call) -> None:
    say(f"OK: journal archived to {call.writer().roll()} (nothing deleted)")


def _export(call: Call) -> None:
    destination = call.need(call.dest, "--dest")
    manifest = export(call.writer(), destination)
    for path in manifest.get("missing_evidence", ()):
        complain(f"WARNING: the cited evidence {path} is missing")
    say(f"OK: exported {len(manifest['files'])} file(s) to {destination}")


def _complete(call: Call) -> None:
    task, ledger = call.need(call.task, "--task"), call.writer()
    for advisory in ledger.complete(task):
        complain(f"WARNING: {advisory}")
    say(f"OK: {task} criteria satisfied: {', '.join(criteria_of(ledger.state.contract.task_by_id[task]))}")


def _project(call: Call) -> None:
    snapshot = call.writer().project()
    say(f"OK: state.json projected ({len(snapshot['tasks'])} tasks, {len(snapshot['positions'])} types)")


def _inspect(call: Call) -> None:
    """Every line is read and checked, but a listing needs no state folded from them."""
    folder = PlanFolder.at(call.plan)
    contract, journal = folder.live_contract(), Journal(folder.path)
    events, torn = journal.unarchived(journal.read(contract).events), "; TORN TAIL" if journal.torn else ""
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
    say_json(rows)


def _launch(call: Call) -> None:
    from dwp.abilities import local_abilities  # Slow to import, and no other verb needs it.

    task, payload, ledger = call.need(call.task, "--task"), call.payload(), call.writer()
    caps = None if call.caps is None else json_object(call.caps, "--caps")
    abilities = local_abilities(ledger.folder.dwp_root, caps=caps)
    for warning in abilities.warnings:
        complain(f"WARNING: {warning}")

    def why_no_room(state: PlanState) -> str | None:
        meters = limits.Meters([name for name, has in abilities.abilities.items() if has], now=time.time())
        refusal = limits.admission(state, meters, launch=True, is_counted=state.tally.is_selected(task))
        return refusal.reason if refusal else None

    transports = abilities.transports
    _report(ledger.launch(task, payload, actor=call.actor, transports=transports, why_no_room=why_no_room))


def _collect(call: Call) -> None:
    task, payload = call.need(call.task, "--task"), call.payload()
    event = call.writer().collect(
        task,
        text_field(payload, "delegation_id") or "",
        text_field(payload, "state") or "",
        actor=call.actor,
        result_path=text_field(payload, "result_path"),
        note=text_field(payload, "note"),
    )
    _report(event)


def _cancel(call: Call) -> None:
    task, payload = call.need(call.task, "--task"), call.payload()
    delegation_id = text_field(payload, "delegation_id") or ""
    _report(call.writer().cancel(task, delegation_id, actor=call.actor, note=text_field(payload, "note")))


def _report(event: JsonObject) -> None:
    say(
        f"OK: delegation {event['delegation_id']} {event['state']} at seq {event['seq']} "
        "(asserted until a gate observes the result)"
    )


VERBS: dict[str, Callable[[Call], None]] = {
    "materialize": _materialize,
    "amend": _amend,
    "start": _start,
    "gate": _gate,
    "reuse": _reuse,
    "signoff": _signoff,
    "append": _append,
    "complete": _complete,
    "block": _block,
    "unblock": _unblock,
    "project": _project,
    "inspect": _inspect,
    "roll": _roll,
    "export": _export,
    "delegate launch": _launch,
    "delegate observe": _observe,
    "delegate collect": _collect,
    "delegate cancel": _cancel,
}


@app.command()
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
    except (DelegationRefused, BlockerRefused) as refusal:
        subject = "blocker" if isinstance(refusal, BlockerRefused) else "delegation"
        say(f"REFUSED: {subject} refused: {refusal}")
        raise typer.Exit(5) from refusal
