"""Choosing among the accounts that the operator listed, with the help of a host's `ak`.

Only another owner's lease makes a launch wait. No failure of `ak` does: the operator's order then decides.
"""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import anyio
from pydantic import BaseModel, ValidationError

from dwp_transports.errors import TransportError
from dwp_transports.headless.doctor import DOCTOR, read_inventory
from dwp_transports.hosts.host import Host
from dwp_transports.runner.util.commands import Finished, ProbeFailed

DEFAULT_PROFILE = "@default"
PICKS_SINCE = (0, 5)
LEASES_SINCE = (0, 6)
MOST_PICKED = 16
TIMEOUT_S = 30
# A lease is short until its launch is recorded, so a daemon that is killed in between blocks nobody for long.
FIRST_LEASE_S = 120
LONGEST_LEASE_S = 86400
SET_UP_ALLOWANCE_S = 3600
HELD_BY_ANOTHER = 1
# Only a Codex login is leased to one run at a time. With this key, Codex does not use its login.
CODEX_KEY = "CODEX_API_KEY"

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


@dataclass(frozen=True)
class Launcher:
    """A host's `ak`, with the variables that it gets in a run."""

    host: Host
    env_names: Sequence[str] = ()

    async def run(self, *argv: str) -> Finished | None:
        """None if it gave no answer."""
        try:
            done = await self.host.probe(argv, timeout_s=TIMEOUT_S, env_names=self.env_names)
        except (TransportError, ProbeFailed):
            return None
        return None if done.timed_out else done

    async def ask(self, *argv: str) -> str | None:
        """What a command printed, or None unless it succeeded."""
        done = await self.run(*argv)
        return done.stdout.decode(errors="replace") if done and done.exit_code == 0 else None


@dataclass(frozen=True)
class Lease:
    """One run's hold on an account. No method raises, and a lease that cannot be given back expires."""

    launcher: Launcher
    kind: str
    profile: str
    owner: str

    async def take(self, seconds: float = FIRST_LEASE_S) -> bool:
        """Take or renew it. False only if another owner has the account."""
        ttl = f"{min(seconds, LONGEST_LEASE_S):.0f}s"
        done = await self.launcher.run("ak", "lease", *self._words(), "--ttl", ttl)
        return done is None or done.exit_code != HELD_BY_ANOTHER

    async def keep_for_a_run(self, timeout_s: float) -> None:
        await self.take(timeout_s + SET_UP_ALLOWANCE_S)

    async def release(self) -> bool:
        """False if there was nothing to give back."""
        if self.launcher.host.settings.ak == "builtin":
            return False
        return await self.launcher.ask("ak", "lease", "release", *self._words()) is not None

    def _words(self) -> list[str]:
        return [self.kind, self.profile, "--owner", _address(self.owner)]


class Choice(NamedTuple):
    profile: str
    lease: Lease | None = None


class Round:
    """One batch of dispatches, in which a host is asked to pick once for each kind of agent."""

    def __init__(self) -> None:
        self._facts: dict[tuple[str, str], _LauncherFacts] = {}
        self._refused: set[tuple[str, str, str]] = set()
        self._asking = anyio.Lock()

    async def choose(
        self, host: Host, kind: str, usable: Sequence[str], *, owner: str, env_names: Sequence[str] = ()
    ) -> Choice | None:
        """One of `usable`, which must not be empty. None if other owners have leased all that have quota."""
        if host.settings.ak == "builtin" or list(usable) == [DEFAULT_PROFILE]:
            return Choice(usable[0])
        launcher = Launcher(host, env_names)
        async with self._asking:
            if (host.name, kind) not in self._facts:
                self._facts[host.name, kind] = await _ask_launcher(launcher, kind, usable)
        facts = self._facts[host.name, kind]
        listed = {_bare(profile): profile for profile in usable}
        ranked = [listed[name] for name in facts.best_first if name in listed] or usable
        if not facts.has_leases or (kind == "codex" and CODEX_KEY in env_names):
            return Choice(ranked[0])
        for profile in ranked:
            if (host.name, kind, profile) not in self._refused:
                if await (lease := Lease(launcher, kind, profile, owner)).take():
                    return Choice(profile, lease)
                self._refused.add((host.name, kind, profile))
        return None


async def _ask_launcher(launcher: Launcher, kind: str, usable: Sequence[str]) -> _LauncherFacts:
    found = _RELEASE.search(await launcher.ask("ak", "--version") or "")
    release = (int(found[1]), int(found[2])) if found else (0, 0)
    best_first = await _pick(launcher, kind, usable) if len(usable) > 1 and release >= PICKS_SINCE else []
    return _LauncherFacts(best_first, has_leases=release >= LEASES_SINCE)


async def _pick(launcher: Launcher, kind: str, usable: Sequence[str]) -> list[str]:
    inventory = read_inventory(await launcher.ask(*DOCTOR))
    if not inventory.has(kind):
        return []
    others = {"default", *inventory.profiles_of(kind)} - set(map(_bare, usable))
    # With `--owner`, the answer would hold for one owner only. Taking the lease decides who gets what.
    argv = ["ak", "pick", kind, "--count", str(min(len(usable), MOST_PICKED)), "--allow-unknown", "--json"]
    answer = await launcher.ask(
        *argv, *(word for name in sorted(others) for word in ("--exclude", f"@{name}"))
    )
    try:
        return [_bare(account.profile) for account in _Pick.model_validate_json(answer or "").chosen]
    except ValidationError:
        return []


def _bare(profile: str) -> str:
    return profile.removeprefix("@").lower()


def _address(owner: str) -> str:
    """A name for `owner` that `ak` takes."""
    if _OWNER.fullmatch(owner):
        return owner
    return "dwpd:" + hashlib.sha256(owner.encode(errors="backslashreplace")).hexdigest()[:16]
