"""The codec for the notes, details and targets in the journal. No other module parses that text.

The standard's events are closed objects, so anything more has to go in these or in a statement.
Anybody can write those, so each reader answers None for text that is not what it looks for.
"""

import json
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from dwp.record.format.encoding import JsonObject, UnreadableJson, parse_json, sha256_hex
from dwp.record.format.events import MAX_NOTE_LENGTH
from dwp.record.vocabulary import Cause, RejectionKind
from dwp.wording import listed

# The notes and fields of a run's events.

BY_AN_OPERATOR = "by an operator"


def ending(cause: Cause, detail: str) -> str:
    """The note on a run's end. A stop is given its reason in this form too, and the host hands it back."""
    return f"{cause}: {detail}"


def read_cause(note: str) -> Cause | None:
    with suppress(ValueError):
        return Cause(note.partition(":")[0])
    return None


def target(host: str, pane: str = "") -> str:
    return f"{host}:{pane}" if pane else host


def read_host(target: str) -> str:
    return target.partition(":")[0]


def model(name: str, effort: str) -> str:
    """The detail of `Mark.MODEL`. Neither word has a space in it."""
    return f"{name or '-'} {effort or '-'}"


def read_model(detail: str) -> dict[str, str | None]:
    name, _, effort = detail.partition(" ")
    return {key: None if word in ("", "-") else word for key, word in (("model", name), ("effort", effort))}


def hosts(names: Sequence[str]) -> str:
    return ",".join(names)


def read_hosts(note: str) -> list[str]:
    return note.split(",") if note else []


def base(commit: str) -> str:
    """The note on a launch: the branch's tip then. The run's work is its difference from that commit."""
    return f"base {commit}"


def read_base(note: str) -> str | None:
    found = re.fullmatch("base ([0-9a-f]{40,64})", note)
    return found[1] if found else None


def candidate(commit: str) -> str:
    """The detail of an `awaiting` mark."""
    return f"candidate {commit}"


def read_candidate(detail: str) -> str:
    return detail.removeprefix("candidate ")


def review_of(commit: str) -> str:
    """The note on a reviewer's launch, by which it is told from any other read-only delegate."""
    return f"review of {commit}"


def is_review(note: str) -> bool:
    return bool(re.fullmatch("review of [0-9a-f]{40,64}", note))


def figures(values: JsonObject) -> str:
    """The detail of a `used` mark."""
    return json.dumps(values)


def read_figures(detail: str) -> JsonObject | None:
    with suppress(UnreadableJson):
        return values if isinstance(values := parse_json(detail, source="a mark"), dict) else None
    return None


def read_usage(detail: str) -> JsonObject | None:
    """The figures of a `used` mark, unless one of them is no amount."""
    used = read_figures(detail)
    for name, kinds in ("tokens", (int,)), ("cost_usd", (int, float)):
        if (
            used
            and name in used
            and not (type(used[name]) in kinds and 0 <= used[name] <= sys.float_info.max)
        ):
            return None
    return used


def rejection(kind: RejectionKind) -> str:
    """The note on a `rejected` mark."""
    return f"kind: {kind}"


def read_rejection(note: str) -> RejectionKind:
    """A mark that names no kind counts as a failed check."""
    with suppress(ValueError):
        return RejectionKind(note.removeprefix("kind: "))
    return RejectionKind.CHECK


def conflict(files: Sequence[str]) -> str:
    """What a `rejected` mark says of a conflict."""
    return f"it conflicts with the branch in {listed(files)}"


def read_conflict(detail: str) -> list[str]:
    """The files that it names, which are only the first few."""
    found = re.match(r"it conflicts with the branch in (.+?)(?: and \d+ more)?(?:; |$)", detail)
    return found[1].split(", ") if found else []


@dataclass(frozen=True)
class Held:
    """The note on a `held` or `broken` mark: the tip's tree then, and when to try again."""

    tree: str = ""
    tries: int = 0
    until: float | None = None
    only: str = ""
    """The program or command at fault, if not every task would meet the fault."""

    def __str__(self) -> str:
        until = "never" if self.until is None else f"{self.until:.3f}"
        return f"tree {self.tree} try {self.tries} until {until}" + (self.only and f" for {self.only}")


def read_held(note: str) -> Held:
    found = re.fullmatch(r"tree (\w+) try (\d{1,9}) until (?:never|(\d{1,11}\.\d+))(?: for (.*))?", note)
    if found is None:
        return Held()
    return Held(found[1], int(found[2]), float(found[3]) if found[3] else None, found[4] or "")


