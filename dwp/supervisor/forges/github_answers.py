"""The parts of GitHub's answers that dwpd reads."""

from typing import Literal

from pydantic import BaseModel, Field

from dwp.record.format.options import MergeMethod
from dwp.supervisor.forges.forge import PullRequest


class User(BaseModel):
    login: str


class Side(BaseModel):
    ref: str
    sha: str


class Listed(BaseModel):
    number: int
    state: Literal["open", "closed"]


class Pull(Listed):
    node_id: str
    html_url: str
    draft: bool = False
    merged: bool
    mergeable: bool | None
    mergeable_state: str
    merge_commit_sha: str | None = None  # Until it is merged, this is a trial merge.
    head: Side
    base: Side

    def described(self) -> PullRequest:
        return PullRequest(
            number=self.number,
            url=self.html_url,
            state="merged" if self.merged else self.state,
            head=self.head.sha,
            is_draft=self.draft,
            has_conflict=self.state == "open" and self.mergeable is False,
            merge_commit=self.merge_commit_sha if self.merged else None,
        )


class Comment(BaseModel):
    user: User | None
    body: str = ""


class Review(Comment):
    id: int
    state: str
    commit_id: str | None


class LineComment(Comment):
    pull_request_review_id: int | None
    path: str
    line: int | None = None


class Status(BaseModel):
    context: str
    state: str
    description: str | None
    target_url: str | None


class Statuses(BaseModel):
    statuses: list[Status]


class Output(BaseModel):
    title: str | None
    summary: str | None


class CheckRun(BaseModel):
    id: int
    name: str
    conclusion: str | None
    html_url: str | None
    output: Output


class CheckRuns(BaseModel):
    check_runs: list[CheckRun]


class Permission(BaseModel):
    permission: str


class Rights(BaseModel):
    push: bool = False


class Repository(BaseModel):
    permissions: Rights = Rights()
    # A token that may only read is not told these.
    allow_merge_commit: bool = True
    allow_squash_merge: bool = True
    allow_rebase_merge: bool = True


class Contexts(BaseModel):
    contexts: list[str] = []


class Context(BaseModel):
    context: str


class Parameters(BaseModel):
    required_approving_review_count: int = 0
    required_status_checks: list[Context] = []
    allowed_merge_methods: list[str] | None = None


class Switch(BaseModel):
    enabled: bool = False


class Protection(BaseModel):
    required_status_checks: Contexts = Contexts()
    required_pull_request_reviews: Parameters = Parameters()
    required_linear_history: Switch = Switch()


class Branch(BaseModel):
    protected: bool
    protection: Protection = Protection()


class Rule(BaseModel):
    type: str
    parameters: Parameters = Parameters()

    def allows(self, method: MergeMethod) -> bool:
        if self.type == "merge_queue" or (self.type, method) == ("required_linear_history", "merge"):
            return False
        return method in (self.parameters.allowed_merge_methods or [method])


class Problem(BaseModel):
    message: str


class Mutated(BaseModel):
    errors: list[Problem] = Field(default_factory=list)
