"""Changes to a configuration file: one at a time, whole or not at all, and durable."""

import fcntl
import json
import os
import stat
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dwp_addons.abilities import checked_caps
from dwp_addons.config import entry_problem
from dwp_addons.config_file import read_file
from dwp_addons.errors import AddonError
from dwp_addons.vocabulary import ADDON_KEYS

Section = dict[str, Any]


def set_addon(dwp_root: Path, key: str, entry: Section) -> None:
    """Replace the whole entry of one addon."""
    _check_entry(key, entry)
    with _editing(dwp_root, "addons") as addons:
        addons[key] = entry


def add_addons(dwp_root: Path, entries: Mapping[str, Section]) -> list[str]:
    """Add the entries whose keys the file does not name yet, and return those keys."""
    for key, entry in entries.items():
        _check_entry(key, entry)
    with _editing(dwp_root, "addons") as addons:
        added = {key: entry for key, entry in entries.items() if key not in addons}
        addons.update(added)
    return list(added)


def set_host(dwp_root: Path, ability: str, value: bool) -> Section:
    stated = checked_caps({ability: value})
    with _editing(dwp_root, "host") as host:
        host.update(stated)
    return host


def set_benchmark(dwp_root: Path, field: str, value: bool) -> Section:
    with _editing(dwp_root, "benchmark") as benchmark:
        benchmark.setdefault("enabled", False)  # Without it, readers take the section for malformed.
        benchmark[field] = value
    return benchmark


def set_debate(dwp_root: Path, debate: str) -> Section:
    with _editing(dwp_root, "decisions") as decisions:
        decisions["debate"] = debate
    return decisions


def set_values(path: Path, values: Mapping[tuple[str, ...], object]) -> None:
    """Set each value at its path of keys. Whatever is on the way must be an object, or absent."""
    with _editing_file(path, {keys[0] for keys in values}) as document:
        for (*sections, key), value in values.items():
            place = document
            for section in sections:
                place = place.setdefault(section, {})
            place[key] = value


def editable_document(path: Path, sections: Iterable[str]) -> dict[str, Any]:
    """The file's content with `sections` present. Refuses a file that a rewrite would damage."""
    for place in (path.parent, path):
        if place.is_symlink():
            raise AddonError(f"{place} is a symbolic link; edit its target by hand, or replace the link")
    if path.exists() and not path.is_file():
        raise AddonError(f"{path} is not a regular file; move it away")
    file = read_file(path, path.name)
    if file.problem:
        raise AddonError(f"{file.path} {file.problem}; fix or remove it")
    for section in sections:
        if section == "addons" and file.data.get(section) is None:
            file.data[section] = {}
        if not isinstance(file.data.setdefault(section, {}), dict):
            raise AddonError(f'"{section}" in {file.path} is not an object; fix or remove it')
    return file.data


def _check_entry(key: str, entry: Section) -> None:
    if key not in ADDON_KEYS:
        raise AddonError(f"unknown addon {key!r}; use one of {', '.join(ADDON_KEYS)}")
    if problem := entry_problem(entry):
        raise AddonError(f"addon {key!r} {problem}")


@contextmanager
def _editing(dwp_root: Path, section: str) -> Iterator[Section]:
    with _editing_file(dwp_root.absolute() / "config.json", [section]) as document:
        yield document[section]


@contextmanager
def _editing_file(path: Path, sections: Iterable[str]) -> Iterator[dict[str, Any]]:
    try:
        with _locked(path.parent) as folder:
            yield (document := editable_document(path, sections))
            _replace(path, json.dumps(document, indent=2, sort_keys=True) + "\n")
            os.fsync(folder)
    except OSError as error:
        raise AddonError(
            f"cannot write {path} ({error.strerror}); check that its folder can be made and written"
        ) from error


@contextmanager
def _locked(path: Path) -> Iterator[int]:
    # The lock is on the folder: the file is replaced by each write, and a lock file would be litter.
    path.mkdir(exist_ok=True)
    folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield folder
    finally:
        os.close(folder)


def _replace(path: Path, text: str) -> None:
    mode = stat.S_IMODE(path.stat().st_mode) if path.exists() else 0o644
    descriptor, name = tempfile.mkstemp(prefix=".config-", dir=path.parent)
    draft = Path(name)
    try:
        with os.fdopen(descriptor, "w", encoding="ascii") as file:
            file.write(text)
            file.flush()
            os.fchmod(descriptor, mode)
            os.fsync(descriptor)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
