"""Listing a label's issues, which GitHub and Gitea answer alike."""

from pydantic import BaseModel

from dwp.errors import DwpError
from dwp.supervisor.forges.forge import MAX_ISSUES, Issue
from dwp.supervisor.forges.http import Http, Query


class _User(BaseModel):
    login: str


class _Label(BaseModel):
    name: str


class _Issue(BaseModel):
    number: int
    title: str
    body: str | None = None
    user: _User | None
    labels: list[_Label]
    pull_request: object = None

    def described(self) -> Issue:
        return Issue(self.number, self.title, self.body or "", self.user.login if self.user else None)


async def open_issues(http: Http, path: str, label: str, query: Query) -> list[Issue]:
    # The filter is a list with commas, and Gitea ignores a label that it lacks. So each issue is looked at.
    query = {**query, "state": "open"} | ({} if "," in label else {"labels": label})
    found: dict[int, Issue] = {}  # An issue that is opened meanwhile moves another onto a second page.
    async for page in http.pages(path, list[_Issue], query):
        for issue in page:
            if issue.pull_request is None and label.casefold() in (
                each.name.casefold() for each in issue.labels
            ):
                found[issue.number] = issue.described()
        if len(found) > MAX_ISSUES:
            raise DwpError(
                f"more than {MAX_ISSUES} open issues have the label {label!r:.80}, which is the limit",
                remedy="give some of them a label of their own",
            )
    return [found[number] for number in sorted(found)]
