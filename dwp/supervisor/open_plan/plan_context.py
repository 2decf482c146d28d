"""A plan as the supervisor holds it: its records, its repository and its settings."""

import os
import re
import socket
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import anyio
from anyio.to_thread import run_sync

from dwp.errors import DwpError
from dwp.plan.origin import is_from_a_task_file, task_file_of
from dwp.record.files.folder import PlanFolder
from dwp.record.format.encoding import compact, sha256_hex
from dwp.record.format.events import Actor
from dwp.record.ledger import Ledger
from dwp.record.runs import Run
from dwp.record.state import PlanState
from dwp.record.vocabulary import Mark, Role
from dwp.supervisor import accounts
from dwp.supervisor.forges.connect import locate
from dwp.supervisor.forges.remote_branches import RemoteBranches
from dwp.supervisor.forges.token_variables import token_variables
from dwp.supervisor.git import Repository, RepositoryError
from dwp.supervisor.hub import child_files
from dwp.supervisor.hub.relations import Relations
from dwp.supervisor.open_plan.branch_watch import BranchWatch
from dwp.supervisor.open_plan.budget import Budget
from dwp.supervisor.open_plan.journal_writer import JournalWriter
from dwp.supervisor.open_plan.progress_files import ProgressFiles
from dwp.supervisor.run_files import worktree_inputs
from dwp.supervisor.settings import load_settings
from dwp.supervisor.state import attempts, paths, pulls
from dwp.supervisor.state.inputs import StatusInputs
from dwp.supervisor.store import KnownPlan, Mode, Store
from dwp_transports.hosts import HostSettings
from dwp_transports.hosts.leads import Lead
from dwp_transports.runner.util import own_tokens
from dwp_transports.runner.util.redaction import redactor
from dwp_transports.runs import WorktreeInputs


