"""The destinations that a run was refused, kept in its directory for status and for its log."""

from __future__ import annotations

import json
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ..util.durable import write_atomic

MAX_REFUSALS = 20
_FILE = "refused.json"
_writing = threading.Lock()


def note_refusal(folder: Path, entry: str) -> None:
    with _writing, suppress(OSError):  # A full disk costs the note, not the answer.
        known = refusals_in(folder)
        if entry not in known and len(known) < MAX_REFUSALS:
            write_atomic(folder / _FILE, json.dumps([*known, entry]).encode())


def refusals_in(folder: Path) -> list[str]:
    with suppress(OSError, ValueError):
        return list(json.loads((folder / _FILE).read_bytes()))
    return []


def in_words(entries: Sequence[str]) -> str:
    listed = ", ".join(f'"{entry}"' for entry in entries)
    remedy = "to allow it, add it" if len(entries) == 1 else "to allow one, add it"
    return f"the sandbox refused {listed}; {remedy} to sandbox.allow_hosts"
