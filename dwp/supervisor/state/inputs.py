"""What a task's status is worked out from, and what it says."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from dwp.plan.limits import Meters
from dwp.record.files.folder import PlanFolder
from dwp.record.format.contract import Task
from dwp.record.vocabulary import Role
from dwp.supervisor.settings import Settings
from dwp.supervisor.state.missing_work import MissingWork
from dwp.supervisor.state.next_commands import Next, Word
from dwp.supervisor.state.retry.cooldowns import Cooldown

State = Literal["completed", "running", "landing", "ready", "waiting", "needs_parent"]
Step = Literal[
    "launch",
    "retry",
    "judge",
    "land",
    "follow",
    "recheck",
    "undo",
    "confirm",
    "refuse",
    "run_child",
    "close_child",
]
WaitsFor = Literal["limit", "pane", "host", "review", "plan", "pull_request", "forge"]


@dataclass(frozen=True)
class ChildStatus:
    """What a child plan makes of the hub's task that executes it."""

    folder: Path | None
    state: State
    reason: str
    next: str | None = None
    step: Step | None = None


@dataclass(frozen=True)
class StatusInputs:
    """Everything beside the journal that a task's status depends on."""

    folder: Path
    branch: str
    settings: Settings
    identity: str
    meters: Meters
    now: float
    cooldowns: Sequence[Cooldown] = ()
    tree: str = ""  # of the branch's tip
    outside_branch: Sequence[str] = ()  # files changed in the person's checkout
    # Refusals up to here came before dwpd last took the plan up, so they are tried again.
    refusals_cleared_seq: int = 0
    # The same for back-offs, which only a person can cut short.
    resumed_seq: int = 0
    missing: MissingWork = field(default_factory=MissingWork)
    selector: str = ""  # what names the plan in a command, if not its folder
    task_file: Path | None = None  # that it was made from
    is_checked_out: bool = True  # whether the person's checkout is on `branch`
    without_work: Collection[str] = ()  # runs that ended with nothing on their branch
    kept_files: Mapping[str, Sequence[str]] = field(default_factory=dict)  # what each failed run changed
    quiet_hosts: Collection[str] = ()  # whose runs do not count against fan_out
    children: Mapping[str, ChildStatus] = field(default_factory=dict)  # by the task that executes each
    tree_of_plans: Sequence[Mapping[str, object]] = ()  # a hub's children, as status shows them
    after: Sequence[Path] = ()  # the plans that it was submitted after
    order_blocker: "PlanBlocker | None" = None  # the first of those that is not complete

    def command(self, kind: Next, **words: Word) -> str:
        repo = PlanFolder(self.folder).repo_root
        return kind.spelt(plan=self.selector or self.folder, folder=self.folder, repo=repo, **words)


class Choice(NamedTuple):
    """One thing that a person can do about a task."""

    command: str
    effect: str


@dataclass(frozen=True)
class TaskStatus:
    task: Task
    state: State
    reason: str = ""
    next: str | None = None  # the command that moves it on
    step: Step | None = None  # what the supervisor does about it
    until: float | None = None  # when it is ready again by itself
    role: Role = Role.DELEGATE  # whom a launch is for
    parent_agent_may: bool = False  # A parent agent can do it as well as a person.
    waits_for: WaitsFor | None = None
    choices: Sequence[Choice] = ()  # `next` is the first of them.
    log: str | None = None  # the file in the plan's folder that has the command that failed, and its output

    @property
    def is_done(self) -> bool:
        return self.state == "completed" and self.step is None

    @property
    def moves_by_itself(self) -> bool:
        return self.state in ("ready", "running", "landing") or (self.state == "waiting" and bool(self.until))


@dataclass(frozen=True)
class PlanBlocker:
    """Something about the whole plan that stops every launch."""

    reason: str
    next: str | None
    step: Step | None = None
    until: float | None = None
    waits_for: WaitsFor | None = None
    log: str | None = None


def needs_person(task: Task, reason: str, command: str) -> TaskStatus:
    return TaskStatus(task, "needs_parent", reason, command)


def needs_parent(task: Task, reason: str, command: str) -> TaskStatus:
    """The parent agent takes it if there is one, and otherwise a person must."""
    return TaskStatus(task, "needs_parent", reason, command, parent_agent_may=True)
