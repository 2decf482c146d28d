"""The state machine of an attempt: one piece of work on a task, from its launch to its landing.

An attempt's state is never stored. `state_of` reads it from the run's events and marks, so a restarted
daemon arrives at the same one. `RULES` then says what follows:

    RUNNING -> CHECKING -> LANDED
       |          |-> AWAITING_SIGNOFF or BLOCKED -> LANDED
       |          |-> PROPOSED -> LANDED or REJECTED, by what becomes of its pull request
       |          |-> HELD, and from there wherever CHECKING leads
       |          |-> UNCHANGED -> CHECKING, once it is approved
       |          '-> REJECTED or SUPERSEDED
       '-> FAILED, INTERRUPTED or ANSWERED

Work is AWAITING_SIGNOFF during any review, and is REJECTED if a reviewing agent asks for changes.
A recheck takes a REJECTED or FAILED attempt back to CHECKING, and a LANDED one whose commit left the branch.
An operator can make any attempt that has not landed CANCELLED, and any that has ended RELEASED.
A person's message makes any attempt that has not landed SENT_BACK.
"""

from dataclasses import dataclass
from enum import Enum, auto

from dwp.record.runs import Run
from dwp.record.vocabulary import FACTS, Cause, Mark, RejectionKind


class AttemptState(Enum):
    RUNNING = auto()
    CHECKING = auto()  # Its agent has finished, and its work is in the merge train.
    AWAITING_SIGNOFF = auto()
    BLOCKED = auto()  # It passed, but the branch cannot take it at present.
    PROPOSED = auto()  # It passed, and is left to a pull request.
    HELD = auto()  # It cannot be judged until the branch or the machine is put right.
    LANDED = auto()
    SUPERSEDED = auto()  # Somebody else completed the task first.
    REJECTED = auto()
    UNCHANGED = auto()  # Its agent changed nothing, perhaps because it has a question.
    FAILED = auto()
    INTERRUPTED = auto()  # It ended through no fault of the agent's.
    ANSWERED = auto()  # It was read-only, so there is nothing to land.
    CANCELLED = auto()
    RELEASED = auto()  # An operator has asked for another attempt.
    SENT_BACK = auto()  # A person has a message for its agent.


class Fault(Enum):
    NOBODY = auto()
    WORK = auto()
    AGENT = auto()
    ACCOUNT = auto()
    MACHINE = auto()
    UNKNOWN = auto()


class Follow(Enum):
    """What comes next for the attempt's task."""

    WAIT = auto()  # Wait for the agent.
    LAND = auto()  # Check the work, and land it.
    NOTHING = auto()
    RETRY = auto()  # Give the work back to an agent with the failure. This spends a retry.
    RESOLVE = auto()  # Give it back with the conflict's markers. This has a bound of its own.
    GO_ON = auto()  # Launch again from the work so far, and spend no retry.
    ASK_PARENT = auto()  # The parent agent may take over, if there is one. Otherwise a person must.
    JUDGE = auto()  # The parent agent or a person must say whether no change is right.
    ASK_PERSON = auto()


class Pause(Enum):
    """When a back-off comes before the next launch."""

    NEVER = auto()
    AFTER_MANY = auto()  # Another launch may well not meet the same fault.
    ALWAYS = auto()


@dataclass(frozen=True)
class Rule:
    fault: Fault
    follow: Follow
    pause: Pause = Pause.NEVER
    pauses_plan: bool = False
    """Several in a row pause every task, because any launch would meet the same until it is repaired."""


Outcome = AttemptState | Cause | RejectionKind

