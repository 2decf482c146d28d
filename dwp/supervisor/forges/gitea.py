"""Gitea, and Forgejo, which has the same API."""

from dataclasses import replace
from typing import Literal
from urllib.parse import quote

from pydantic import BaseModel

from dwp.record.format.options import MergeMethod
from dwp.supervisor.forges.forge import (
    Issue,
    LineComment,
    MergeRefused,
    PullRequest,
    Review,
    Rules,
    Status,
    StatusState,
    comment_mark,
)
from dwp.supervisor.forges.http import Http, Query
from dwp.supervisor.forges.issues import open_issues
from dwp.supervisor.forges.token import TokenSource

_PAGE = {"limit": 50, "page": 1}
_DRAFT_PREFIXES = ("WIP:", "[WIP]")
_MAX_TITLE = 255
_VERDICTS: dict[str, Literal["approved", "changes_requested"]] = {
    "APPROVED": "approved",
    "REQUEST_CHANGES": "changes_requested",
}
_STATES: dict[str, StatusState] = {
    "success": "success",
    "skipped": "success",
    "failure": "failure",
    "error": "failure",
    "warning": "failure",  # It does not meet a branch's rule, and no other verdict follows it.
}


class _User(BaseModel):
    login: str


class _Side(BaseModel):
    label: str  # the branch's name, which `ref` no longer is once the branch is deleted
    sha: str
    repo_id: int


class _Pull(BaseModel):
    number: int
    html_url: str
    title: str
    state: Literal["open", "closed"]
    merged: bool
    mergeable: bool
    merge_commit_sha: str | None = None
    head: _Side
    base: _Side

    def is_between(self, branch: str, base: str) -> bool:
        return (self.head.label, self.base.label, self.head.repo_id) == (branch, base, self.base.repo_id)

    def described(self) -> PullRequest:
        is_draft = self.title.upper().startswith(_DRAFT_PREFIXES)
        return PullRequest(
            number=self.number,
            url=self.html_url,
            state="merged" if self.merged else self.state,
            head=self.head.sha,
            is_draft=is_draft,
            # Gitea calls no draft mergeable, nor one that it is still checking.
            has_conflict=self.state == "open" and not self.mergeable and not is_draft,
            merge_commit=self.merge_commit_sha if self.merged else None,
        )


class _Object(BaseModel):
    sha: str


class _Ref(BaseModel):
    object: _Object


class _Comment(BaseModel):
    user: _User | None
    body: str


class _Status(BaseModel):
    id: int
    context: str
    status: str
    description: str = ""
    target_url: str = ""


class _Review(BaseModel):
    id: int
    user: _User | None
    state: str
    body: str
    commit_id: str
    official: bool
    dismissed: bool
    comments_count: int


class _LineComment(BaseModel):
    id: int
    user: _User | None
    path: str
    position: int
    body: str
    resolver: _User | None = None


class _Permission(BaseModel):
    permission: str


class _Rights(BaseModel):
    push: bool


class _Repository(BaseModel):
    permissions: _Rights
    allow_merge_commits: bool
    allow_squash_merge: bool
    allow_rebase: bool


class _Branch(BaseModel):
    protected: bool
    enable_status_check: bool
    status_check_contexts: list[str] | None
    required_approvals: int


