"""The contract: its shape, its identity, and the rules that hold at every load."""

import json
from collections.abc import Iterator, Sequence
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, ValidationError, model_validator

from dwp.errors import DwpError
from dwp.record.format.encoding import MIB, JsonObject, UnreadableJson, compact, read_json, sha256_hex
from dwp.record.format.fields import (
    Amount,
    Closed,
    Count,
    CriterionId,
    Distinct,
    Hash,
    InvariantId,
    LimitId,
    Mechanism,
    NonEmpty,
    Omittable,
    Ordinal,
    PlanName,
    TaskId,
    Text,
    Timestamp,
    Trust,
    listed,
    problems_in,
    repeated,
    shaped,
    shown,
)
from dwp.record.format.generations import FIELDS_SINCE, GENERATIONS, Generation, schema_url

MAX_CONTRACT_BYTES = 16 * MIB
MAX_TITLE_LENGTH = 200

Capability = Literal[
    "gate_command_exec",
    "fs_write_plan_scope",
    "fs_write_repo_scope",
    "git_operations",
    "network_access",
    "host_adapter_metering",
    "agent_delegation",
    "context_export",
    "model_routing",
]
PaneAddress = Annotated[
    str,
    shaped(
        "^[A-Za-z0-9][A-Za-z0-9._-]{0,63}:[A-Za-z0-9]{1,32}:[A-Za-z0-9]{1,32}$",
        "a pane address of three parts, such as local:w1:p2",
    ),
]

_BY_URL = {generation.contract_url: generation for generation in GENERATIONS.values()}


class InvalidContract(DwpError):
    """Each of `problems` names a field, what is wrong with it, and the remedy."""

    def __init__(self, source: str, problems: Sequence[str]) -> None:
        super().__init__(f"{source} is not a valid contract:{listed(problems)}")
        self.problems = list(problems)


class Outcome(Closed):
    statement: Text
    success_definition: Text
    out_of_scope: list[Text]


class Control(Closed):
    kind: Literal["regression", "discrimination", "exempt"]
    rationale: Text


class Criterion(Closed):
    id: CriterionId
    statement: Text
    observable_check: Text
    accepted_evidence: Distinct[NonEmpty[Trust]]
    control: Omittable[Control] = None

    @property
    def controlled(self) -> bool:
        """Whether it closes only on a pair of runs that fails before the work and passes after."""
        return self.control is not None and self.control.kind != "exempt"


class Acceptance(Closed):
    criteria: NonEmpty[Criterion]


class Invariant(Closed):
    id: InvariantId
    statement: Text


class Scope(Closed):
    allowed_paths: NonEmpty[Text]
    allowed_command_classes: Distinct[NonEmpty[Text]]
    forbidden_operations: NonEmpty[Text]


class Authorization(Closed):
    mechanism: Mechanism
    authority: Text
    boundaries: Text
    timestamp: Timestamp
    consent_checkpoints: list[Text]


class Permissions(Closed):
    granted: Distinct[list[Capability]]
    not_granted: Distinct[list[Capability]]

    @model_validator(mode="after")
    def _disjoint(self) -> Self:
        if both := repeated([*self.granted, *self.not_granted]):
            raise ValueError(f"granted and not_granted both list {', '.join(both)}; remove it from one")
        return self


class Dependency(Closed):
    name: Text
    kind: Literal["external_system", "credential", "pinned_input"]
    detail: Text


class Limit(Closed):
    id: LimitId
    limit: Amount
    unit: Text
    enforcement: Literal["enforced", "advisory"]
    metering_source: Omittable[Annotated[str, Field(min_length=1)]] = None
    reserve: Amount = 0

    @model_validator(mode="after")
    def _enforceable(self) -> Self:
        if self.enforcement == "enforced" and self.metering_source is None:
            raise ValueError("is enforced but has no metering_source; name one, or make it advisory")
        if self.reserve > self.limit:
            raise ValueError(f"its reserve of {self.reserve} is above its limit of {self.limit}; lower it")
        return self


class ResourceEnvelope(Closed):
    limits: NonEmpty[Limit]