RULES: dict[Outcome, Rule] = {
    AttemptState.RUNNING: Rule(Fault.NOBODY, Follow.WAIT),
    AttemptState.CHECKING: Rule(Fault.NOBODY, Follow.LAND),
    AttemptState.AWAITING_SIGNOFF: Rule(Fault.NOBODY, Follow.LAND),
    AttemptState.BLOCKED: Rule(Fault.NOBODY, Follow.LAND),
    AttemptState.PROPOSED: Rule(Fault.NOBODY, Follow.LAND),
    AttemptState.HELD: Rule(Fault.MACHINE, Follow.LAND),
    AttemptState.LANDED: Rule(Fault.NOBODY, Follow.NOTHING),
    AttemptState.SUPERSEDED: Rule(Fault.NOBODY, Follow.NOTHING),
    AttemptState.ANSWERED: Rule(Fault.NOBODY, Follow.NOTHING),
    AttemptState.UNCHANGED: Rule(Fault.UNKNOWN, Follow.JUDGE),
    AttemptState.CANCELLED: Rule(Fault.NOBODY, Follow.ASK_PERSON),
    AttemptState.RELEASED: Rule(Fault.NOBODY, Follow.GO_ON),
    AttemptState.SENT_BACK: Rule(Fault.NOBODY, Follow.GO_ON),
    # A rejected attempt goes by the kind of its rejection.
    RejectionKind.CHECK: Rule(Fault.WORK, Follow.RETRY),
    RejectionKind.HOOK: Rule(Fault.WORK, Follow.RETRY),
    RejectionKind.OUT_OF_BOUNDS: Rule(Fault.WORK, Follow.RETRY),
    RejectionKind.INCOMPLETE: Rule(Fault.WORK, Follow.RETRY),
    RejectionKind.REVIEW: Rule(Fault.WORK, Follow.RETRY),
    RejectionKind.SETUP: Rule(Fault.WORK, Follow.RETRY),
    RejectionKind.CONFLICT: Rule(Fault.NOBODY, Follow.RESOLVE),
    RejectionKind.FEEDBACK: Rule(Fault.NOBODY, Follow.GO_ON),  # Its rounds have a bound of their own.
    RejectionKind.UNMERGED: Rule(Fault.NOBODY, Follow.ASK_PERSON),
    # A failed or interrupted one goes by its cause, or by these two rows if none is recorded.
    AttemptState.FAILED: Rule(Fault.AGENT, Follow.ASK_PARENT),
    AttemptState.INTERRUPTED: Rule(Fault.MACHINE, Follow.GO_ON, Pause.ALWAYS),
    Cause.AGENT: Rule(Fault.AGENT, Follow.ASK_PARENT),
    Cause.TIMEOUT: Rule(Fault.AGENT, Follow.ASK_PARENT),
    Cause.WROTE: Rule(Fault.AGENT, Follow.ASK_PARENT),
    Cause.CAPTURE: Rule(Fault.AGENT, Follow.ASK_PARENT),
    Cause.CRASH: Rule(Fault.AGENT, Follow.GO_ON, Pause.ALWAYS, pauses_plan=True),
    Cause.LAUNCHER: Rule(Fault.MACHINE, Follow.GO_ON, Pause.ALWAYS, pauses_plan=True),
    Cause.UNPREPARED: Rule(Fault.MACHINE, Follow.GO_ON, Pause.ALWAYS, pauses_plan=True),
    Cause.KEEPER: Rule(Fault.MACHINE, Follow.GO_ON, Pause.AFTER_MANY),
    Cause.NEVER_STARTED: Rule(Fault.MACHINE, Follow.GO_ON, Pause.AFTER_MANY),
    Cause.ABANDONED: Rule(Fault.MACHINE, Follow.GO_ON, Pause.AFTER_MANY),
    Cause.HERDR: Rule(Fault.MACHINE, Follow.GO_ON, Pause.AFTER_MANY),
    Cause.WORKER: Rule(Fault.MACHINE, Follow.GO_ON, Pause.AFTER_MANY),
    Cause.USAGE_LIMIT: Rule(Fault.ACCOUNT, Follow.GO_ON),  # The account cools down, not the task.
    Cause.LOGIN: Rule(Fault.ACCOUNT, Follow.GO_ON),
    Cause.LIMIT: Rule(Fault.NOBODY, Follow.GO_ON),
    Cause.HANDOVER: Rule(Fault.NOBODY, Follow.GO_ON),
    Cause.MESSAGE: Rule(Fault.NOBODY, Follow.GO_ON),
    Cause.AMENDED: Rule(Fault.NOBODY, Follow.GO_ON, Pause.ALWAYS),
    Cause.CLOSED: Rule(Fault.NOBODY, Follow.GO_ON, Pause.ALWAYS),
    Cause.OPERATOR: Rule(Fault.NOBODY, Follow.ASK_PERSON),
    Cause.PANE: Rule(Fault.NOBODY, Follow.ASK_PERSON),
}

WAITING_FOR_A_PERSON = frozenset(
    {AttemptState.AWAITING_SIGNOFF, AttemptState.BLOCKED, AttemptState.PROPOSED, AttemptState.HELD}
)
_ON_ITS_WAY = WAITING_FOR_A_PERSON | {AttemptState.CHECKING}

# The latest of these marks on a run decides its state.
_STATE_AFTER = {
    Mark.AWAITING: AttemptState.AWAITING_SIGNOFF,
    Mark.BLOCKED: AttemptState.BLOCKED,
    Mark.PROPOSED: AttemptState.PROPOSED,
    Mark.HELD: AttemptState.HELD,
    Mark.UNCHANGED: AttemptState.UNCHANGED,
    Mark.APPROVED: AttemptState.CHECKING,
    Mark.RECHECK: AttemptState.CHECKING,
    Mark.LANDED: AttemptState.LANDED,
    Mark.SUPERSEDED: AttemptState.SUPERSEDED,
    Mark.REJECTED: AttemptState.REJECTED,
    Mark.CANCELLED: AttemptState.CANCELLED,
    Mark.SAID: AttemptState.SENT_BACK,
    Mark.RELEASED: AttemptState.RELEASED,
}


def state_of(run: Run) -> AttemptState:
    if run.end is None:
        return AttemptState.RUNNING
    marks = [mark for mark in _STATE_AFTER if mark in run.marks]
    state = _STATE_AFTER[max(marks, key=lambda mark: run.marks[mark].seq)] if marks else AttemptState.CHECKING
    # Work that came home after another writer had closed its run never lands.
    has_work = was_offered(run) and run.role.writes and Mark.FETCHED not in run.marks
    if has_work or state not in _ON_ITS_WAY:
        return state
    if run.state == "cancelled":
        return AttemptState.INTERRUPTED
    return AttemptState.ANSWERED if run.state == "completed" and not run.role.writes else AttemptState.FAILED


def was_offered(run: Run) -> bool:
    """Whether its work was put forward to land, by its agent's success or by a recheck."""
    return run.state == "completed" or Mark.RECHECK in run.marks


def rule_of(run: Run) -> Rule:
    match state := state_of(run):
        case AttemptState.REJECTED:
            return RULES[run.rejection or RejectionKind.CHECK]
        case AttemptState.FAILED | AttemptState.INTERRUPTED:
            return RULES[run.cause or state]
    return RULES[state]


def may_yet_land(run: Run) -> bool:
    """Whether its agent has finished, and nothing has been decided about its work."""
    return rule_of(run).follow is Follow.LAND


def latest_verdict(run: Run) -> str | None:
    """The last mark that says what became of the run's work. Another tool's own words count too."""
    facts = FACTS | {Mark.RELEASED}
    return max(run.marks.keys() - facts, key=lambda word: run.marks[word].seq, default=None)
