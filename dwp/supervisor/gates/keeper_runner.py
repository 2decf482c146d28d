"""The check runner that has a keeper run each check, on whichever host it is given."""

import os
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import TypeVar

import anyio
from anyio.to_thread import run_sync

from dwp.record.format.encoding import sha256_hex
from dwp.supervisor.gates import launches
from dwp.supervisor.gates.check_runner import CheckRequest, CheckResult, CouldNotRun, Passed
from dwp.supervisor.gates.hosts import CheckHosts
from dwp.supervisor.git import Repository, RepositoryError
from dwp_transports.errors import HostError, HostUnreachable, TransportError
from dwp_transports.hosts import Host
from dwp_transports.hosts.checks import discard_worktrees, fetch_lfs_objects, held_checks, read_report
from dwp_transports.runner.util import activity
from dwp_transports.runs import Outcome

CLAIM_S = 10
"""How long a check that an earlier daemon left may keep another from starting before somebody claims it."""
_KEEPERS_TRIED = 3
_STOP_S = 60
_LOOK_EVERY_S = 0.2
_LEAST_PATIENCE_S = 2

T = TypeVar("T")


@dataclass
class _Unclaimed:
    host: Host
    found_at: float


class KeeperCheckRunner:
    """A `CheckRunner`. A check's id is `_OWNER-DIGEST-RANDOM`, by which the next daemon finds it again.

    A check is removed from its host once its result is read, so no result is ever used twice.
    """

    def __init__(self, controller: str, repo: Repository, branch: str, hosts: CheckHosts) -> None:
        self._repo = repo
        self._hosts = hosts
        self._owner = sha256_hex(os.fsencode(f"{controller}:{repo.common_dir}:{branch}"))[:16]
        self._awaited: dict[str, Host] = {}
        self._taken_over: set[str] = set()
        self._unclaimed: dict[str, _Unclaimed] = {}
        self._searched: dict[str, int] = {}
        """For each host, how many links it had lost when it was last asked for its checks."""
        self._searching = anyio.Lock()
        self._requests = 0
        self._may_have_worktrees = True
        self._is_closed = False

    async def run(
        self, request: CheckRequest, *, slots: int, on_quiet: Callable[[float], None]
    ) -> CheckResult:
        self._requests += 1
        try:
            tree = await run_sync(self._tree_of, request.commit)
            prefix = cache(partial(self._prefix_on, request, tree))
            lost_keepers = 0
            while lost_keepers < _KEEPERS_TRIED:
                async with self._place(request, prefix, slots) as (host, check_id):
                    result = await self._see_to_end(host, check_id, request, tree, on_quiet)
                    if result and not (isinstance(result, CouldNotRun) and result.is_lost):
                        return result
                    with suppress(TransportError):
                        await host.conditions()  # A worker that is leaving must not get the check again.
                if not self._hosts.outlasts(host):
                    if result:
                        return result
                    lost_keepers += 1
            reason = f"the check's keeper on host {host.name} was lost {_KEEPERS_TRIED} times"
            return launches.not_run(request, host, tree, reason, is_lost=True)
        finally:
            self._requests -= 1
            self._may_have_worktrees = True

    def _prefix_on(self, request: CheckRequest, tree: str, host: Host) -> str:
        return f"_{self._owner}-{launches.digest_of(request, tree, host.settings)}-"

    @asynccontextmanager
    async def _place(
        self, request: CheckRequest, prefix: Callable[[Host], str], slots: int
    ) -> AsyncIterator[tuple[Host, str]]:
        """A host and the check's id there. A check that was begun before goes on, if its host is up."""
        if not (left := await self._take_over(request, prefix)):
            async with self._hosts.slot(request, slots) as host:
                # The host may have come back during the wait, with this very check on it.
                if not (left := await self._take_over(request, prefix, only_on=host)):
                    await self._make_room(host, request, slots)
                yield left or (host, prefix(host) + os.urandom(4).hex())
                return
        async with self._hosts.taken_over(request, left[0]):
            yield left

    async def _take_over(
        self, request: CheckRequest, prefix: Callable[[Host], str], *, only_on: Host | None = None
    ) -> tuple[Host, str] | None:
        await self._search()
        for check_id, each in self._unclaimed.items():
            is_wanted = check_id.startswith(prefix(each.host)) and only_on in (None, each.host)
            if is_wanted and each.host.state == "up" and not request.afresh:
                self._taken_over.add(check_id)
                return self._unclaimed.pop(check_id).host, check_id
        return None

    async def free_disk(self) -> None:
        await self._search()
        if self._requests:
            return
        for check_id, each in list(self._unclaimed.items()):
            await self._drop_unclaimed(check_id, each)
        if self._may_have_worktrees:
            self._may_have_worktrees = False
            await self._discard_worktrees()

    async def close(self) -> None:
        self._is_closed = True
        await self._discard_worktrees()

    async def _discard_worktrees(self) -> None:
        for host in await self._hosts.hosts():
            with suppress(TransportError), anyio.move_on_after(_STOP_S):
                await discard_worktrees(host, self._owner)

    def _tree_of(self, commit: str) -> str:
        with suppress(RepositoryError):  # The keeper says what is wrong with it.
            return self._repo.tree(commit)
        return ""

    async def _search(self) -> None:
        """Find the checks that nobody waits for: an earlier daemon's, and those from before a link broke."""
        async with self._searching:
            for host in await self._hosts.hosts():
                while host.state == "connecting":
                    await host.changed()
                if self._searched.get(host.name) == (links_lost := host.links_lost):
                    continue
                with suppress(TransportError):
                    awaited = set(self._awaited)
                    for check_id, held in (await held_checks(host, self._owner)).items():
                        if check_id in awaited or check_id in self._awaited:
                            continue
                        if held.is_usable:
                            self._unclaimed.setdefault(check_id, _Unclaimed(host, anyio.current_time()))
                        else:
                            await self._remove(host, check_id)
                    self._searched[host.name] = links_lost

    async def _make_room(self, host: Host, request: CheckRequest, slots: int) -> None:
        """Checks from an earlier daemon hold no slot, but must not run beside more than the host allows."""
        if request.trial or request.outputs:
            return  # These build the candidate whose check may be the one that is running.
        with suppress(TransportError):
            while inherited := {*self._unclaimed, *self._taken_over}:
                running = {n for n, each in (await held_checks(host, self._owner)).items() if each.is_running}
                own = Counter(each for n, each in self._awaited.items() if n not in inherited)[host]
                inherited &= running
                if not inherited or len(inherited) + own < self._hosts.capacity(host, slots):
                    return
                for check_id in inherited:
                    each = self._unclaimed.get(check_id)
                    if each and anyio.current_time() - each.found_at > CLAIM_S:
                        await self._drop_unclaimed(check_id, each)
                await anyio.sleep(_LOOK_EVERY_S)

    async def _drop_unclaimed(self, check_id: str, each: _Unclaimed) -> None:
        if self._unclaimed.pop(check_id, None):
            self._may_have_worktrees = True
            await self._remove(each.host, check_id)

    async def _see_to_end(
        self, host: Host, check_id: str, request: CheckRequest, tree: str, on_quiet: Callable[[float], None]
    ) -> CheckResult | None:
        """None if the check was cut short by something that says nothing about the work."""
        self._awaited[check_id] = host
        has_ended = is_stale = False
        try:
            if check_id in self._taken_over:
                # The person may have put right, meanwhile, whatever made it stall or fail.
                held = (await patiently(host, partial(held_checks, host, self._owner))).get(check_id)
                is_stale = held is None or held.quiet_s >= request.stall_s
                if held is None or (is_stale and held.is_running):
                    return None
            else:
                launch = await run_sync(launches.launch_of, request, check_id, self._owner, self._repo, host)
                await patiently(host, partial(host.start, launch))
            outcome = await patiently(host, partial(self._wait, host, check_id, on_quiet))
            has_ended = True
            if outcome.ending == "unprepared":
                return launches.not_run(request, host, tree, outcome.detail, is_lost=False)
            if outcome.ending != "exited":
                return None
            report = await patiently(host, partial(read_report, host, check_id))
            await patiently(host, partial(fetch_lfs_objects, host, check_id, self._repo.path, report))
            result = launches.result_of(report, request, host, tree)
            return None if is_stale and not isinstance(result, Passed) else result
        except (TransportError, OSError) as error:
            return launches.not_run(request, host, tree, str(error), is_lost=True)
        finally:
            if has_ended or not self._is_closed:
                with anyio.CancelScope(shield=True):
                    await self._remove(host, check_id, has_ended=has_ended)
            del self._awaited[check_id]
            self._taken_over.discard(check_id)

    async def _wait(self, host: Host, check_id: str, on_quiet: Callable[[float], None]) -> Outcome:
        while True:
            with anyio.move_on_after(activity.SAMPLE_EVERY_S):
                return await host.wait(check_id)
            if held := (await held_checks(host, self._owner)).get(check_id):
                on_quiet(held.quiet_s)

    async def _remove(self, host: Host, check_id: str, *, has_ended: bool = False) -> None:
        """If the host is away, the next search finds the check."""
        with suppress(HostError, HostUnreachable), anyio.move_on_after(_STOP_S):
            if not has_ended:
                await host.stop(check_id, "nobody waits for this check any more")
                await host.wait(check_id)
            await host.release(check_id)


async def patiently(host: Host, ask: Callable[[], Awaitable[T]]) -> T:
    """Ask again after a broken link. Raises `HostUnreachable` once the host has been away for `silence_s`."""
    while True:
        with anyio.move_on_after(max(host.settings.silence_s, _LEAST_PATIENCE_S)):
            await host.ready()
        was_up = host.state == "up"
        try:
            return await ask()
        except HostUnreachable:
            if not was_up:
                raise
        await anyio.sleep(0.05)
