"""The words in which the journal speaks of runs. Their values are stored, so they never change."""

from enum import Enum, StrEnum, auto
from typing import Literal

RunState = Literal["launched", "completed", "failed", "cancelled"]
"""The standard's states of a delegation. `completed` only means that the agent claims success."""

NO_TASK = ""
"""The task of a run that judges invariants."""

THE_BRANCH = "branch"
"""The subject of the marks that are about the plan's branch, and about no task."""


class Role(Enum):
    """Why an agent is run. Every role takes the same path through launch, metering and collection."""

    DELEGATE = auto()  # It does one task, beside other delegates.
    READER = auto()  # It answers a question about one task, and may change nothing.
    REVIEWER = auto()  # It judges a change that has passed its checks, and may change nothing.
    DRAFTER = auto()  # It does one task, beside others that may change the same files.
    PARENT = auto()  # It does a task that no delegate may have.
    JUDGE = auto()  # It says whether the invariants that have no command hold.
    PLANNER = auto()  # It drafts a task file, before there is a plan, and may change nothing.

    @property
    def is_delegate(self) -> bool:
        """Whether the standard records it as a delegation. The other roles are the parent's own work."""
        return self in (Role.DELEGATE, Role.READER, Role.REVIEWER)

    @property
    def is_parent_agent(self) -> bool:
        """Whether it is the agent of the setting `parent`, of which a repository has one at a time."""
        return self in (Role.PARENT, Role.JUDGE)

    @property
    def writes(self) -> bool:
        return self in (Role.DELEGATE, Role.DRAFTER, Role.PARENT)


class Cause(StrEnum):
    """Why a run ended without completing."""

    AGENT = "agent"  # It reported a failure.
    TIMEOUT = "timeout"
    WROTE = "wrote"  # It changed files although it was read-only.
    CAPTURE = "capture"  # Its work could not be saved.
    CRASH = "crash"  # It died at once, having done nothing.
    LAUNCHER = "launcher"
    UNPREPARED = "unprepared"  # Its worktree could not be made or set up.
    USAGE_LIMIT = "usage_limit"  # The agent's account is at its limit.
    LOGIN = "login"
    LIMIT = "limit"  # The plan's own budget ran out.
    KEEPER = "keeper"
    NEVER_STARTED = "never_started"
    ABANDONED = "abandoned"  # Its host was given up, so it may still be running.
    HERDR = "herdr"
    WORKER = "worker"  # The cluster stopped the pool's worker.
    AMENDED = "amended"  # An amendment removed its task.
    CLOSED = "closed"  # Another writer recorded its end.
    OPERATOR = "operator"
    MESSAGE = "message"  # It was stopped to be given a person's message.
    HANDOVER = "handover"  # It was stopped because its plan moved to another controller.
    PANE = "pane"  # A person closed its pane.


class RejectionKind(StrEnum):
    """Why finished work did not land."""

    CHECK = "check"  # A gate, an invariant or a control pair failed on it.
    HOOK = "hook"  # One of the repository's commit hooks refused it.
    OUT_OF_BOUNDS = "out_of_bounds"  # It changes files that it may not.
    CONFLICT = "conflict"
    SETUP = "setup"
    REVIEW = "review"  # A reviewing agent asked for changes.
    FEEDBACK = "feedback"  # Its pull request has a failed status, a request for changes or a conflict.
    UNMERGED = "unmerged"  # A person closed its pull request.
    INCOMPLETE = "incomplete"  # It lacks something that no check would show.


class ReviewVerdict(StrEnum):
    """What a reviewing agent says of a change."""

    PASS = "pass"
    CHANGES = "changes"


class Mark(StrEnum):
    """What dwpd records about a run or a task, beyond the standard's events."""

    # What became of a run's work.
    LANDED = "landed"
    REJECTED = "rejected"
    SUPERSEDED = "superseded"  # Somebody else completed the task first.
    AWAITING = "awaiting"  # It waits for a review or a sign-off.
    BLOCKED = "blocked"  # A person's local edits are in its way.
    PROPOSED = "proposed"  # It is left to a pull request. The detail says what that waits for.
    HELD = "held"  # It cannot be judged while the branch or the machine is at fault.
    UNCHANGED = "unchanged"  # The agent changed nothing. The detail has its last words.
    APPROVED = "approved"  # A person or the parent agent has accepted it.
    CANCELLED = "cancelled"  # An operator has barred it from landing.
    RECHECK = "recheck"  # Its kept work is checked again, which voids what was decided about it.
    SAID = "said"  # A person sent it back with a message. With no work to send back, it is on the task.

    # Facts about a run that leave the above as they are.
    RELEASED = "released"  # An operator has asked for another attempt.
    FETCHED = "fetched"  # Its work came home after the journal had closed it.
    GONE = "gone"  # Its host will never return.
    BROUGHT = "brought"  # The plan's files that it wrote have been copied back.
    WARNING = "warning"  # Its work changes a test, a script or a hook that judges it.
    FLAKY = "flaky"  # A check failed, and then passed on the same commit.
    CHANGE = "change"  # The id of the change that is reviewed. The note is the path of its diff.
    REVIEWED = "reviewed"  # It was a reviewer, and the detail is its verdict.
    KEPT = "kept"  # Its worktree may hold the only copy of some work. The detail is its path.
    REPEATED = "repeated"  # It was told of a rejection, and returned the same work.
    RETRIED = "retried"  # It had one of the fresh retries of an amended task.
    MODEL = "model"  # The model and the effort that it was asked to use.
    RESUMED = "resumed"  # It was launched to continue an earlier run's conversation.
    AFRESH = "afresh"  # It could not continue one, and got the full brief. The detail says why.
    DENIED = "denied"  # Its private network refused it these hosts. The note lists them.
    PULL = "pull"  # Its task's pull request. That of a whole plan is on the branch.
    HEARD = "heard"  # The keys of the feedback with which it goes back to its agent.
    USED = "used"  # Its final tokens and cost.

    # About a task.
    REFUSED = "refused"  # A delegate could not be launched for it.
    DECLINED = "declined"  # The parent agent could not be launched for it.
    UNREVIEWED = "unreviewed"  # A reviewer could not be launched for it.
    COMMITTED = "committed"  # The work that a person did on it is on the branch.
    DROPPED = "dropped"  # Its landed commit left the branch, and the task was started again.
    UNDO = "undo"  # A person has asked for its landed work to be reverted.
    UNDONE = "undone"  # The revert has landed, and the task was started again. The detail is the commit.
    STAYS = "stays"  # The revert could not land, so its work stays. The detail says why.
    MOVED = "moved"  # The plan was given another branch after this task had landed.
    AMENDED = "amended"  # A person changed its instructions or its options.
    UNMET = "unmet"  # Its landed work fails the checks that an amendment gave it.
    MISSING = "missing"  # A person has passed its gates, but the branch lacks the work.

    # About the branch.
    PASSED = "passed"  # The plan's own checks pass on the tree that the note names.
    BROKEN = "broken"


FACTS = frozenset(
    {
        Mark.MODEL,
        Mark.USED,
        Mark.FETCHED,
        Mark.GONE,
        Mark.KEPT,
        Mark.REVIEWED,
        Mark.CHANGE,
        Mark.BROUGHT,
        Mark.WARNING,
        Mark.FLAKY,
        Mark.REPEATED,
        Mark.RETRIED,
        Mark.RESUMED,
        Mark.AFRESH,
        Mark.DENIED,
        Mark.PULL,
        Mark.HEARD,
    }
)
"""The marks on a run that decide nothing, and so stay true when its work is checked again."""