class Handoff(Closed):
    fresh_context: Omittable[Text] = None
    cross_host_resume: Omittable[Text] = None


class Scheduling(Closed):
    starvation_threshold_events: Ordinal = 50
    max_adaptations_per_task: Count = 3
    max_retries_per_gate: Count = 2
    handoff: Handoff = Field(default_factory=Handoff)


class Autonomy(Closed):
    stall_budget: Annotated[int, Field(ge=1, le=10)] = 3
    promptable: Omittable[NonEmpty[PaneAddress]] = None
    notify: Omittable[NonEmpty[Literal["dailybot"]]] = None
    brain: bool = False
    queue: Literal["prompt-lead", "launch", "none"] = "none"


class GateIntent(Closed):
    criterion: CriterionId
    check: Text


class Task(Closed):
    id: TaskId
    title: Text
    prerequisites: Distinct[list[TaskId]]
    touched_surface: NonEmpty[Text]
    gate_intent: list[GateIntent]
    parallel_safe: bool = False

    @property
    def has_a_review_title(self) -> bool:
        """This is how the standard tells a final review."""
        return "final review" in self.title.lower()


class Contract(Closed):
    """One revision of a plan's outcome, authority and tasks."""

    schema_url: str = Field(alias="schema")
    spec_version: Annotated[str, shaped(r"^\d+\.\d+\.\d+$", "a version of three numbers, such as 7.0.0")]
    plan: PlanName
    revision: Ordinal
    contract_id: Omittable[Hash] = None
    parent_contract_id: Omittable[Hash] = None
    created_at: Timestamp
    # The length binds drafts only: a stored contract with a longer title still loads.
    title: Annotated[str, Field(json_schema_extra={"maxLength": MAX_TITLE_LENGTH})] = ""
    outcome: Outcome
    acceptance: Acceptance
    invariants: list[Invariant]
    scope: Scope
    authorization: Authorization
    permissions: Permissions
    dependencies: list[Dependency]
    resource_envelope: ResourceEnvelope
    scheduling: Scheduling = Field(default_factory=Scheduling)
    autonomy: Autonomy = Field(default_factory=Autonomy)
    tasks: NonEmpty[Task]

    # Set by `parse_contract`. A dump of the model would fill in defaults, and so change the id.
    _canonical: bytes

    @cached_property
    def id(self) -> str:
        return sha256_hex(self._canonical)

    @cached_property
    def generation(self) -> Generation:
        return _BY_URL[self.schema_url]

    @cached_property
    def document(self) -> JsonObject:
        """The JSON as it was written, without `contract_id`. Shared: to edit, start from `stamped()`."""
        document: JsonObject = json.loads(self._canonical)
        return document

    def stamped(self) -> JsonObject:
        """A fresh copy of the document with its id, as it is stored."""
        return {**json.loads(self._canonical), "contract_id": self.id}

    @cached_property
    def substance(self) -> bytes:
        """What the revision says, apart from its place in the chain."""
        place = ("revision", "parent_contract_id")
        return compact({key: value for key, value in self.document.items() if key not in place})

    @cached_property
    def task_by_id(self) -> dict[str, Task]:
        return {task.id: task for task in self.tasks}

    @cached_property
    def position_of(self) -> dict[str, int]:
        """Each task's place in the contract, from 0."""
        return {task.id: position for position, task in enumerate(self.tasks)}

    @cached_property
    def criterion_by_id(self) -> dict[str, Criterion]:
        return {criterion.id: criterion for criterion in self.acceptance.criteria}

    def grants(self, capability: str) -> bool:
        return capability in self.permissions.granted


def in_dependency_order(tasks: Sequence[Task]) -> list[Task]:
    """Each comes after all its prerequisites."""
    by_id = {task.id: task for task in tasks}
    return [by_id[name] for name in TopologicalSorter({t.id: t.prerequisites for t in tasks}).static_order()]


def canonical(document: JsonObject) -> bytes:
    """The bytes whose hash is a contract's id."""
    return compact({key: value for key, value in document.items() if key != "contract_id"})


