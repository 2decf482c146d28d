"""One call of `dwp ledger`: the flags that all its verbs share, and how their values are read."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TypeVar

import typer
from typer import Argument, Option

from dwp.cli.authority import authority_in, human_marker
from dwp.record.errors import RecordError
from dwp.record.evidence.gates import Command
from dwp.record.files.folder import PlanFolder
from dwp.record.files.lock import DEFAULT_WAIT_S, PlanLock
from dwp.record.format.encoding import JsonObject, UnreadableJson, parse_json
from dwp.record.format.events import Actor
from dwp.record.ledger import Ledger
from dwp.record.rules.append_rules import marked

T = TypeVar("T")
_VERB_HELP = (
    "materialize, amend, start, gate, reuse, signoff, append, complete, block, unblock, "
    "project, inspect, roll, export or delegate"
)


@dataclass(frozen=True)
class Call:
    """Write and read a plan's journal."""

    verb: Annotated[str, Argument(help=_VERB_HELP)]
    plan: Annotated[Path, Option(help="The plan's folder, or a file in it.")]
    action: Annotated[str | None, Argument(help="For delegate: launch, observe, collect or cancel")] = None
    task: Annotated[str | None, Option(help="The task's id.")] = None
    criterion: Annotated[str | None, Option(help="gate, reuse, signoff: the criterion's id.")] = None
    json: Annotated[str | None, Option(help="The payload, or for gate the command, as JSON.")] = None
    contract: Annotated[Path | None, Option(help="materialize, amend: the draft.")] = None
    authority: Annotated[str | None, Option(help="materialize, amend, signoff: who decides.")] = None
    mechanism: Annotated[str | None, Option(help="materialize, amend: how they approved.")] = None
    event_type: Annotated[str | None, Option("--type", help="append: the event's type.")] = None
    trust: Annotated[str | None, Option(help="append: observed, imported or asserted.")] = None
    evidence_path: Annotated[str | None, Option(help="append, signoff: the file that backs it.")] = None
    idempotent: Annotated[bool, Option("--idempotent", help="append: skip a duplicate.")] = False
    human_note: Annotated[str | None, Option(help="A file with the person's own decision.")] = None
    note: Annotated[str | None, Option(help="The event's note; for amend, the reason.")] = None
    timeout: Annotated[float | None, Option(help="gate: seconds allowed, 600 by default.")] = None
    selection: Annotated[str, Option(help="gate, reuse: a label that enters the fingerprint.")] = ""
    no_reuse: Annotated[bool, Option("--no-reuse", help="gate: run even if nothing changed.")] = False
    caps: Annotated[str | None, Option(help="delegate launch: the host's abilities, as JSON.")] = None
    dest: Annotated[Path | None, Option(help="export: the folder to write.")] = None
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
        return json_object(self.need(self.json, "--json"), "--json")

    def person(self) -> str:
        """Who decides: by default, the name that git has for them in the plan's repository."""
        return authority_in(PlanFolder.at(self.plan).repo_root) if self.authority is None else self.authority

    def marker(self) -> str | None:
        """The sign that a person decided this: their note, or their word at a terminal."""
        return human_marker(self.human_note)

    def actors_note(self) -> str | None:
        return marked(self.note, self.marker()) if self.actor_kind == "human" else self.note

    def reader(self) -> Ledger:
        return Ledger(PlanFolder.at(self.plan), wait_s=self.wait)

    def writer(self) -> Ledger:
        ledger = self.reader()
        if self.force:
            PlanLock(ledger.folder.path).force_open()
        return ledger


def json_object(text: str, flag: str) -> JsonObject:
    value = parse_json(text, source=flag)
    if not isinstance(value, dict):
        raise RecordError(f"{flag} is not a JSON object", remedy='write it as {"field": "value"}')
    return value


def text_field(payload: JsonObject, key: str) -> str | None:
    value = payload.get(key)
    if not isinstance(value, str | None):
        raise RecordError(f"--json: `{key}` is not a string", remedy="put it in double quotes")
    return value


def gate_command(text: str) -> Command:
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
