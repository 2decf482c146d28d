"""Whether an addon's product is present, and speaks an interface that we know. Nothing here writes."""

import json
import os
import re
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import anyio

from dwp_addons.descriptor import Descriptor, Detect, load_descriptor
from dwp_addons.errors import InvalidDescriptor

TIMEOUT_S = 10
MAX_OUTPUT_BYTES = 1 << 20
WITHOUT_SURFACE = "installed-without-surface"

_VERSION = re.compile(r"\bv?(\d+\.\d+\.\d+(?:-[0-9A-Za-z.]+)?)\b", re.ASCII)
_SKILL_HEAD_CHARACTERS = 4096


@dataclass(frozen=True)
class Probed:
    """What a detect command printed if it exited 0, or else why it shows no product."""

    stdout: str | None
    problem: str | None
    timed_out: bool = False


# Runs an argv with no shell and stdin closed, on some host, for at most that many seconds.
Probe = Callable[[Sequence[str], float], Awaitable[Probed]]


@dataclass(frozen=True)
class Verdict:
    """`descriptor` is None if it is invalid. `reason` says why the addon is not compatible."""

    descriptor: Descriptor | None
    detected: bool = False
    compatible: bool = False
    interface: int | None = None
    version: str | None = None
    reason: str | None = None
    state: str | None = None

    @property
    def provides(self) -> tuple[str, ...]:
        return self.descriptor.provides_abilities if self.descriptor else ()

    def as_json(self) -> dict[str, Any]:
        return {
            "descriptor_ok": self.descriptor is not None,
            "detected": self.detected,
            "compatible": self.compatible,
            "interface": self.interface,
            "version": self.version,
            "provides": list(self.provides),
            "reason": self.reason,
        } | ({"state": self.state} if self.state else {})


async def detect_all(keys: Collection[str], probe: Probe, dwp_root: Path | None) -> dict[str, Verdict]:
    """Detect the addons side by side. An error of `probe` is raised as itself, not in a group.

    Commands run wherever `probe` runs them. Paths are looked for on this machine.
    """
    repo = dwp_root.parent if dwp_root else Path()
    verdicts: dict[str, Verdict] = {}

    async def detect(key: str) -> None:
        verdicts[key] = await _detect(key, probe, repo)

    try:
        async with anyio.create_task_group() as group:
            for key in keys:
                group.start_soon(detect, key)
    except ExceptionGroup as errors:
        first: Exception = errors
        while isinstance(first, ExceptionGroup):
            first = first.exceptions[0]
        raise first from first.__cause__
    return {key: verdicts[key] for key in sorted(keys)}


async def _detect(key: str, probe: Probe, repo: Path) -> Verdict:
    try:
        descriptor = load_descriptor(key)
    except InvalidDescriptor as error:
        return Verdict(None, reason=f"invalid descriptor ({error.problems[0]})")
    if descriptor.detect.command is None:
        return _detect_by_paths(descriptor, repo)
    probed = await probe(descriptor.detect.command.split(), TIMEOUT_S)
    if probed.stdout is None:
        return Verdict(descriptor, reason=probed.problem)
    return _judge(descriptor, _version(probed.stdout), _interface(descriptor.detect, probed.stdout))


def _detect_by_paths(descriptor: Descriptor, repo: Path) -> Verdict:
    def present(names: Sequence[str]) -> list[Path]:
        paths = (repo / Path(name).expanduser() for name in names)
        return list(filter(os.path.isfile, paths))  # Path.is_file raises in a folder that we may not enter.

    detect = descriptor.detect
    if found := present(detect.paths):
        skill = next((path for path in found if path.name == "SKILL.md"), None)
        return _judge(descriptor, _skill_version(skill) if skill else None, _interface(detect, ""))
    wanted = ", ".join(detect.paths)
    if detect.legacy_paths and len(present(detect.legacy_paths)) == len(detect.legacy_paths):
        reason = f"installed without its interface surface ({wanted}); update it"
        return Verdict(descriptor, reason=reason, state=WITHOUT_SURFACE)
    return Verdict(descriptor, reason=f"none of {wanted} present")


def _judge(descriptor: Descriptor, version: str | None, interface: int | None) -> Verdict:
    found = Verdict(descriptor, detected=True, version=version)
    if not descriptor.interfaces:
        return replace(found, compatible=True)
    if interface is None:
        return replace(found, reason="interface unreadable; treated as not available")
    if interface not in descriptor.interfaces:
        pinned = ", ".join(map(str, descriptor.interfaces))
        reason = f"unknown interface major {interface} (pinned {pinned}); treated as not available"
        return replace(found, interface=interface, reason=reason)
    return replace(found, interface=interface, compatible=True)


def _version(text: str) -> str | None:
    document = _json_object(text)
    stated = text if document is None else document.get("version")
    match = _VERSION.search(stated) if isinstance(stated, str) else None
    return f"v{match[1]}" if match else None


def _skill_version(skill: Path) -> str | None:
    lines = _head(skill, _SKILL_HEAD_CHARACTERS).splitlines()
    return next((_version(line) for line in lines if line.startswith("version:")), None)


def _interface(detect: Detect, stdout: str) -> int | None:
    value: Any = None
    match (detect.interface_from or "").split(":", 1):
        case ["json", field]:
            value = (_json_object(stdout) or {}).get(field)
        case ["regex", pattern] if found := re.search(pattern, stdout):
            value = found[1]
        case ["file-json", place]:
            path, field = place.split("#")
            value = (_json_object(_head(Path(path).expanduser(), MAX_OUTPUT_BYTES)) or {}).get(field)
    try:
        return None if isinstance(value, bool) else int(value)
    except (TypeError, ValueError, OverflowError):
        return None


def _json_object(text: str) -> dict[str, Any] | None:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return document if isinstance(document, dict) else None


def _head(path: Path, characters: int) -> str:
    """The start of a file, or nothing if it cannot be read."""
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return file.read(characters)
    except OSError:
        return ""