def read_document(path: Path) -> JsonObject:
    """A contract file's JSON object, not yet validated."""
    document = read_json(path, limit=MAX_CONTRACT_BYTES)
    if not isinstance(document, dict):
        raise UnreadableJson(f"{path} holds {shown(document)}", remedy="a contract is one JSON object")
    return document


def load_contract(path: Path) -> Contract:
    try:
        return parse_contract(read_document(path), source=str(path))
    except UnreadableJson as error:
        raise InvalidContract(str(path), [str(error).replace(str(path), "the file", 1)]) from error


def parse_contract(document: object, *, source: str) -> Contract:
    """Apply the load rules. `source` names the document in the error."""
    if not isinstance(document, dict):
        raise InvalidContract(source, [f"the document is {shown(document)}; write one JSON object"])
    url = document.get("schema")
    if not isinstance(url, str) or url not in _BY_URL:
        raise InvalidContract(source, [_unknown_schema(url)])
    try:
        contract = Contract.model_validate(document)
    except ValidationError as error:
        raise InvalidContract(source, problems_in(error)) from error
    contract._canonical = canonical(document)
    rules = (_identity_problems, _generation_problems, _repeated_ids, _graph_problems)
    if problems := [problem for rule in rules for problem in rule(contract)]:
        raise InvalidContract(source, problems)
    return contract


def _unknown_schema(url: object) -> str:
    if url in [schema_url("plan-contract", number) for number in range(1, min(GENERATIONS))]:
        return "schema: names v5 or older, which has no journal to prove work with; run `dwp migrate` first"
    return f"schema: is {'missing' if url is None else shown(url)}; write one of {', '.join(_BY_URL)}"


def _identity_problems(contract: Contract) -> Iterator[str]:
    if contract.contract_id not in (None, contract.id):
        yield (
            f"contract_id: the content hashes to {contract.id}, so it was edited after it was stamped; "
            "undo the edit and amend the plan instead, or in a draft remove contract_id"
        )
    if contract.revision == 1 and contract.parent_contract_id:
        yield "parent_contract_id: revision 1 has no parent; remove it, or raise revision"
    if contract.revision > 1 and not contract.parent_contract_id:
        yield f"parent_contract_id: is missing; add the id of revision {contract.revision - 1}"


def _generation_problems(contract: Contract) -> Iterator[str]:
    number = contract.generation.number
    too_new = {field for field, since in FIELDS_SINCE.items() if since > number}
    parts = [("", contract), *((f"tasks[{index}].", task) for index, task in enumerate(contract.tasks))]
    for where, part in parts:
        for field in sorted(too_new & part.model_fields_set):
            yield f"{where}{field}: needs v{FIELDS_SINCE[field]} and this contract is v{number}; remove it"


def _repeated_ids(contract: Contract) -> Iterator[str]:
    lists: dict[str, Sequence[Criterion | Invariant | Limit | Task]] = {
        "acceptance.criteria": contract.acceptance.criteria,
        "invariants": contract.invariants,
        "resource_envelope.limits": contract.resource_envelope.limits,
        "tasks": contract.tasks,
    }
    for field, items in lists.items():
        for name in repeated(item.id for item in items):
            yield f"{field}: the id {name} is used more than once; give each its own"


def _graph_problems(contract: Contract) -> Iterator[str]:
    for index, task in enumerate(contract.tasks):
        for name in task.prerequisites:
            if name not in contract.task_by_id:
                yield f"tasks[{index}].prerequisites: {name} is not a task; correct the id or add the task"
        for position, intent in enumerate(task.gate_intent):
            if intent.criterion not in contract.criterion_by_id:
                yield (
                    f"tasks[{index}].gate_intent[{position}].criterion: {intent.criterion} is not declared; "
                    "correct the id or add it to acceptance.criteria"
                )
    try:
        TopologicalSorter({task.id: task.prerequisites for task in contract.tasks}).prepare()
    except CycleError as error:
        cycle = " needs ".join(reversed(error.args[1]))
        yield f"tasks: the prerequisites form a cycle ({cycle}); remove one of them"
