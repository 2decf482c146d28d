"""The one client of a runner, whatever carries the bytes."""

import math
import re
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import fields
from pathlib import Path
from typing import Literal, NoReturn
from weakref import WeakValueDictionary

import anyio
from anyio.abc import ByteStream
from anyio.to_thread import run_sync

from dwp_transports.errors import HostError, HostUnreachable, TransportError, WorkRefused
from dwp_transports.hosts import answers, quarantine
from dwp_transports.hosts.changes import Changes
from dwp_transports.hosts.channel import Channel, Reply
from dwp_transports.hosts.quarantine import Tip
from dwp_transports.hosts.settings import HostSettings
from dwp_transports.hosts.transfer import Transfer, explained
from dwp_transports.runner.util import file_bundle
from dwp_transports.runner.util.commands import Finished, ProbeFailed
from dwp_transports.runner.util.git import Git, GitError
from dwp_transports.runner.util.git_files import loose_ref
from dwp_transports.runner.worktree import submodules
from dwp_transports.runs import (
    COMMIT_ID,
    Allowance,
    Conditions,
    Launch,
    Outcome,
    Pulse,
    Report,
    RunStatus,
    parse_report,
)

Link = Callable[[], AbstractAsyncContextManager[ByteStream]]
"""Starts a runner and gives its standard input and output. Fails with `HostUnreachable` or `OSError`."""

HostState = Literal["connecting", "up", "unreachable"]

GREETING_TIMEOUT_S = 30
FIRST_RETRY_S = 0.05
LONGEST_RETRY_S = 30
STEADY_AFTER_S = 1


def entry_of(name: str) -> str:
    """The key in the setting `hosts`. A pool's workers are named POOL/WORKER."""
    return name.partition("/")[0]


