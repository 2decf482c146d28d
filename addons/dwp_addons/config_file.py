"""The one parser of the repository's and the user's configuration file."""

import json
import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

MAX_BYTES = 1 << 20


@dataclass(frozen=True)
class ConfigFile:
    """`data` is empty if the file is absent or broken. `problem` says why it is broken, and follows the
    path in a sentence. `path` is None only for the repository file of a plan that is in no repository."""

    path: Path | None
    label: str
    data: dict[str, Any]
    problem: str | None = None


def read_repository_file(dwp_root: Path | None) -> ConfigFile:
    return read_file(dwp_root.absolute() / "config.json" if dwp_root else None, ".dwp/config.json")


def read_user_file() -> ConfigFile:
    if named := os.environ.get("DWPD_CONFIG"):
        return read_file(Path(named).absolute(), named)
    return read_file(Path.home() / ".dwp" / "config.json", "~/.dwp/config.json")


def read_file(path: Path | None, label: str) -> ConfigFile:
    try:
        data = _parse(path) if path and path.is_file() else {}
    except OSError as error:
        return ConfigFile(path, label, {}, f"unreadable ({error.strerror})")
    except RecursionError:
        return ConfigFile(path, label, {}, "unreadable (nested too deeply)")
    except ValueError as error:
        return ConfigFile(path, label, {}, f"unreadable ({error})")
    if not isinstance(data, dict):
        return ConfigFile(path, label, {}, "is not a JSON object")
    return ConfigFile(path, label, data)


def _parse(path: Path) -> object:
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise ValueError(f"larger than {MAX_BYTES >> 20} MiB")
    # The hooks refuse what the writer could not put back as it found it.
    return json.loads(
        content.decode("utf-8-sig"), object_pairs_hook=_unique, parse_float=_finite, parse_constant=_finite
    )


def _unique(pairs: list[tuple[str, object]]) -> dict[str, object]:
    members: dict[str, object] = {}
    for key, value in pairs:
        if key in members:
            raise ValueError(f"the key {key!r} appears twice")
        members[key] = value
    return members


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a finite number")
    return number
