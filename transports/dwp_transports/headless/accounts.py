"""Choosing among the accounts that the operator listed, with the help of a host's `ak`.

Quota readings and leases are advice, so no failure here stops a launch: the operator's order then decides.
"""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass

import anyio
from pydantic import BaseModel, ValidationError

from dwp_transports.errors import TransportError
from dwp_transports.headless.doctor import DOCTOR, read_inventory
from dwp_transports.hosts.host import Host
from dwp_transports.runner.util.commands import ProbeFailed

DEFAULT_PROFILE = "@default"
PICKS_SINCE = (0, 5)
LEASES_SINCE = (0, 6)
MOST_PICKED = 16
TIMEOUT_S = 30

_RELEASE = re.compile(r"^agentkit (\d{1,9})\.(\d{1,9})\.\S+ \(interface 1\)$", re.MULTILINE)
_OWNER = re.compile(r"[A-Za-z0-9][A-Za-z0-9:._@/-]{0,79}")


class _Account(BaseModel):
    profile: str


class _Pick(BaseModel):
    chosen: list[_Account]


@dataclass(frozen=True)
class _LauncherFacts:
    best_first: list[str]
    has_leases: bool


class Round:
    """One batch of dispatches, in which a host is asked to pick once for each kind of agent."""

    def __init__(self) -> None:
        self._facts: dict[tuple[str, str], _LauncherFacts] = {}
        self._asking = anyio.Lock()

    async def choose_profile(self, host: Host, kind: str, usable: Sequence[str], *, owner: str) -> str:
        """One of `usable`, which must not be empty. It is leased to `owner` if that is possible."""
        if host.settings.ak == "builtin" or list(usable) == [DEFAULT_PROFILE]:
            return usable[0]
        async with self._asking:
            if (host.name, kind) not in self._facts:
                self._facts[host.name, kind] = await _ask_launcher(host, kind, usable)
        facts = self._facts[host.name, kind]
        listed = {_bare(profile): profile for profile in usable}
        ranked = [listed[name] for name in facts.best_first if name in listed] or [usable[0]]
        if facts.has_leases:
            for profile in ranked:
                if await _ask(host, "ak", "lease", kind, profile, "--owner", _address(owner)) is not None:
                    return profile
        return ranked[0]


async def release_lease(host: Host, kind: str, profile: str, *, owner: str) -> None:
    """Never raises: a lease that cannot be given back expires."""
    if host.settings.ak != "builtin":
        await _ask(host, "ak", "lease", "release", kind, profile, "--owner", _address(owner))


async def _ask_launcher(host: Host, kind: str, usable: Sequence[str]) -> _LauncherFacts:
    found = _RELEASE.search(await _ask(host, "ak", "--version") or "")
    release = (int(found[1]), int(found[2])) if found else (0, 0)
    best_first = await _pick(host, kind, usable) if len(usable) > 1 and release >= PICKS_SINCE else []
    return _LauncherFacts(best_first, has_leases=release >= LEASES_SINCE)


async def _pick(host: Host, kind: str, usable: Sequence[str]) -> list[str]:
    inventory = read_inventory(await _ask(host, *DOCTOR))
    if not inventory.has(kind):
        return []
    others = {"default", *inventory.profiles_of(kind)} - set(map(_bare, usable))
    # With `--owner`, the answer would hold for one owner only. Taking the lease decides who gets what.
    argv = ["ak", "pick", kind, "--count", str(min(len(usable), MOST_PICKED)), "--allow-unknown", "--json"]
    answer = await _ask(host, *argv, *(word for name in sorted(others) for word in ("--exclude", f"@{name}")))
    try:
        return [_bare(account.profile) for account in _Pick.model_validate_json(answer or "").chosen]
    except ValidationError:
        return []


async def _ask(host: Host, *argv: str) -> str | None:
    """What a command printed, or None unless it succeeded."""
    try:
        done = await host.probe(argv, timeout_s=TIMEOUT_S)
    except (TransportError, ProbeFailed):
        return None
    return done.stdout.decode(errors="replace") if done.exit_code == 0 and not done.timed_out else None


def _bare(profile: str) -> str:
    return profile.removeprefix("@").lower()


def _address(owner: str) -> str:
    """A name for `owner` that `ak` takes."""
    if _OWNER.fullmatch(owner):
        return owner
    return "dwpd:" + hashlib.sha256(owner.encode(errors="backslashreplace")).hexdigest()[:16]
