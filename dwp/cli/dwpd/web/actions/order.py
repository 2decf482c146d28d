"""What the page asks for, and what it must ask a person first."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from dwp.cli.authority import authority_in
from dwp.cli.dwpd.steering.connection import Connection
from dwp.home import state_directory
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp.supervisor.operations import task_named
from dwp.supervisor.store import Store

_Name = Annotated[str, Field(max_length=200)]
_Lines = Annotated[list[str], Field(max_length=200)]


class Values(BaseModel):
    """The body of a request. What is typed is judged by the operation that takes it."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    task: _Name = ""
    run: _Name = ""
    change: _Name = ""
    limit: _Name = ""
    amount: float | None = Field(default=None, allow_inf_nan=False)
    text: str = ""
    comments: str = ""
    check: _Lines = []
    after: _Lines = []
    files: _Lines = []


@dataclass(frozen=True)
class Order:
    folder: Path
    values: Values
    connection: Connection
    marker: str

    @cached_property
    def plan(self) -> PlanContext:
        return PlanContext(self.folder, Store(state_directory()))

    @property
    def task(self) -> str:
        return task_named(self.plan, self.values.task).id

    @property
    def word(self) -> dict[str, str]:
        return {"authority": authority_in(self.plan.folder.repo_root), "marker": self.marker}


@dataclass(frozen=True)
class Question:
    title: str
    text: str
    """What will happen."""
    answer: str
    """The label of the button that agrees."""
    details: str = ""
    fields: str | None = None
    """The inputs to show, by their name in question.html."""
    pinned: Mapping[str, object] = field(default_factory=dict)
    """Values that go with the answer, so that what is done is what was shown."""
    is_last: bool = True
    """If not, the answer leads to another question."""