class PlanContext:
    """Opening a plan reads it and writes nothing."""

    def __init__(self, folder: Path, store: Store, branch: str | None = None) -> None:
        self.folder = PlanFolder(folder)
        self.ledger = Ledger(self.folder)
        self.settings, self.warnings = load_settings(self.folder.dwp_root)
        self.repo = Repository(self.folder.repo_root, self.settings.git_timeout_s)
        self.store = store
        self.quiet_hosts: frozenset[str] = frozenset()
        """Those that are away, as its lane last saw it."""
        self.actor = Actor("helper", f"dwpd:{store.identity()}")
        self._identity = _identity_of(self.state)
        self.guard_forge_tokens()
        self.known = known = self._recall()
        named = branch or (None if known else self.state.options.branch)
        self._lacks_branch = named is not None and self.repo.is_new_branch(named)
        branch = named or (known.branch if known else self.repo.current_branch())
        if branch is None:
            raise RepositoryError(
                f"{self.repo.path} has a detached HEAD",
                remedy="check out the branch to land on, or pass --branch",
            )
        if self.state.options.opens_pull_requests:
            branch = pulls.own_branch(self.state, branch)
            self._lacks_branch = self.repo.is_new_branch(branch)
        self.branch = branch
        self.base = pulls.base_of(self.state, branch)
        """The branch on the forge that its pull requests go to."""
        self.relations = Relations(self.folder, store, self.actor.identity)
        self.branch_watch = BranchWatch(self.repo, branch)
        self.warnings += self._branch_warnings()
        self.journal = JournalWriter(self.ledger, self.actor, self.one_line)
        self.progress_files = ProgressFiles(self.ledger, self.journal)
        self.presence = self.journal.presence
        self.mode: Mode = known.mode if known else "attended"
        self.budget = Budget(self.ledger, self.actor, self.settings)
        self.refusals_cleared_seq = self.resumed_seq = 0
        self._work_found: dict[str, list[str]] = {}
        self.moving_branch = anyio.Lock()
        """Held from before a landing moves the branch until its evidence is recorded. Take it first."""

    @property
    def state(self) -> PlanState:
        return self.ledger.state

    @property
    def key(self) -> str:
        """Names the plan to a host, wherever its folder is and whoever leads it."""
        return self._identity or _identity_of(self.state) or sha256_hex(b"")

    def claim(self, epoch: int) -> Lead:
        machine = re.sub(r"[^A-Za-z0-9._-]", "-", socket.gethostname())[:64] or "unknown"
        return Lead(epoch=epoch, controller=self.actor.identity, machine=machine)

    @property
    def identity(self) -> str | None:
        """Tells the plan from a later one in the same folder."""
        return self._identity

    def _recall(self) -> KnownPlan | None:
        """What the store has of this very plan, and not of an earlier one in the same folder."""
        plans = self.store.plans()
        here = plans.get(self.folder.path)
        if here and here.identity is None:
            ran_here = any(run.launched_by == self.actor.identity for run in self.state.runs.values())
            return here if ran_here or here.mode in ("driven", "paused") else None
        if here and here.identity == self._identity:
            return here
        for other in plans.values():
            if self._identity and other.identity == self._identity and not other.folder.exists():
                return replace(other, folder=self.folder.path, mode="attended")  # It has been moved.
        return None

    def remember(self, mode: Mode) -> None:
        """Blocks."""
        known = KnownPlan(self.folder.path, self.branch, mode, self._identity or _identity_of(self.state))
        if self.store.plans().get(known.folder) != known:
            self.store.remember(known)
        self.known = known

    def is_replaced(self) -> bool:
        """Whether the records, as last read, are those of a new plan in this one's folder."""
        self._identity = self._identity or _identity_of(self.state)
        return _identity_of(self.state) not in (None, self._identity)

    def _branch_warnings(self) -> list[str]:
        if (wanted := self.state.options.branch) in (None, self.branch, self.base):
            return []
        return [f"the task file names {wanted}, but the plan lands on {self.branch}; --branch changes that"]

    def tip(self) -> str:
        """Of a branch that is yet to be made, the commit that it will start at. Blocks."""
        return self.repo.head() if self._lacks_branch else self.repo.tip(self.branch)

    def has_outlived_its_branch(self) -> bool:
        """Whether nothing is left to do and the branch has been deleted, as after a merge. Blocks."""
        state = self.state
        return (
            all(state.status(task.id) == "completed" for task in state.contract.tasks)
            and not (state.open_runs or attempts.unconfirmed_ends(state, self.actor.identity))
            and not pulls.plan_is_unmerged(state)
            and self.repo.find(self.branch) is None
        )

    def make_branch(self) -> None:
        """Only one that has just been named is made. One that was deleted later stays so. Blocks."""
        if self._lacks_branch and self.base:
            if not self.remote.has(self.base):
                raise DwpError(
                    f"pull requests would go to {self.base}, but the remote has no such branch",
                    remedy="push it, or name another with `dwpd run --branch`",
                )
            self.remote.fetch(self.base, into=f"refs/heads/{self.branch}")
        elif self._lacks_branch:
            self.repo.make_branch(self.branch, self.tip())
        self._lacks_branch = False

    @cached_property
    def remote(self) -> RemoteBranches:
        """Blocks."""
        return RemoteBranches(self.repo, locate(self.repo, self.settings, self.base).remote)

    async def follow_base(self) -> str:
        """With a pull request for each task, bring the plan's branch to where the forge has its base."""
        if (base := self.base) and self.state.options.land == "pull-requests":
            return await run_sync(lambda: self.remote.fetch(base, into=f"refs/heads/{self.branch}"))
        return await run_sync(self.tip)

    def check(self) -> None:
        """Refuse now what would otherwise fail in mid-run. Blocks."""
        self.repo.check()
        self.tip()

    async def reload_and_clear_refusals(self) -> None:
        """Somebody may have removed the cause of a refusal or a fault, in the settings or elsewhere."""
        self.settings, self.warnings = await run_sync(load_settings, self.folder.dwp_root)
        self.guard_forge_tokens()
        self.warnings += self._branch_warnings()
        with suppress(DwpError):  # Work can go on from the base as it was last seen.
            await self.follow_base()
        await run_sync(accounts.clear_failed_logins, self.store)
        self.budget.settings, self.repo.timeout_s = self.settings, self.settings.git_timeout_s
        self.refusals_cleared_seq = self.resumed_seq = self.state.last_seq
        self.relations.failed_checks.clear()

    def between_landings(self) -> AbstractAsyncContextManager[object]:
        """Enter this to read the invariants' verdicts, which a landing records after the branch moves."""
        return self.moving_branch if self.state.contract.invariants else nullcontext()

    async def inputs(self) -> StatusInputs:
        return await run_sync(self.read_inputs)

    def read_inputs(self) -> StatusInputs:
        """Ask git only what this plan's statuses depend on. Blocks."""
        done_by_hand = attempts.not_known_on_branch(self.state)
        may_hold_work = self.state.options.check or self.state.latest_mark_seq(Mark.HELD)
        needs_tree = (
            done_by_hand
            or self.state.contract.invariants
            or (may_hold_work and not self.has_outlived_its_branch())
        )
        kept = {run.id: self._files_of(run) for run in attempts.set_aside(self.state, self.actor.identity)}
        return StatusInputs(
            self.folder.path,
            self.branch,
            self.settings,
            self.actor.identity,
            tree=self.repo.tree("HEAD" if self._lacks_branch else f"refs/heads/{self.branch}")
            if needs_tree
            else "",
            outside_branch=self.repo.outside(self.tip()) if done_by_hand else (),
            meters=self.budget.meters(),
            now=time.time(),
            cooldowns=self.store.cooldowns(),
            quiet_hosts=self.quiet_hosts,
            refusals_cleared_seq=self.refusals_cleared_seq,
            resumed_seq=self.resumed_seq,
            missing=self.branch_watch.read(self.state),
            selector=self.store.selector_of(self.folder.path),
            task_file=task_file_of(self.folder) if is_from_a_task_file(self.state.contract) else None,
            is_checked_out=not done_by_hand or self.repo.current_branch() == self.branch,
            without_work={run for run, files in kept.items() if not files},
            kept_files=kept,
            children=self.relations.children(self.state),
            tree_of_plans=list(self.relations.tree(self.state)),
            after=self.relations.awaited(self._identity),
            order_blocker=self.relations.blocker(self._identity),
        )

    def _files_of(self, run: Run) -> list[str]:
        """Git is asked once, since the branch of a run that has ended does not move. Blocks."""
        if run.id not in self._work_found:
            base, branch = run.base or f"refs/heads/{self.branch}", paths.branch_of(self.state, run.id)
            try:
                is_empty = self.repo.is_surely_empty(branch, base=run.base)
                found = [] if is_empty else self.repo.changed(f"{base}...refs/heads/{branch}")
            except RepositoryError:  # A run that never had a worktree has no branch.
                return []
            self._work_found[run.id] = found
        return self._work_found[run.id]

    def worktree_inputs(self, role: Role, host: HostSettings | None = None) -> WorktreeInputs:
        """The parent agent also gets a copy of the plan's own files. Blocks."""
        folder = self.folder.path if role.is_parent_agent else None
        inputs = worktree_inputs.gather(self.repo.path, self.settings, plan_folder=folder, host=host)
        if not role.is_parent_agent:
            return inputs
        return child_files.with_children(inputs, self.relations.hub(self.state), self.settings.git_timeout_s)

    def with_task_files(self, inputs: WorktreeInputs, task: str, role: Role) -> WorktreeInputs:
        """Any other agent gets those of the plan's results that belong to its task. Blocks."""
        if role.is_parent_agent or task not in self.state.contract.task_by_id:
            return inputs
        return worktree_inputs.with_task_files(inputs, self.folder, self.state, task)

    def results(self, run_id: str) -> Path:
        return self.folder.path / paths.results_of(run_id)

    def guard_forge_tokens(self) -> list[str]:
        """Keep them from what the daemon starts and writes from now on, and return their variables."""
        names = token_variables(self.settings, opens_pull_requests=self.state.options.opens_pull_requests)
        own_tokens.add_variables(names)
        return names

    def redacted(self, text: str) -> str:
        return self.redactor()(text)

    def redactor(self) -> Callable[[str], str]:
        return redactor(os.environ, self.settings.agent.env)

    def one_line(self, text: str) -> str:
        """Text from an agent, a gate or git, made fit for a note in the journal."""
        line = " ".join(self.redacted(text).encode(errors="backslashreplace").decode().split())
        return line if len(line) <= 500 else line[:499] + "…"


def _identity_of(state: PlanState) -> str | None:
    """The first event names the first contract and has a time, and no amendment or roll changes it."""
    return sha256_hex(compact(state.events[0])) if state.events else None
