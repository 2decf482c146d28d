"""The bytes of a record. Ids are hashes of these bytes, so there is one encoder and one reader."""

import hashlib
import json
import math
import re
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from dwp.errors import DwpError
from dwp_transports.runner.util.durable import sync_folder as sync_folder
from dwp_transports.runner.util.durable import write_atomic as write_atomic

JsonObject = dict[str, Any]

MIB = 1024 * 1024
MAX_DEPTH = 64
OBJECT_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
"""Git's name for a commit, tree or blob, in full."""


class UnreadableJson(DwpError):
    """A file or argument is missing, too large, or not JSON with a single meaning."""


def compact(value: object) -> bytes:
    """The canonical form: what is hashed, and what a journal line holds."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False).encode("ascii")


def pretty(value: object) -> bytes:
    """The form of manifests, contracts and snapshots on disk."""
    return json.dumps(value, sort_keys=True, indent=2, allow_nan=False).encode("ascii") + b"\n"


def sha256_hex(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def timestamp() -> str:
    """Now, in the one form that is written: readers compare timestamps as strings."""
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def read_json(path: Path, *, limit: int) -> object:
    """Read a JSON file of at most `limit` bytes, as strictly as `parse_json`."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise UnreadableJson(f"cannot read {path}: {error.strerror}", remedy="check the path") from error
    if not data:
        raise UnreadableJson(f"{path} is empty", remedy="write it, or restore it from a copy")
    if len(data) > limit:
        raise UnreadableJson(f"{path} is over the limit of {limit:,} bytes", remedy="make it smaller")
    return parse_json(data, source=str(path))


def parse_json(data: bytes | str, *, source: str) -> object:
    """Parse JSON, refusing what other readers would take differently: repeated keys, NaN and infinities."""
    try:
        text = data if isinstance(data, str) else data.decode("utf-8-sig")
        value = json.loads(text, object_pairs_hook=_object)
        _check(value, ())
    except UnicodeDecodeError as error:
        raise UnreadableJson(
            f"{source} is not UTF-8 text (at byte {error.start})", remedy="save it as UTF-8"
        ) from error
    except json.JSONDecodeError as error:
        line = f"line {error.lineno}, " if "\n" in error.doc else ""
        raise UnreadableJson(
            f"{source} is not valid JSON at {line}column {error.colno} ({error.msg})",
            remedy="correct it there; JSON takes double quotes, and no comments or trailing commas",
        ) from error
    except RecursionError as error:
        raise UnreadableJson(
            f"{source} is nested more than {MAX_DEPTH} levels deep", remedy="flatten it"
        ) from error
    except ValueError as error:
        raise UnreadableJson(f"{source}: {error}") from error
    return value


def _object(pairs: list[tuple[str, Any]]) -> JsonObject:
    members = dict(pairs)
    if len(members) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r:.80} is repeated within one object; keep one")
    return members


def _check(value: object, location: tuple[int | str, ...]) -> None:
    if isinstance(value, dict | list):
        if len(location) >= MAX_DEPTH:
            raise RecursionError
        for step, member in value.items() if isinstance(value, dict) else enumerate(value):
            _check(member, (*location, step))
    elif isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"{field_path(location) or 'the value'} is {value}; write a finite number")


def field_path(location: Sequence[int | str]) -> str:
    """A place in a document as a person would write it, such as `tasks[0].title`."""
    steps = (f".{step:.80}" if str(step).isidentifier() else f"[{step!r:.80}]" for step in location)
    return "".join(steps).removeprefix(".")
