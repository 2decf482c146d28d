"""The check runner: the seam that hides where and how commands are run on a commit."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from dwp.record.evidence.gates import GateRun
from dwp_transports.hosts import HostSettings
from dwp_transports.runner.checks.commit_hooks import COMMIT_MSG as COMMIT_MSG
from dwp_transports.runner.checks.commit_hooks import PRE_COMMIT as PRE_COMMIT
from dwp_transports.runner.util.file_bundle import File
from dwp_transports.runs import WorktreeInputs
from dwp_transports.sandbox_settings import SandboxSettings


@dataclass(frozen=True)
class Hooks:
    folder: str  # A path from the top of the repository, or else an absolute one on the controller.
    names: Sequence[str]
    untracked: Mapping[str, File]
    """What the person has in a folder of the repository that no commit has, such as husky's stubs."""


@dataclass(frozen=True)
class TrialCommit:
    """Asks what the hooks say when the request's commit is staged on `parent`."""

    hooks: Hooks
    parent: str
    messages: Sequence[str]  # They are tried in order, until one is accepted.


@dataclass(frozen=True)
class Committed:
    """What the hooks made of a trial commit. It is text, so no object has to leave the runner."""

    patch: str  # To the request's commit. It is empty if they changed no file.
    message: str | None  # None if no hook reads messages.


@dataclass(frozen=True)
class CheckRequest:
    commit: str
    commands: Sequence[str]
    worktree_inputs: WorktreeInputs
    timeout_s: float  # for each command
    trial: TrialCommit | None = None
    outputs: Sequence[str] = ()
    """Paths or patterns of the files that the commands are run to make."""
    afresh: bool = False
    """Whether the commands must see nothing that earlier ones built. They are then always run anew."""
    find_litter: bool = False
    """Whether the result should name the new files that git does not ignore."""
    gate_env: Sequence[str] | None = None
    """If set, the only variables that the commands get beyond a login shell's."""
    inputs_for: Callable[[HostSettings], WorktreeInputs] | None = None
    """What another machine gets in place of `worktree_inputs`. It may block."""
    plan: Hashable = None
    task: str = ""
    """Whose check it is, so that slots are shared fairly and status can say where it is."""
    pin: str | None = None
    """The host or pool that must run it, if hosts offer slots."""
    sandbox: SandboxSettings = field(default_factory=SandboxSettings)
    agents_secrets: Sequence[str] = ()
    """Variables that the commands do not inherit in a sandbox."""
    forge_tokens: Sequence[str] = ()
    """Variables that the commands never inherit."""
    stall_s: float = math.inf
    """A check that has been quiet for this long is taken over only if it has passed."""


@dataclass(frozen=True)
class Passed:
    """Every command exited with 0, and none changed a tracked file."""

    runs: dict[str, GateRun]  # by command
    committed: Committed | None = None
    made: str = ""  # The patch to the request's commit that its `outputs` got.
    litter: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """With `find_litter`, the rules that would have git ignore the new files that each command left."""
    setup_litter: Sequence[str] = ()  # The same for the set-up.


@dataclass(frozen=True)
class Failed:
    """A command exited with an error, ran out of time, or changed tracked files."""

    runs: dict[str, GateRun]  # by command
    changed_files: list[str]
    """The tracked files that the last of `runs` changed. If there are any, no later command was run."""
    litter: Mapping[str, Sequence[str]] = field(default_factory=dict)  # as in `Passed`


@dataclass(frozen=True)
class CouldNotRun:
    """The commit could not be checked out or set up, or its host was lost."""

    step: GateRun
    """The step that failed. Its `stdout` is the set-up's log, and its `stderr` is the reason."""
    is_lost: bool = False
    """Whether the host or the keeper was lost, which says nothing about the commit."""


CheckResult = Passed | Failed | CouldNotRun


class CheckRunner(Protocol):
    """Runs checks on the commits of one repository. It knows nothing of plans, and records nothing."""

    async def run(
        self, request: CheckRequest, *, slots: int, on_quiet: Callable[[float], None]
    ) -> CheckResult:
        """Check the commit out, set it up, and run each distinct command once, in order.

        The commit need not be on a branch. A command sees that commit's files and the worktree inputs,
        but nothing of the person's checkout, which it leaves as it was. Of what earlier commands made,
        it sees at most the ignored files that were built from this commit or from its ancestors.

        With a `trial`, the hooks are run in place of commands, and `runs` goes by their names. They may
        change files. The last of `runs` is the one that refused, and if none did, `committed` is set.

        With `outputs`, the commands may change files, each sees what the one before made, and the first
        to fail is the last. If they pass, `made` holds the changes to those files and to no others. If the
        set-up fails, they are run without it, since an outdated lock file may be the very reason.

        At most `slots` requests run at once, and the others wait. `on_quiet` is told now and then for
        how many seconds the commands have shown no sign of life. When the call returns or is cancelled,
        every process that it started has ended. The output is not redacted.

        If an earlier runner left a check of the same tree and commands, running or ended, that check is taken
        over. No result is given twice.

        Raises `DwpError` if the runner is set up in a way that would make any result meaningless.
        """

    async def free_disk(self) -> None:
        """Remove what is kept to speed up later requests, and the checks that nobody has taken over.

        It never disturbs a request that is running.
        """

    async def close(self) -> None:
        """Remove the worktrees that are not in use. Calling it twice is harmless.

        A request that is cancelled from now on leaves its check running, for the next runner to take over.
        """