class Gitea:
    def __init__(self, url: str, repository: str, token: TokenSource) -> None:
        """`url` is that of the forge's front page, and `repository` is `owner/name`."""
        self._http = Http(f"{url.rstrip('/')}/api/v1", token)
        self._repo = f"/repos/{quote(repository)}"

    async def find(self, *, branch: str, base: str) -> PullRequest | None:
        path = f"{self._repo}/pulls/{quote(base, safe='')}/{quote(branch)}"
        answer = await self._http.request("GET", path, allow=[404])
        if answer.status == 404:
            await self._http.request("GET", self._repo)  # A repository that is hidden from us is an error.
            return None
        if (some := answer.parse(_Pull)).state == "open":
            return some.described()
        # That call gives any one of the branch's pull requests, whereas the list has the newest first.
        query: Query = {"state": "all", "base_branch": base, **_PAGE}
        async for page in self._http.pages(f"{self._repo}/pulls", list[_Pull], query):
            if found := [each for each in page if each.is_between(branch, base)]:
                return max(found, key=lambda each: each.number).described()
        return some.described()

    async def open(self, *, branch: str, base: str, title: str, body: str, draft: bool) -> PullRequest:
        asked = {"head": branch, "base": base, "title": _title(title, draft), "body": body}
        answer = await self._http.request("POST", f"{self._repo}/pulls", asked, allow=[409])
        if answer.status != 409:
            return answer.parse(_Pull).described()
        if (found := await self.find(branch=branch, base=base)) and found.state == "open":
            return found
        raise answer.refusal()

    async def read(self, number: int) -> PullRequest:
        pull = (await self._http.get(f"{self._repo}/pulls/{number}", _Pull)).described()
        if pull.state != "merged":
            return pull
        # Gitea's own answer follows the branch even after the merge. This ref stays at what was merged.
        (ref,) = await self._http.get(f"{self._repo}/git/refs/pull/{number}/head", list[_Ref])
        return replace(pull, head=ref.object.sha)

    async def edit(self, number: int, *, title: str, body: str, draft: bool) -> None:
        asked = {"title": _title(title, draft), "body": body}
        await self._http.request("PATCH", f"{self._repo}/pulls/{number}", asked)

    async def close(self, number: int) -> None:
        if (await self.read(number)).state == "open":
            await self._http.request("PATCH", f"{self._repo}/pulls/{number}", {"state": "closed"})

    async def comment_once(self, number: int, text: str, *, key: str) -> None:
        path = f"{self._repo}/issues/{number}/comments"
        mark = comment_mark(key)
        account = await self._http.get("/user", _User)
        comments = await self._http.get_all(path, _Comment)
        if not any(each.user == account and each.body.rstrip().endswith(mark) for each in comments):
            await self._http.request("POST", path, {"body": f"{text}\n\n{mark}"})

    async def set_status(self, commit: str, status: Status) -> None:
        asked = {
            "context": status.name,
            "state": status.state,
            "description": status.description,
            "target_url": status.url,
        }
        await self._http.request("POST", f"{self._repo}/statuses/{quote(commit, safe='')}", asked)

    async def statuses(self, commit: str) -> list[Status]:
        path = f"{self._repo}/commits/{quote(commit, safe='')}/statuses"
        posted = sorted(await self._http.get_all(path, _Status, _PAGE), key=lambda each: each.id)
        return [
            Status(name, _STATES.get(each.status, "pending"), each.description, each.target_url)
            for name, each in {each.context: each for each in posted}.items()
        ]

    async def reviews(self, number: int) -> list[Review]:
        path = f"{self._repo}/pulls/{number}/reviews"
        # Gitea gives no links between the pages of reviews. Asked for no page, it gives them all.
        given = sorted(await self._http.get_all(path, _Review), key=lambda each: each.id)
        latest = {each.user.login: each for each in given if each.user and each.state in _VERDICTS}
        standing = []
        for author, review in sorted(latest.items(), key=lambda pair: pair[1].id):
            if review.dismissed or not await self._may_write(author, review):
                continue
            comments = await self._line_comments(path, review)
            verdict = _VERDICTS[review.state]
            standing.append(Review(review.id, author, verdict, review.commit_id, review.body, comments))
        return standing

    async def _may_write(self, author: str, review: _Review) -> bool:
        path = f"{self._repo}/collaborators/{quote(author, safe='')}/permission"
        answer = await self._http.request("GET", path, allow=[403, 404])
        if answer.status == 200:
            return answer.parse(_Permission).permission in ("write", "admin", "owner")
        # Only an administrator may ask that. A review is official if its author could write at the time,
        # or is among the branch's approvers. Assignees are those who can write now, and a team's readers.
        return review.official and review.user in await self._http.get_all(f"{self._repo}/assignees", _User)

    async def _line_comments(self, reviews_path: str, review: _Review) -> tuple[LineComment, ...]:
        if not review.comments_count:
            return ()
        comments = await self._http.get_all(f"{reviews_path}/{review.id}/comments", _LineComment)
        return tuple(
            LineComment(each.path, each.position or None, each.body)
            for each in sorted(comments, key=lambda each: each.id)
            # Anybody's reply to a line comment is listed under the same review.
            if each.user == review.user and each.resolver is None
        )

    async def merge(self, number: int, *, head: str, method: MergeMethod) -> MergeRefused | None:
        asked = {"Do": method, "head_commit_id": head}
        path = f"{self._repo}/pulls/{number}/merge"
        answer = await self._http.request("POST", path, asked, allow=[404, 405, 409])
        if answer.status < 300 or (await self.read(number)).state == "merged":
            return None
        return MergeRefused(answer.message, is_behind="behind the base branch" in answer.message)

    async def rules(self, branch: str) -> Rules:
        account = await self._http.get("/user", _User)
        repository = await self._http.get(self._repo, _Repository)
        rules = await self._http.get(f"{self._repo}/branches/{quote(branch)}", _Branch)
        allowed: dict[MergeMethod, bool] = {
            "merge": repository.allow_merge_commits,
            "squash": repository.allow_squash_merge,
            "rebase": repository.allow_rebase,
        }
        return Rules(
            account=account.login,
            may_push=repository.permissions.push,
            is_protected=rules.protected,
            required_statuses=tuple(rules.status_check_contexts or ()) if rules.enable_status_check else (),
            required_approvals=rules.required_approvals,
            merge_methods=tuple(method for method, is_allowed in allowed.items() if is_allowed),
        )

    async def issues(self, label: str) -> list[Issue]:
        return await open_issues(self._http, f"{self._repo}/issues", label, {"type": "issues", **_PAGE})

    async def aclose(self) -> None:
        await self._http.aclose()


def _title(title: str, draft: bool) -> str:
    """Gitea knows a draft by its title alone, so a task's own title must not make it one."""
    if draft:
        title = f"{_DRAFT_PREFIXES[0]} {title}"
    elif title.strip().upper().startswith(_DRAFT_PREFIXES):
        title = f"Task: {title}"
    return title[:_MAX_TITLE]
