"""The journal's closed catalogue of events.

The models only check. An event is stored and passed on as the plain object that was written, because a
round trip through a model would change its bytes.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated, Literal, Self

from pydantic import Field, ValidationError, model_validator

from dwp.errors import DwpError
from dwp.record.format.contract import Contract
from dwp.record.format.encoding import MIB, JsonObject
from dwp.record.format.fields import (
    Amount,
    Closed,
    Count,
    CriterionId,
    Hash,
    LimitId,
    Mechanism,
    NonEmpty,
    NotBlank,
    Omittable,
    Ordinal,
    PlanName,
    TaskId,
    Text,
    Timestamp,
    Trust,
    listed,
    problems_in,
    shaped,
    shown,
)
from dwp.record.format.generations import EVENTS_SINCE, GENERATIONS, Generation

MAX_LINE_BYTES = 16 * MIB
MAX_NOTE_LENGTH = 500
MAX_COMMAND_LENGTH = 500

ActorKind = Literal["helper", "agent", "host_adapter", "human"]
DelegationId = Annotated[
    str, shaped("^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$", "up to 64 letters, digits, dots, hyphens or underscores")
]
AddonKey = Annotated[str, shaped("^[a-z][a-z0-9-]{0,63}$", "an addon's key, such as agentkit")]
Digest = Annotated[str, shaped("^sha256:[0-9a-f]{64}$", "sha256: and 64 lowercase hex digits")]
FileName = Annotated[str, Field(min_length=1)]
Label = Annotated[str, Field(min_length=1, max_length=200)]
OneLine = Annotated[str, shaped(r"^[^\r\n]*\S[^\r\n]*$", "one line of text")]
LegOutcome = Literal["PASS", "FAIL"]
BlockerClass = Literal["C1", "C2", "C3", "C4", "C5", "C6", "C7"]
Resolver = Literal["lead", "human"]


class InvalidEvent(DwpError):
    """Each of `problems` names a field, what is wrong with it, and the remedy."""

    def __init__(self, problems: list[str]) -> None:
        super().__init__(f"invalid event:{listed(problems)}")
        self.problems = problems


@dataclass(frozen=True)
class Actor:
    """Who records an event. `kind` may come from a command line; it is checked with the event."""

    kind: str
    identity: str


def _require(holds: object, problem: str) -> None:
    if not holds:
        raise ValueError(problem)


class EventActor(Closed):
    kind: ActorKind
    identity: NotBlank[Annotated[str, Field(max_length=100)]]


class Event(Closed):
    schema_url: str = Field(alias="schema")
    type: str
    seq: Ordinal
    ts: Timestamp
    plan: PlanName
    contract_id: Hash
    actor: EventActor
    note: Omittable[Annotated[str, Field(max_length=MAX_NOTE_LENGTH)]] = None


class Evidence(Event):
    trust: Trust
    evidence_path: Omittable[FileName] = None

    @model_validator(mode="after")
    def _backed(self) -> Self:
        _require(
            self.evidence_path or self.trust == "asserted",
            f"evidence_path: is missing; name the file that holds the {self.trust} evidence",
        )
        _require(
            self.trust != "observed" or self.actor.kind in ("helper", "host_adapter"),
            f"trust: an actor of kind {self.actor.kind} cannot observe; record it as asserted",
        )
        return self


class Approval(Event):
    authority: Text
    mechanism: Mechanism
    plan_digest: Hash


class Fingerprint(Closed):
    revision: Text
    dirty: str


class TaskStart(Event):
    task: TaskId
    fingerprint: Omittable[Fingerprint] = None


class GateRun(Evidence):
    task: TaskId
    criterion: CriterionId
    # The length binds writers only: a journal with a longer command is still valid.
    command: Annotated[Text, Field(json_schema_extra={"maxLength": MAX_COMMAND_LENGTH, "pattern": r"\S"})]
    cwd: Text
    env: Omittable[dict[str, str]] = None
    timeout_seconds: Annotated[float, Field(gt=0, allow_inf_nan=False)]
    exit_code: int


class Observation(Evidence):
    statement: Text


class ResourceSample(Evidence):
    source: Text
    limit_id: Omittable[LimitId] = None
    value: Amount
    unit: Text


class OldLeg(Closed):
    available: bool
    outcome: Omittable[LegOutcome] = None
    log: Omittable[str] = None

    @model_validator(mode="after")
    def _ran_or_not(self) -> Self:
        _require(self.available == bool(self.outcome), "give an outcome if it is available, and only then")
        return self


class NewLeg(Closed):
    outcome: LegOutcome
    log: Text


class ControlPair(Evidence):
    criterion: CriterionId
    check_artifacts: NonEmpty[Text]
    starting_fingerprint: Fingerprint
    old_leg: OldLeg
    new_leg: NewLeg
    verdict: Literal["discriminating", "non_discriminating", "control_unavailable"]

    @model_validator(mode="after")
    def _follows_from_the_legs(self) -> Self:
        if self.starting_fingerprint.dirty or not self.old_leg.available:
            verdict = "control_unavailable"
        elif (self.old_leg.outcome, self.new_leg.outcome) == ("FAIL", "PASS"):
            verdict = "discriminating"
        else:
            verdict = "non_discriminating"
        _require(self.verdict == verdict, f"verdict: does not follow from the legs; write {verdict}")
        return self


class ResourceImpact(Closed):
    declared: Amount
    unit: Text


class Adaptation(Event):
    kind: Literal["split", "reorder", "insert", "change_strategy", "retry"]
    trigger_observation: Ordinal
    evidence_artifact: Text
    hypothesis: Text
    action: Text
    rationale: Text
    authority: Text
    affected_tasks: list[TaskId]
    affected_criteria: list[CriterionId]
    evidence_invalidated: list[str]
    evidence_preserved: list[str]
    resource_impact: Omittable[ResourceImpact] = None
    decision: Literal["authorized", "refused"]
    reason: Omittable[str] = None

    @model_validator(mode="after")
    def _explained(self) -> Self:
        explained = self.reason and self.reason.strip()
        _require(explained or self.decision == "authorized", "reason: is missing; say why it was refused")
        return self


class Amendment(Event):
    original_criterion: Text
    observed_finding: Text
    disposition: Text
    revised_criterion: Text
    reason: Text
    authority: Text
    affected_tasks: list[TaskId]
    evidence_invalidated: list[str]
    evidence_preserved: list[str]


class Intervention(Event):
    category: Literal["missing_intent", "new_authority", "environment_repair", "engineering_rescue"]
    description: Text
    question: Text
    resolution: Omittable[Text] = None


class Aging(Closed):
    waiting_since_seq: Ordinal
    threshold: Text


class Selection(Event):
    task: TaskId
    priority_boost: bool
    aging: Omittable[Aging] = None

    @model_validator(mode="after")
    def _aged(self) -> Self:
        _require(self.aging or not self.priority_boost, "aging: is missing; a priority boost needs it")
        return self


class Refusal(Event):
    subject: Text
    stage: Literal["task_start", "authorize", "dispatch", "gate"]
    reason: Text
    proposal: Omittable[Ordinal] = None


class ViewRender(Event):
    view: Text
    snapshot_digest: Hash
    digests: Omittable[Annotated[dict[str, Hash], Field(min_length=1)]] = None


class Reconciliation(Event):
    trigger: Text
    editor: Text
    authority: Text


class JournalRepair(Event):
    byte_offset: Count
    cause: Text


class Delegation(Event):
    task: TaskId
    delegation_id: DelegationId
    transport: Literal["headless", "interactive"]
    via: AddonKey
    state: Literal["launched", "completed", "failed", "cancelled"]
    kind: Omittable[Label] = None
    profile: Omittable[Label] = None
    target: Omittable[Label] = None
    # Null, unlike absent, means a read-only delegate.
    worktree: Annotated[str, Field(min_length=1, max_length=300)] | None = None
    prompt_digest: Omittable[Digest] = None
    result_path: Omittable[FileName] = None
    result_digest: Omittable[Digest] = None

    @model_validator(mode="after")
    def _fits_its_state(self) -> Self:
        _require(
            self.prompt_digest or self.state != "launched",
            "prompt_digest: is missing; a launch records sha256: and the hash of its prompt",
        )
        if self.result_path:
            _require(
                self.state in ("completed", "failed"),
                f"result_path: a {self.state} delegation has no result; remove it",
            )
            _require(
                not self.result_path.startswith("/") and ".." not in self.result_path.split("/"),
                "result_path: leads outside the plan and its repository; write a relative path without ..",
            )
        return self


class Blocker(Event):
    task: TaskId
    action: Literal["raised", "resolved"]
    reason: Omittable[NotBlank[Annotated[str, Field(max_length=1000)]]] = None
    needs: Omittable[Annotated[OneLine, Field(max_length=500)]] = None
    cause: Omittable[BlockerClass] = Field(default=None, alias="class")
    resolver: Omittable[Resolver] = None

    @model_validator(mode="after")
    def _fits_its_action(self) -> Self:
        details = {"reason": self.reason, "needs": self.needs, "class": self.cause}
        if self.action == "raised":
            for field, value in details.items():
                _require(value, f"{field}: is missing; a raised blocker needs it")
        else:
            for field, value in {**details, "resolver": self.resolver}.items():
                _require(not value, f"{field}: a resolved blocker has none; remove it")
        _require(
            self.resolver != "lead" or self.cause in ("C3", "C4", "C7"),
            "resolver: the lead resolves only C3, C4 and C7; write human",
        )
        return self


EVENT_TYPES: dict[str, type[Event]] = {
    "approval": Approval,
    "task_start": TaskStart,
    "gate_run": GateRun,
    "observation": Observation,
    "resource_sample": ResourceSample,
    "control_pair": ControlPair,
    "adaptation": Adaptation,
    "amendment": Amendment,
    "intervention": Intervention,
    "selection": Selection,
    "refusal": Refusal,
    "view_render": ViewRender,
    "reconciliation": Reconciliation,
    "journal_repair": JournalRepair,
    "delegation": Delegation,
    "blocker": Blocker,
}


def event_types(generation: Generation) -> list[str]:
    return [name for name in EVENT_TYPES if EVENTS_SINCE.get(name, 0) <= generation.number]


def check_event(event: JsonObject, generation: Generation) -> None:
    """Raise `InvalidEvent` unless the event, taken alone, is valid in a journal of that generation."""
    if problems := _shape_problems(event, generation):
        raise InvalidEvent(problems)


def _shape_problems(event: object, generation: Generation) -> list[str]:
    if not isinstance(event, dict):
        return [f"is {shown(event)}; write one JSON object"]
    if event.get("schema") != generation.journal_url:
        return [
            f"schema: is {shown(event.get('schema'))} in a v{generation.number} journal; "
            f"generations do not mix, so write {generation.journal_url}"
        ]
    name, catalogue = event.get("type"), event_types(generation)
    if name not in catalogue:
        return [
            f"type: {shown(name)} is not a v{generation.number} event; write one of {', '.join(catalogue)}"
        ]
    try:
        EVENT_TYPES[event["type"]].model_validate(event)
    except ValidationError as error:
        return problems_in(error)
    return []


def journal_problems(events: Iterable[object], contract: Contract | None = None) -> list[str]:
    """What is wrong with a history. Without a contract, its first event sets the generation."""
    found = numbered_problems(enumerate(events, start=1), contract)
    return [f"event {number}: {problem}" for number, problem in found]


def numbered_problems(
    events: Iterable[tuple[int, object]], contract: Contract | None
) -> Iterator[tuple[int, str]]:
    """`journal_problems` for events that the caller has numbered, such as by their lines in a file."""
    generation = contract.generation if contract else None
    last_seq = 0
    for number, event in events:
        generation = generation or _generation_of(event)
        problems = _shape_problems(event, generation)
        if not problems and isinstance(event, dict):
            if event["seq"] <= last_seq:
                problems.append(f"seq: {event['seq']} follows {last_seq}; restore the order of the lines")
            last_seq = event["seq"]
            if contract:
                problems.extend(_contract_problems(event, contract))
        yield from ((number, problem) for problem in problems)


def _generation_of(event: object) -> Generation:
    url = event.get("schema") if isinstance(event, dict) else None
    named = (generation for generation in GENERATIONS.values() if generation.journal_url == url)
    return next(named, GENERATIONS[max(GENERATIONS)])


def _contract_problems(event: JsonObject, contract: Contract) -> Iterator[str]:
    remedy = "check that the journal and the contract belong together"
    if event["plan"] != contract.plan:
        yield f"plan: is {event['plan']} but the contract's is {contract.plan}; {remedy}"
    if event["type"] == "gate_run":
        task = contract.task_by_id.get(event["task"])
        if task is None:
            yield f"task: {event['task']} is not in the contract; {remedy}"
        elif all(intent.criterion != event["criterion"] for intent in task.gate_intent):
            yield f"criterion: {event['criterion']} is not in the gate_intent of {task.id}; {remedy}"
