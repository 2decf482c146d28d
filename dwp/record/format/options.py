"""A plan's options: what its task file says beyond the standard.

A contract is a closed object, so the options are a file in the plan's folder. The contract cites that
file's digest as a pinned input, so they change only by amendment. A plan without one has the defaults.
"""

from collections.abc import Sequence
from typing import Literal

from pydantic import Field

from dwp.record.format.contract import Contract, Dependency, Task
from dwp.record.format.encoding import pretty, sha256_hex
from dwp.record.format.fields import Closed

_NAME = "dwpd-options"
_DIGEST = "sha256:"
KIND_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$"
# It becomes an argument of the agent's CLI, so it may not look like an option.
MODEL_PATTERN = r"^[A-Za-z0-9@][A-Za-z0-9._:/@+=,#\[\]-]{0,199}$"

Reviewer = Literal["agent", "person"]
Land = Literal["branch", "pull-requests", "pull-request"]
MergeMethod = Literal["merge", "squash", "rebase"]


class AgentChoice(Closed):
    """What the top of a task file, or one task, says of its agent."""

    agent: str | None = None
    model: str | None = None
    effort: str | None = None
    retry_model: str | None = None

    @property
    def choice(self) -> dict[str, str]:
        return {key: value for key in AgentChoice.model_fields if (value := getattr(self, key))}

    @property
    def chooses(self) -> bool:
        return bool(self.agent or self.model or self.effort or self.retry_model)


class TaskOptions(AgentChoice):
    protect: list[str] = Field(default_factory=list)
    commit_message: str | None = None
    issue: int | None = None
    """The number of the issue on the forge that the task's landing refers to."""
    may_change_nothing: bool = False
    review: list[Reviewer] | None = None
    """With None, the plan's."""


class PlanOptions(AgentChoice):
    version: Literal[1] = 1
    overlap: Literal["wait", "merge"] = "wait"
    check: list[str] = Field(default_factory=list)
    """The commands that every task has among its gates, and that must pass on the branch too."""
    append_only: list[str] | None = None
    """With None, the usual names of changelogs."""
    regenerate: dict[str, str] = Field(default_factory=dict)
    branch: str | None = None
    """With pull requests, their base on the forge."""
    land: Land = "branch"
    merge: MergeMethod | None = None
    """How dwpd merges a pull request. With None, people do."""
    protect: list[str] = Field(default_factory=list)
    review: list[Reviewer] = Field(default_factory=list)
    final_reviews: list[str] | None = None
    """The ids of the tasks that are run as a final review. With None, their titles decide."""
    tasks: dict[str, TaskOptions] = Field(default_factory=dict)

    @property
    def merges(self) -> bool:
        """Whether tasks that may share files run at once."""
        return self.overlap == "merge"

    @property
    def opens_pull_requests(self) -> bool:
        return self.land != "branch"

    @property
    def reaches_a_forge(self) -> bool:
        """Whether a forge is known to read its commits, now or once a person pushes them."""
        return self.opens_pull_requests or any(each.issue for each in self.tasks.values())

    @property
    def routes(self) -> bool:
        """Whether it chooses an agent or a model anywhere, which takes the grant `model_routing`."""
        return self.chooses or any(each.chooses for each in self.tasks.values())

    def of_task(self, task: str) -> TaskOptions:
        return self.tasks.get(task) or TaskOptions()

    def protected(self, task: str) -> Sequence[str]:
        return [*self.protect, *self.of_task(task).protect]

    def reviewers(self, task: str) -> Sequence[Reviewer]:
        own = self.of_task(task).review
        return self.review if own is None else own

    def is_final_review(self, task: Task) -> bool:
        return task.has_a_review_title if self.final_reviews is None else task.id in self.final_reviews

    def encode(self) -> bytes:
        return pretty({"version": self.version} | self.model_dump(mode="json", exclude_defaults=True))

    def citation(self) -> Dependency:
        return Dependency(name=_NAME, kind="pinned_input", detail=_DIGEST + sha256_hex(self.encode()))


def is_citation(dependency: Dependency) -> bool:
    return (dependency.name, dependency.kind) == (_NAME, "pinned_input")


def cited_digest(contract: Contract) -> str | None:
    return next(
        (each.detail.removeprefix(_DIGEST) for each in contract.dependencies if is_citation(each)), None
    )


def file_name(digest: str) -> str:
    """Each set of options has a name of its own, so an amendment that is cut short harms none."""
    return f"{_NAME}.{''.join(filter(str.isalnum, digest))[:12]}.json"
