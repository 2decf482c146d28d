"""The codec for the statements of observations. `str` writes one, and `read_statement` reads it.

Anybody can write an observation, so text that is none of these reads as None. No other module parses it.
"""

import re
from dataclasses import dataclass
from typing import Any, Literal, Self, get_args

from dwp.record.format.encoding import JsonObject, compact
from dwp.record.notes import read_figures
from dwp.record.vocabulary import NO_TASK, Mark, Role, RunState

REVIEW_STATES = ("clean", "critical", "missing", "error", "incomplete")
About = Literal["DELEGATION", "PARENT", "TASK", "PLAN"]


def _joined(head: str, detail: str) -> str:
    return f"{head}: {detail}" if detail else head


@dataclass(frozen=True)
class InvariantResult:
    invariant: str
    passed: bool
    detail: str = ""

    def __str__(self) -> str:
        return _joined(f"{self.invariant}: {'pass' if self.passed else 'fail'}", self.detail)


@dataclass(frozen=True)
class Marking:
    """A `Mark` on a delegation, a run of the parent agent, a task, or the plan's branch."""

    about: About
    subject: str
    word: str
    detail: str = ""

    def __str__(self) -> str:
        return _joined(f"{self.about}: {self.subject}: {self.word}", self.detail)


@dataclass(frozen=True)
class ParentLaunch:
    """The parent agent's runs are no delegations, so these statements stand in for that event."""

    run: str
    fields: JsonObject

    @classmethod
    def of(cls, run: str, role: Role, task: str, fields: JsonObject) -> Self:
        return cls(run, fields | {"task": task} | ({"draft": True} if role is Role.DRAFTER else {}))

    @property
    def role(self) -> Role:
        if self.fields["task"] == NO_TASK:
            return Role.JUDGE
        return Role.DRAFTER if self.fields.get("draft") else Role.PARENT

    def __str__(self) -> str:
        return f"PARENT: {self.run}: launched: {compact(self.fields).decode()}"


@dataclass(frozen=True)
class ParentEnd:
    run: str
    state: RunState
    note: str = ""

    def __str__(self) -> str:
        return _joined(f"PARENT: {self.run}: {self.state}", self.note)


@dataclass(frozen=True)
class Consent:
    checkpoint: str

    def __str__(self) -> str:
        return f"CONSENT: {self.checkpoint}"


@dataclass(frozen=True)
class Review:
    state: str  # One of REVIEW_STATES.
    finding: str = ""

    @property
    def blocks(self) -> bool:
        return self.state == "critical"

    def __str__(self) -> str:
        return _joined(f"REVIEW: {self.state}", self.finding)


@dataclass(frozen=True)
class LimitChange:
    limit: str
    word: str  # exhausted or recovered
    detail: str = ""

    def __str__(self) -> str:
        return _joined(f"LIMIT: {self.word} {self.limit}", self.detail)


@dataclass(frozen=True)
class Settlement:
    reservation: str
    word: str  # released or committed
    detail: str = ""

    def __str__(self) -> str:
        return _joined(f"RESERVATION: {self.reservation}: {self.word}", self.detail)


@dataclass(frozen=True)
class Lead:
    """Which controller runs the plan. From a handover until its adoption, none does."""

    epoch: int
    controller: str = ""
    machine: str = ""

    @property
    def is_vacant(self) -> bool:
        return not self.controller

    def in_words(self) -> str:
        if self.is_vacant:
            return "the plan has been handed over, and waits for `dwpd adopt FILE`"
        return f"the plan is led by {self.controller} on {self.machine}, since epoch {self.epoch}"

    def __str__(self) -> str:
        holder = "handed over" if self.is_vacant else f"{self.controller} on {self.machine}"
        return f"LEAD: epoch {self.epoch}: {holder}"


Statement = (
    Lead | InvariantResult | Marking | ParentLaunch | ParentEnd | Consent | Review | LimitChange | Settlement
)

_INVARIANT = re.compile(r"(INV-[a-z0-9-]+): (?:(pass)|fail(?::(.*))?)", re.DOTALL)
_MARKING = re.compile(r"(DELEGATION|PARENT|TASK|PLAN): ([A-Za-z0-9._-]+): ([a-z]+)(?:: (.*))?", re.DOTALL)
_LEAD = re.compile(r"LEAD: epoch ([0-9]{1,9}): (?:handed over|(dwpd:\w+) on ([A-Za-z0-9._-]+))")
_CONSENT = re.compile(r"CONSENT: (.*)", re.DOTALL)
_REVIEW = re.compile(f"REVIEW: ({'|'.join(REVIEW_STATES)})(?::(.*))?", re.DOTALL)
_LIMIT = re.compile(r"LIMIT: (exhausted|recovered) ([a-z][a-z0-9_]*)(?:: (.*))?", re.DOTALL)
_SETTLEMENT = re.compile(r"RESERVATION: (\S+): (released|committed)(?:: (.*))?", re.DOTALL)


def read_statement(event: JsonObject) -> Statement | None:
    if event["type"] != "observation":
        return None
    text = event["statement"]
    if found := _MARKING.fullmatch(text):
        return _read_marking(*found.groups("")) if _may_mark(event["actor"], found[3]) else None
    if found := _INVARIANT.fullmatch(text):
        return InvariantResult(found[1], bool(found[2]), (found[3] or "").strip())
    if found := _CONSENT.fullmatch(text):
        return Consent(found[1]) if event["actor"]["kind"] == "human" else None
    if found := _LEAD.fullmatch(text):
        return Lead(int(found[1]), found[2] or "", found[3] or "") if is_dwpd(event["actor"]) else None
    if found := _REVIEW.fullmatch(text):
        return Review(found[1], (found[2] or "").strip())
    if found := _LIMIT.fullmatch(text):
        return LimitChange(found[2], found[1], found[3] or "")
    if found := _SETTLEMENT.fullmatch(text):
        return Settlement(*found.groups(""))
    return None


def _may_mark(actor: JsonObject, word: str) -> bool:
    """Marks steer dwpd, so another writer's observation that happens to look like one is only text."""
    return word in (Mark.APPROVED, Mark.AMENDED, Mark.UNDO) if actor["kind"] == "human" else is_dwpd(actor)


def is_dwpd(actor: JsonObject) -> bool:
    return str(actor["identity"]).startswith("dwpd:")


def _read_marking(*parts: Any) -> Statement | None:
    about, subject, word, detail = parts
    if about != "PARENT" or word not in get_args(RunState):
        return Marking(about, subject, word, detail)
    if word != "launched":
        return ParentEnd(subject, word, detail)
    fields = read_figures(detail)
    return ParentLaunch(subject, fields) if fields and isinstance(fields.get("task"), str) else None
