"""The shapes of the two files that are derived from a plan's records: its manifest and its snapshot."""

from typing import Literal

from pydantic import Field

from dwp.record.format.contract import Limit
from dwp.record.format.events import BlockerClass, Resolver
from dwp.record.format.fields import (
    Amount,
    Closed,
    Count,
    CriterionId,
    Hash,
    Omittable,
    Ordinal,
    PlanName,
    TaskId,
    Text,
    Timestamp,
    Trust,
)


class ContractPointer(Closed):
    id: Hash
    path: Literal["contract.json"]


class Manifest(Closed):
    """A plan's identity: written once, and never changed by an amendment."""

    schema_url: str = Field(alias="schema")
    plan: PlanName
    contract: ContractPointer


class Position(Closed):
    seq: Ordinal
    regenerated: Omittable[bool] = None


class Sample(Closed):
    seq: Ordinal
    trust: Trust
    value: Amount


class Resources(Closed):
    limits: list[Limit]
    latest_samples: dict[str, Sample]


class ActiveBlocker(Closed):
    task: TaskId
    since: Timestamp
    reason: Text
    needs: Text
    cause: BlockerClass = Field(alias="class")
    resolver: Omittable[Resolver] = None


class Archive(Closed):
    file: Text
    first_seq: Count
    last_seq: Count


class SatisfiedCriterion(Closed):
    criterion: CriterionId
    satisfied: Literal[True]
    trust: Trust
    via_seq: Ordinal
    evidence_path: str | None


class OpenCriterion(Closed):
    criterion: CriterionId
    satisfied: Literal[False]
    stale_seqs: list[Ordinal]
    started_seq: Ordinal | None


class TaskState(Closed):
    id: TaskId
    title: Text
    status: Literal["pending", "in_progress", "completed", "blocked"]
    started_seq: Ordinal | None
    criteria: list[SatisfiedCriterion | OpenCriterion]


class Snapshot(Closed):
    """A projection of the live contract and the journal. Where they differ, the journal wins."""

    schema_url: str = Field(alias="schema")
    plan: PlanName
    contract_id: Hash
    contract_revision: Ordinal
    generated_by: Text
    updated_at: Timestamp | Literal[""]
    positions: dict[str, Position]
    resources: Resources
    checkpoint: str | None
    blocker: ActiveBlocker | None
    archives: Omittable[list[Archive]] = None
    tasks: list[TaskState]
