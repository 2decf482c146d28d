"""Reading a v5 plan. Only the fields that migration uses are checked; the backup keeps the rest."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from dwp.errors import DwpError
from dwp.record.format.encoding import MIB, UnreadableJson, compact, read_json, sha256_hex
from dwp.record.format.fields import NonEmpty, Ordinal, Text, Timestamp, listed, problems_in, repeated, shown
from dwp.record.format.generations import schema_url

FILES = ("manifest.json", "state.json")
MAX_FILE_BYTES = 16 * MIB

_MANIFEST_URLS = [schema_url("plan-manifest", number) for number in (1, 2, 5)]


class MigrationRefused(DwpError):
    """A rule of migration said no."""


class Open(BaseModel):
    """An object that another tool wrote: unknown keys pass, but no value is converted to fit."""

    model_config = ConfigDict(strict=True, frozen=True, defer_build=True)


M = TypeVar("M", bound=BaseModel)


class Gate(Open):
    command: Text
    passes: bool
    exit_code: int | None = None
    evidence: str | None = None


class Outcome(Open):
    gates: list[Gate] | None = None


class Locator(Open):
    kind: Literal["inline", "file"]
    value: Text


class Task(Open):
    id: Ordinal
    title: Text
    status: Literal["pending", "in_progress", "completed", "blocked", "skipped"]
    locator: Locator | None = None
    file: Text | None = None  # What v1 has in place of a locator.
    own_gates: list[Gate] | None = Field(default=None, alias="gates")
    outcome: Outcome | None = None

    @property
    def gates(self) -> list[Gate]:
        if self.own_gates is not None:
            return self.own_gates
        return (self.outcome and self.outcome.gates) or []

    @property
    def surface(self) -> str:
        return (
            self.locator.value if self.locator and self.locator.kind == "file" else self.file or "README.md"
        )


class Blocked(Open):
    task: Ordinal
    reason: str


class State(Open):
    plan: str
    updated_at: Timestamp
    tasks: NonEmpty[Task]
    task_count: int | None = None
    blocked: Blocked | None = None

    @model_validator(mode="after")
    def _adds_up(self) -> Self:
        if self.task_count not in (None, len(self.tasks)):
            raise ValueError(
                f"task_count: is {self.task_count}, but {len(self.tasks)} are listed; correct it"
            )
        if twice := repeated(str(task.id) for task in self.tasks):
            raise ValueError(f"tasks: the id {twice[0]} is used more than once; give each its own")
        return self


class Manifest(Open):
    name: str
    title: str | None = None


@dataclass(frozen=True)
class Source:
    manifest: Manifest
    state: State
    digest: str


def read_source(directory: Path, plan: str) -> Source:
    """The v5 files in `directory`, which is the folder of `plan` or its backup."""
    manifest_path, state_path = (directory / name for name in FILES)
    raw_manifest = read_json(manifest_path, limit=MAX_FILE_BYTES)
    url = raw_manifest.get("schema") if isinstance(raw_manifest, dict) else None
    if url not in _MANIFEST_URLS:
        raise MigrationRefused(
            f"{manifest_path}: `schema` is {shown(url)}",
            remedy="only a plan with a v1, v2 or v5 manifest can be migrated, and a newer one needs nothing",
        )
    raw_state = read_json(state_path, limit=MAX_FILE_BYTES)
    manifest, state = checked(Manifest, raw_manifest, manifest_path), checked(State, raw_state, state_path)
    for path, field, name in ((manifest_path, "name", manifest.name), (state_path, "plan", state.plan)):
        if name != plan:
            raise MigrationRefused(
                f"{path}: `{field}` is {shown(name)}, but the folder is {plan}", remedy="make them the same"
            )
    return Source(manifest, state, sha256_hex(compact({"manifest": raw_manifest, "state": raw_state})))


def still_v5(path: Path) -> bool:
    """Whether one of `FILES` is readable and not yet its successor, which names a contract."""
    try:
        document = read_json(path, limit=MAX_FILE_BYTES)
    except UnreadableJson:
        return False
    return isinstance(document, dict) and document.keys().isdisjoint({"contract", "contract_id"})


def checked(model: type[M], document: object, path: Path) -> M:
    try:
        return model.model_validate(document)
    except ValidationError as error:
        raise MigrationRefused(f"{path}:{listed(problems_in(error))}") from error