class Host:
    """Runs agents on one machine.

    A request raises `HostUnreachable` if the link is down or breaks, and its outcome is then unknown;
    `HostError` is a definite no. Every request is safe to repeat.
    """

    def __init__(
        self,
        name: str,
        settings: HostSettings,
        *,
        link: Link,
        directory: str,
        commands: Mapping[str, Sequence[str]],
        shares_repository: bool = True,
        hidden: Sequence[Path] = (),
    ) -> None:
        """`hidden` has the controller's own folders on that machine, which no sandbox may show."""
        self.name = name
        self.entry = entry_of(name)
        self.settings = settings
        self.controller = ""  # Who asks, so that the host can refuse a plan's former lead.
        self.takes_runs = True
        """False for a pool's worker that is about to go."""
        self.is_leaving = False
        """What a pool's worker said when it was last asked for its conditions."""
        self.state: HostState = "connecting"
        self.since = time.time()
        self.problem: str | None = None
        self.links_lost = 0
        self.on_change: Callable[[], None] = lambda: None
        """Called when the link comes up or goes down."""
        self._link = link
        self._hidden = [str(each.absolute()) for each in hidden]
        self.shares_repository = shares_repository
        launcher = {"ak": settings.ak, "commands": {kind: list(argv) for kind, argv in commands.items()}}
        self._hello = {"op": "hello", "dir": directory, "path": settings.path, "launcher": launcher}
        self._channel: Channel | None = None
        self._changes = Changes()
        self._up_at = -math.inf
        self._worktrees: str | None = None
        self._awaited: dict[str, Reply] = {}
        self._transfer: Transfer | None = None
        self._bases: dict[str, str] = {}
        self._fetch_locks: WeakValueDictionary[str, anyio.Lock] = WeakValueDictionary()

    async def serve(self) -> NoReturn:
        """Own the link until cancelled, making it again whenever it breaks. Runs outlive both."""
        delay_s = FIRST_RETRY_S
        while True:
            began = anyio.current_time()
            try:
                async with self._link() as stream:
                    await self._use_channel(Channel(stream))
            except (HostUnreachable, OSError) as error:
                self.links_lost += 1
                self._mark_unreachable(str(error))
            if self._up_at > began and anyio.current_time() - self._up_at > STEADY_AFTER_S:
                delay_s = FIRST_RETRY_S
            await anyio.sleep(delay_s)
            delay_s = min(delay_s * 2, LONGEST_RETRY_S)

    async def ready(self) -> None:
        """Return once the link is up."""
        while self.state != "up":
            await self.changed()

    async def changed(self) -> None:
        """Return when the link next comes up or goes down, or an attempt to make it fails."""
        await self._changes.wait()

    @property
    def has_been_up(self) -> bool:
        return self._worktrees is not None

    def worktree_of(self, run_id: str) -> str:
        """Where a run's worktree is or will be. Known once the host has been up."""
        if self._worktrees is None:
            raise self._unreachable()
        return f"{self._worktrees}/{run_id}"

    async def probe(
        self, argv: Sequence[str], *, timeout_s: float, env_names: Sequence[str] = ()
    ) -> Finished:
        """Run a detection command, where `ak` means this host's launcher. Raises `ProbeFailed` if not run.

        The launcher sees the variables that it would in a run with these `env_names`.
        """
        asked = self.ask("probe", argv=list(argv), timeout_s=timeout_s, env_names=list(env_names))
        header, output = await asked.get()
        if "not_run" in header:
            raise ProbeFailed(str(header["not_run"])[:4000])
        facts = self.parse(answers.Probed, header)
        stdout, stderr = output[: facts.stdout_size], output[facts.stdout_size :]
        return Finished(facts.exit_code, stdout, stderr, facts.timed_out, facts.truncated)

    async def conditions(self) -> Conditions:
        conditions = self.parse(Conditions, (await self.ask("survey").get()).header)
        self.is_leaving = conditions.is_leaving
        return conditions

    async def reserve_pane(self, run_id: str) -> str:
        """Open the Herdr pane that an interactive run will start in, and return its address, `local:PANE`.

        The pane closes by itself if the run is stopped, or is not started within ten minutes.
        """
        return self.parse(answers.Reserved, (await self.ask("reserve_pane", run=run_id).get()).header).address

    async def focus_pane(self, run_id: str) -> list[str]:
        """Focus a run's pane. Returns the command that, run on the host, attaches a terminal to it."""
        return self.parse(answers.Focused, (await self.ask("focus_pane", run=run_id).get()).header).argv

    async def start(self, launch: Launch) -> None:
        """Return once a keeper has the run. A repeated id starts nothing."""
        if not 0 < launch.timeout_s < math.inf:
            raise HostError(f"the timeout must be a positive number of seconds, not {launch.timeout_s}")
        try:
            prompt = launch.prompt.encode()
        except UnicodeError as error:
            raise HostError(f"the prompt is not valid text: {error}") from error
        described = {field.name: getattr(launch, field.name) for field in fields(launch)}
        del described["prompt"], described["worktree_inputs"]
        described.update(
            repo=str(launch.repo.absolute()), env=dict(launch.env), env_names=list(launch.env_names)
        )
        described.update(allowance=_bounds(launch.allowance), share=_bounds(launch.share))
        described["sandbox"] = {
            **launch.sandbox.under(self.settings.sandbox).model_dump(),
            "hidden": self._hidden,
        }
        listing, content = file_bundle.pack(launch.worktree_inputs.files)
        sources = {path: str(source.absolute()) for path, source in launch.worktree_inputs.submodules.items()}
        described["provisions"] = {**vars(launch.worktree_inputs), "files": listing, "submodules": sources}
        if not re.fullmatch(COMMIT_ID, launch.base):
            raise HostError(f"the base {launch.base!r} is not a full commit id")
        for force_resend in False, True:
            if not self.shares_repository:
                self._bases.setdefault(launch.id, launch.base)
                described["repository"] = await self.transfers().send(
                    launch.repo, launch.base, force_resend=force_resend
                )
                described["replicas"] = await self._send_submodules(launch, force_resend=force_resend)
            reply = self.ask(
                "start", content + prompt, run=launch.id, launch=described, check_base=not force_resend
            )
            if "lacks_base" not in (await reply.get()).header:
                return
        raise HostError(f"host {self.name} did not keep the commit {launch.base}")

    async def status(self, run_id: str) -> RunStatus | None:
        """None if the host never heard of the run."""
        status = (await self.ask("status", run=run_id).get()).header.get("status")
        return None if status is None else self.parse(RunStatus, status)

    async def pulse(self, shares: Mapping[str, Allowance], *, lifted: Sequence[str] = ()) -> dict[str, Pulse]:
        """Give these runs their shares and hear how they stand. Unknown ones are left out.

        It also tells every keeper of the host that the controller is there, for the next 10 s.
        The runs in `lifted` keep to their shares alone from now on, and no longer to their allowances.
        """
        bounds = {
            run: _bounds(share) | ({"lifted": True} if run in lifted else {}) for run, share in shares.items()
        }
        reply = await self.ask("pulse", shares=bounds).get()
        pulses = self.parse(answers.Pulses, reply.header).pulses
        return {run: pulses[run] for run in shares if run in pulses}

    async def wait(self, run_id: str) -> Outcome:
        """Return once the run's processes are gone and its work is captured."""
        # A cancelled wait goes on at the host, so the next one takes it over and none pile up there.
        reply = self._awaited[run_id] = self._awaited.get(run_id) or self.ask("wait", run=run_id)
        try:
            return self.parse(Outcome, (await reply.get()).header.get("outcome"))
        finally:
            if reply.is_resolved and self._awaited.get(run_id) is reply:
                del self._awaited[run_id]

    async def stop(self, run_id: str, reason: str) -> None:
        """Ask for the run's end, durably. The first reason stays. An unknown id can never start after it."""
        await self.ask("stop", run=run_id, reason=reason).get()

    async def stop_many(self, run_ids: Sequence[str], reason: str) -> None:
        """`stop` for each, in one request, so that all are signalled at about the same time."""
        await self.ask("stop", runs=list(run_ids), reason=reason).get()

    async def retrieve(self, run_id: str, repo: Path, branch: str) -> str | None:
        """See that `branch` in `repo` holds an ended run's work, and return its commit.

        None if nothing was captured, or if the run changed nothing and has no branch.
        Raises `WorkRefused` if the work can never come home. It must contain the base that was
        given to `start`, or after a restart whichever commit of `repo` the host names.
        """
        status = await self.status(run_id)
        if status is None or status.outcome is None:
            raise HostError(f"the run {run_id} has not ended on host {self.name}")
        with explained(f"cannot put the work of {run_id} on {branch}"):
            if self.shares_repository:
                return await run_sync(
                    _put_on_branch, quarantine.open_repository(repo), status.outcome, branch
                )
            if (commit := status.outcome.commit) is None:
                return None
            git = quarantine.open_repository(repo)
            async with self._fetch_locks.setdefault(run_id, anyio.Lock()):
                tip = await run_sync(quarantine.tip_of, git, branch)
                if not await self._fetch_to_branch(run_id, git, branch, tip, Tip(commit)):
                    return None
        await self.ask("note_retrieved", run=run_id, commit=commit).get()
        return commit

    async def checkpoint(self, run_id: str, repo: Path, branch: str) -> str | None:
        """Put what a running agent has written so far on `branch`, as `retrieve` would, and return it.

        None if there is nothing new, if the run has ended, or if the host shares the repository.
        """
        if self.shares_repository:
            return None
        git = quarantine.open_repository(repo)
        with explained(f"cannot put a checkpoint of {run_id} on {branch}"):
            async with self._fetch_locks.setdefault(run_id, anyio.Lock()):
                tip = await run_sync(quarantine.tip_of, git, branch)
                if commit := await self.transfers().snapshot(run_id, tip):
                    await self._fetch_to_branch(run_id, git, branch, tip, Tip(commit, is_checkpoint=True))
        return commit

    async def read_log(self, run_id: str, offset: int, limit: int) -> bytes:
        """Part of the agent's output. A log past its cap gains its tail when the run ends."""
        return (await self.ask("read_log", run=run_id, offset=offset, limit=limit).get()).payload[:limit]

    async def diff(self, run_id: str, *, stat: bool) -> bytes | None:
        """What differs between a run's base and its worktree. None once that is released."""
        header, patch = await self.ask("diff", run=run_id, stat=stat).get()
        return None if header.get("released") else patch

    async def plan_changes(
        self, run_id: str, *, folder: str | None = None
    ) -> tuple[dict[str, file_bundle.File], dict[str, str]]:
        """The plan's files that an ended run changed or added, and the digests that they were lent with.

        With `folder`, which must be one of its `withheld`, they are all the files there instead.
        The paths are untrusted. There are none once the run is released.
        """
        header, content = await self.ask("plan_changes", run=run_id, folder=folder).get()
        changes = self.parse(answers.PlanChanges, header)
        if not sum(size for _, size, _ in changes.files) == len(content) <= file_bundle.MAX_BYTES:
            raise HostError(f"host {self.name} sent plan files of another size than it may, or announced")
        return file_bundle.unpack(changes.files, content), changes.lent

    async def release(self, run_id: str) -> bool:
        """Remove the worktree. False if it stays, being in use or the only copy of some work."""
        reply = await self.ask("release", run=run_id, spare_mib=self.settings.spare_mib).get()
        released = reply.header.get("released") is True
        if released:
            self._bases.pop(run_id, None)
        return released

    def ask(self, operation: str, payload: bytes = b"", **arguments: object) -> Reply:
        if self._channel is None:
            raise self._unreachable()
        return self._channel.ask({"op": operation, "controller": self.controller, **arguments}, payload)

    async def _send_submodules(self, launch: Launch, *, force_resend: bool) -> dict[str, tuple[str, str]]:
        """Each travels like any repository. Returns its key and its commit, by path."""
        if not (sources := launch.worktree_inputs.submodules):
            return {}
        repo = Git(launch.repo, timeout_s=launch.git_timeout_s)
        with explained(f"cannot list the submodules of {launch.base}"):
            found = await run_sync(lambda: list(submodules.recorded(repo, launch.base, sources)))
            sent = {}
            for path, commit, source in found:
                if source:
                    sent[path] = (
                        await self.transfers().send(source.cwd, commit, force_resend=force_resend),
                        commit,
                    )
        return sent

    async def _fetch_to_branch(self, run_id: str, repo: Git, branch: str, old: Tip, new: Tip) -> bool:
        """False if the commit needs no branch."""
        assert new.commit
        base = self._bases.get(run_id)
        if old.commit and not old.is_checkpoint:
            if not await run_sync(quarantine.contains, repo, old.commit, new.commit):
                raise GitError(f"the branch has been moved away from {new.commit}")
            # We may have been killed before we could put back what a `git gc` took.
            if old != new or await run_sync(quarantine.is_whole, repo, branch):
                return True
        try:
            return await self.transfers().fetch(run_id, repo, branch, old, new, base=base)
        except WorkRefused as error:
            raise WorkRefused(
                f"the work of {run_id} on host {self.name} is refused: {error.message}",
                remedy=f"it is kept there, in {self.worktree_of(run_id)}",
            ) from error

    def transfers(self) -> Transfer:
        if self._transfer is None:
            raise self._unreachable()
        return self._transfer

    def parse(self, model: type[Report], document: object) -> Report:
        return parse_report(self.name, model, document)

    def _unreachable(self) -> HostUnreachable:
        return HostUnreachable(
            f"host {self.name} is not connected: {self.problem or 'the link is being made'}"
        )

    async def _use_channel(self, channel: Channel) -> NoReturn:
        problem = "the link was closed"

        async def carry() -> None:
            nonlocal problem
            problem = await channel.carry()
            self._mark_unreachable(problem)
            tasks.cancel_scope.cancel()

        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(carry)
                if refusal := await self._greet(channel):
                    problem = refusal
                    tasks.cancel_scope.cancel()
        finally:
            self._mark_unreachable(problem)
        raise HostUnreachable(problem)

    async def _greet(self, channel: Channel) -> str | None:
        """Bring the host up, or say why not."""
        try:
            with anyio.fail_after(GREETING_TIMEOUT_S):
                greeting = self.parse(answers.Greeting, (await channel.ask(self._hello).get()).header)
        except TimeoutError:
            return f"the runner did not answer within {GREETING_TIMEOUT_S} s"
        except TransportError as error:
            return str(error)
        self._channel, self._worktrees = channel, greeting.worktrees
        self._transfer = Transfer(self.name, channel)
        self.state, self.since, self.problem = "up", time.time(), None
        self._up_at = anyio.current_time()
        self._changes.notify()
        self.on_change()
        return None

    def _mark_unreachable(self, problem: str) -> None:
        if self.state != "unreachable":
            self.since = time.time()
        self.state, self.problem, self._channel = "unreachable", problem, None
        self._transfer = None
        self._awaited.clear()
        self._changes.notify()
        self.on_change()


def _bounds(allowance: Allowance) -> dict[str, float]:
    return {name: bound for name, bound in vars(allowance).items() if bound not in (None, math.inf)}


def _put_on_branch(repo: Git, outcome: Outcome, branch: str) -> str | None:
    ref = f"refs/heads/{branch}"
    if outcome.changed and loose_ref(repo.common_dir(), ref) == outcome.commit:  # The keeper put it there.
        return outcome.commit
    tip = repo.commit_at(ref)
    if outcome.commit is None or (tip is None and not outcome.changed):
        return None
    if tip is None:
        quarantine.move(repo, branch, Tip(None), Tip(outcome.commit))
    elif tip != outcome.commit and repo.attempt("merge-base", "--is-ancestor", outcome.commit, tip) is None:
        raise GitError(f"the branch has been moved away from {outcome.commit}")
    return outcome.commit