@dataclass(frozen=True)
class Pull:
    """A `pull` mark. The first is written before anything is pushed, and has only the branch."""

    branch: str
    number: int = 0
    url: str = ""
    state: str = "open"  # or merged, or closed
    head: str = ""  # the commit with which a run's work was last pushed

    @property
    def detail(self) -> str:
        return f"{self.state} {self.url}".strip()

    @property
    def note(self) -> str:
        return f"number {self.number} from {self.branch}" + (self.head and f" at {self.head}")


def read_pull(detail: str, note: str) -> Pull | None:
    found, (state, _, url) = (
        re.fullmatch(r"number (\d{1,18}) from (\S+)(?: at (\w+))?", note),
        detail.partition(" "),
    )
    return Pull(found[2], int(found[1]), url, state, found[3] or "") if found else None


def has_address(pull_detail: str) -> bool:
    return " " in pull_detail


# The notes on a `proposed` mark. With neither, the pull request waits for the forge or its CI.
NEEDS_PEOPLE = "it waits for people"
NEEDS_TASKS = "it waits for tasks"


def heard(keys: Sequence[str]) -> str:
    return " ".join(keys)


def read_heard(detail: str) -> list[str]:
    return detail.split()


def request(key: str) -> str:
    """The note on a `said` or `undo` mark. By its key, a request that is sent twice is recorded once."""
    return f"request {key}"


def read_request(note: str) -> str | None:
    found = re.match(r"request (\S+)", note)
    return found[1] if found else None


DONE_BY_HAND = "done by hand"
"""The note on a `committed` mark that `dwpd done` wrote."""

NO_COMMIT = "no commit was made"
"""The note on a `landed` mark whose commit is only the one that the checks passed on, and not the run's."""


def branch(name: str) -> str | None:
    """The note on any other `landed` mark, and on `moved`. A name that a note cannot hold is left out."""
    note = f"on branch {name}"
    return note if note.isprintable() and len(note) <= MAX_NOTE_LENGTH else None


def read_branch(note: str) -> str | None:
    found = re.fullmatch(r"on branch (\S+)", note)
    return found[1] if found else None


_TREE = "read-only tree "


def launch(note: object, tree_mark: str | None) -> object:
    """A launch's note, led by the mark of the tree that a read-only delegate must leave as it is."""
    if tree_mark:
        return (_TREE + tree_mark + (f" | {note}" if note else ""))[:MAX_NOTE_LENGTH]
    is_ambiguous = isinstance(note, str) and note.startswith(_TREE)
    return f"note: {note}"[:MAX_NOTE_LENGTH] if is_ambiguous else note


def read_tree_mark(note: str) -> str | None:
    return note.removeprefix(_TREE).partition(" ")[0] if note.startswith(_TREE) else None


# The notes on evidence.


def gate_of_landed(commit: str, tree: str, run_id: str) -> str:
    return f"commit {commit} tree {tree} from {run_id}"


def gate_on_branch(tip: str, *, by_hand: bool = False) -> str:
    """The note on a gate that ran on the branch's tip, for work that no run of this plan did."""
    return f"on {tip}, {DONE_BY_HAND}" if by_hand else f"on {tip}"


def gate_of_rejected(run_id: str) -> str:
    return f"candidate from {run_id}"


def read_gated_run(event: JsonObject) -> str | None:
    """The run whose work a gate ran on."""
    found = re.fullmatch(r"(?:candidate|commit \w+ tree \w+) from (\S+)", str(event.get("note", "")))
    return found[1] if found else None


@dataclass(frozen=True)
class Stamp:
    """The note on an invariant's result: which tree it is about, and who judged that tree."""

    tree: str
    judge: str

    @classmethod
    def of(cls, tree: str, command: str | None) -> Self:
        return cls(tree, f"command {sha256_hex(command.encode())[:12]}" if command else "the parent")

    def carried_from(self, seq: int) -> str:
        return f"{self}, carried forward from seq {seq}"

    def __str__(self) -> str:
        return f"tree {self.tree} judged by {self.judge}"


def read_stamp(event: JsonObject) -> Stamp | None:
    found = re.match(r"tree (\w*) judged by (command \w+|the parent)", str(event.get("note", "")))
    return Stamp(found[1], found[2]) if found else None


def signoff(digest: str) -> str:
    """`digest` is that of the file which the person judged."""
    return f"human sign-off: asserted, never executed; evidence sha256:{digest[:16]}"


def read_signed_digest(event: JsonObject) -> str | None:
    found = re.search(r"evidence sha256:([0-9a-f]{16})", event.get("note", ""))
    return found[1] if found else None


def amendment(revision: int, contract_id: str) -> str:
    """This note holds back an amendment's effect until the revision is approved."""
    return f"amendment to revision {revision} contract {contract_id}"


def read_amended_contract(event: JsonObject) -> str | None:
    found = re.search(r"amendment to revision [0-9]+ contract ([0-9a-f]{64})", event.get("note", ""))
    return found[1] if found else None
