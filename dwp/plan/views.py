"""Writing a plan's views without ever losing an edit.

`render(ledger)` is the entry point. It writes `state.json` and the default views, and returns a `Rendered`.
If the result's `edited` is not empty, no view was written, and its `divergence` says what to do.
"""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from dwp.plan.views_text import view_text
from dwp.record.format.encoding import pretty, sha256_hex, write_atomic
from dwp.record.ledger import Ledger
from dwp.record.rules.append_rules import person
from dwp.record.state import PlanState

Mode = Literal["human-wins", "generated-wins"]

DEFAULT_VIEWS = ("tasks", "evidence", "audit")

_TRIGGER = "generated-view divergence"
_NOTES: dict[Mode, str] = {
    "human-wins": "human edit kept; generated output beside it",
    "generated-wins": "generated view written; human edit preserved",
}


@dataclass(frozen=True)
class Decision:
    """What is to become of edited views, and on whose word. The ledger refuses it without a `marker`."""

    mode: Mode
    authority: str
    marker: str | None


@dataclass(frozen=True)
class Rendered:
    """`written` and `reconciled` name views. `kept` has the files that stay edited by a decision."""

    written: list[str] = field(default_factory=list)
    reconciled: dict[str, Mode] = field(default_factory=dict)
    kept: list[Path] = field(default_factory=list)
    edited: list[Path] = field(default_factory=list)

    @property
    def divergence(self) -> str:
        return (
            f"no view was written, because of edits to {', '.join(map(str, self.edited))}; run "
            "`dwp views --plan DIR render --reconcile human-wins|generated-wins --authority WHO` "
            "in a terminal, or with --human-note FILE"
        )


@dataclass(frozen=True)
class _Edit:
    view: str
    path: Path
    content: bytes

    @property
    def editor(self) -> str:
        return f"human edit of views/{self.path.name}"

    def note(self, mode: Mode) -> str:
        """The digest ties a decision to one edit, so that the next edit is reported afresh."""
        return f"{_NOTES[mode]} | sha256:{sha256_hex(self.content)}"

    def is_kept(self, state: PlanState) -> bool:
        decisions = (each for each in state.of_type("reconciliation") if each.get("editor") == self.editor)
        return any(each.get("note", "").startswith(self.note("human-wins")) for each in decisions)


def render(
    ledger: Ledger,
    names: Sequence[str] = DEFAULT_VIEWS,
    *,
    out: Path | None = None,
    decision: Decision | None = None,
) -> Rendered:
    """Bring views up to date, in `out` or the plan's `views/`. All are checked before any is written."""
    own_folder = ledger.folder.path / "views"
    folder = out or own_folder
    with ledger.locked():
        snapshot_digest, texts = _texts(ledger, names)
        generated = {
            each for event in ledger.state.of_type("view_render") for each in _digests(event).values()
        }
        generated |= set(map(sha256_hex, texts.values()))

        targets: dict[str, Path] = {}
        kept: list[Path] = []
        undecided: list[tuple[_Edit, Mode]] = []
        mode = decision.mode if decision else None
        for name in texts:
            targets[name] = folder / f"{name}.md"
            edit = _edit(name, targets[name], generated)
            if edit and mode != "generated-wins":
                kept.append(edit.path)
                if not edit.is_kept(ledger.state):
                    undecided.append((edit, "human-wins"))
                targets[name] = folder / f"{name}.generated.md"
                edit = _edit(name, targets[name], generated)
            if edit:
                undecided.append((edit, "generated-wins"))

        if undecided:
            if decision is None:
                return Rendered(edited=[edit.path for edit, _ in undecided])
            for edit, outcome in undecided:
                _reconcile(ledger, edit, outcome, decision)
            snapshot_digest, texts = _texts(ledger, names)  # The snapshot counts reconciliations too.

        stale = [name for name, text in texts.items() if _content(targets[name]) != text]
        folder.mkdir(parents=True, exist_ok=True)
        # Journal first. A file written before its digest is on record would look edited after a crash.
        suffix = "" if folder.resolve() == own_folder.resolve() else "@out"
        _record_render(
            ledger, snapshot_digest, {name: sha256_hex(texts[name]) for name in texts}, stale, suffix
        )
        for name in stale:
            write_atomic(targets[name], texts[name])
        return Rendered(stale, {edit.view: mode for edit, _ in undecided if mode}, kept)


def _texts(ledger: Ledger, names: Sequence[str]) -> tuple[str, dict[str, bytes]]:
    digest = sha256_hex(pretty(ledger.project()))
    return digest, {name: view_text(name, ledger.state, digest) for name in names}


def _content(path: Path) -> bytes | None:
    return path.read_bytes() if path.exists() else None


def _edit(view: str, path: Path, generated: Collection[object]) -> _Edit | None:
    content = _content(path)
    return None if content is None or sha256_hex(content) in generated else _Edit(view, path, content)


def _digests(event: dict[str, object]) -> dict[str, str]:
    """An older renderer recorded none."""
    digests = event.get("digests")
    return {key: str(value) for key, value in digests.items()} if isinstance(digests, dict) else {}


def _reconcile(ledger: Ledger, edit: _Edit, mode: Mode, decision: Decision) -> None:
    ledger.append(
        "reconciliation",
        {"trigger": _TRIGGER, "editor": edit.editor, "authority": decision.authority},
        actor=person(decision.authority),
        note=edit.note(mode),
        marker=decision.marker,
    )
    if mode == "generated-wins":
        suffixes = itertools.chain([""], (f".{number}" for number in itertools.count(2)))
        copies = (edit.path.with_name(f"{edit.view}.human{suffix}.md") for suffix in suffixes)
        write_atomic(next(copy for copy in copies if _content(copy) in (None, edit.content)), edit.content)


def _record_render(
    ledger: Ledger, snapshot_digest: str, digests: dict[str, str], stale: Collection[str], suffix: str
) -> None:
    """The reference pack trusts only a view's latest digest, so a copy elsewhere has a key of its own."""
    latest = {
        key: each for event in ledger.state.of_type("view_render") for key, each in _digests(event).items()
    }
    if due := [name for name in digests if name in stale or latest.get(name + suffix) != digests[name]]:
        payload = {
            "view": "+".join(due),
            "snapshot_digest": snapshot_digest,
            "digests": {name + suffix: digests[name] for name in due},
        }
        ledger.append("view_render", payload, actor=ledger.actor)
