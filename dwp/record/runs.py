"""One run of an agent, as the journal tells of it."""

from dataclasses import dataclass, field
from typing import NamedTuple, cast

from dwp.record import notes, statements
from dwp.record.format.encoding import JsonObject
from dwp.record.vocabulary import Cause, Mark, RejectionKind, ReviewVerdict, Role, RunState


class Marked(NamedTuple):
    """Where a `Mark` stands in the journal, and what it says."""

    seq: int
    detail: str
    note: str


class Message(NamedTuple):
    """What a person said to a task's agent."""

    seq: int
    file: str  # in the plan's folder
    key: str | None


@dataclass
class Run:
    """`launch` and `end` have the shape of the standard's `delegation` event, whatever the role."""

    id: str
    task: str
    role: Role
    launch: JsonObject
    end: JsonObject | None = None
    marks: dict[str, Marked] = field(default_factory=dict)
    adopters: list[str] = field(default_factory=list)
    """The controllers that have led the plan since its launch."""

    @property
    def latest(self) -> JsonObject:
        return self.end or self.launch

    @property
    def state(self) -> RunState:
        return cast(RunState, self.latest["state"])

    @property
    def end_note(self) -> str:
        return str((self.end or {}).get("note", ""))

    @property
    def cause(self) -> Cause | None:
        return notes.read_cause(self.end_note)

    @property
    def rejection(self) -> RejectionKind | None:
        rejected = self.marks.get(Mark.REJECTED)
        return notes.read_rejection(rejected.note) if rejected else None

    @property
    def verdict(self) -> ReviewVerdict | None:
        """Of a reviewer. It counts only if the run completed."""
        mark = self.marks.get(Mark.REVIEWED) if self.state == "completed" else None
        return next((each for each in ReviewVerdict if mark and mark.detail == each), None)

    @property
    def landed_commit(self) -> str | None:
        """None also if it completed its task without a commit of its own."""
        landed = self.marks.get(Mark.LANDED)
        return landed.detail if landed and landed.note != notes.NO_COMMIT else None

    @property
    def warning(self) -> str | None:
        marks = (self.marks.get(each) for each in (Mark.WARNING, Mark.FLAKY))
        return "; ".join(mark.detail for mark in marks if mark) or None

    @property
    def refused_hosts(self) -> list[str]:
        denied = self.marks.get(Mark.DENIED)
        return notes.read_hosts(denied.note) if denied else []

    @property
    def used(self) -> JsonObject | None:
        """Its final tokens and cost, once they are recorded."""
        used = self.marks.get(Mark.USED)
        return notes.read_usage(used.detail) if used else None

    @property
    def chosen(self) -> dict[str, str | None]:
        """Its `model` and `effort`. None was left to its CLI."""
        mark = self.marks.get(Mark.MODEL)
        return notes.read_model(mark.detail if mark else "")

    @property
    def base(self) -> str | None:
        """The branch's tip when it was launched, unless a recheck names another base for its work.

        The first release did not record that.
        """
        recheck = self.marks.get(Mark.RECHECK)
        return notes.read_base(recheck.note if recheck else str(self.launch.get("note", "")))

    @property
    def host(self) -> str:
        return notes.read_host(str(self.launch.get("target", "")))

    @property
    def is_in_a_pane(self) -> bool:
        return self.launch.get("transport") == "interactive"

    @property
    def launched_by(self) -> str:
        """A controller that adopts the plan counts as having launched its runs."""
        return self.adopters[-1] if self.adopters else str(self.launch["actor"]["identity"])

    @property
    def was_ended_by_its_owner(self) -> bool:
        owners = self.launch["actor"]["identity"], *self.adopters
        return self.end is not None and self.end["actor"]["identity"] in owners


def is_read_only(launch: JsonObject) -> bool:
    """Only an explicit null says so: a launch that names no worktree at all is a writer."""
    return "worktree" in launch and launch["worktree"] is None


def role_of(launch: JsonObject) -> Role:
    """Of a delegation."""
    if not is_read_only(launch):
        return Role.DELEGATE
    is_review = statements.is_dwpd(launch["actor"]) and notes.is_review(str(launch.get("note", "")))
    return Role.REVIEWER if is_review else Role.READER


def work_branch(plan: str, run_id: str) -> str:
    return f"dwp/{plan}/{run_id}"
