"""GitHub, and GitHub Enterprise."""

from typing import Literal
from urllib.parse import quote, urlsplit

from dwp.errors import DwpError
from dwp.record.format.options import MergeMethod
from dwp.supervisor.forges import github_answers as answers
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

_HEADERS = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
_PAGE: Query = {"per_page": 100}
_MAX_TITLE, _MAX_DESCRIPTION = 256, 140
_VERDICTS: dict[str, Literal["approved", "changes_requested"]] = {
    "APPROVED": "approved",
    "CHANGES_REQUESTED": "changes_requested",
}
# A status's state, or a check run's conclusion. A check that waits for a person is pending.
_STATES: dict[str | None, StatusState] = {
    **dict.fromkeys(("success", "neutral", "skipped"), "success"),
    **dict.fromkeys(("failure", "error", "cancelled", "timed_out", "startup_failure"), "failure"),
}
_CLEAN = ("clean", "has_hooks")  # The second is clean, on a server that has pre-receive hooks.
_OBSTACLES = {
    "blocked": "a rule of the base branch is not met yet",
    "behind": "the branch is behind its base",
    "dirty": "the branch conflicts with its base",
    "draft": "it is a draft",
    "unstable": "a status has not passed",
}


def api_of(url: str) -> tuple[str, str]:
    """The address that a forge's two APIs share, and the path of the REST one below it."""
    parts = urlsplit(url)
    if parts.netloc == "github.com" or parts.netloc.endswith(".ghe.com"):
        return f"https://api.{parts.netloc}", ""
    return f"{url.rstrip('/')}/api", "/v3"


class GitHub:
    def __init__(self, url: str, repository: str, token: TokenSource) -> None:
        """`url` is that of the forge's front page, and `repository` is `owner/name`."""
        api, self._rest = api_of(url)
        self._http = Http(api, token, _HEADERS)
        self._owner = repository.partition("/")[0]
        self._repo = f"{self._rest}/repos/{quote(repository)}"

    async def find(self, *, branch: str, base: str) -> PullRequest | None:
        query = {"state": "all", "head": f"{self._owner}:{branch}", "base": base, **_PAGE}
        found = await self._http.get_all(f"{self._repo}/pulls", answers.Listed, query)
        if not found:
            return None
        return await self.read(max(found, key=lambda each: (each.state == "open", each.number)).number)

    async def open(self, *, branch: str, base: str, title: str, body: str, draft: bool) -> PullRequest:
        asked = {"head": branch, "base": base, "title": title[:_MAX_TITLE], "body": body, "draft": draft}
        answer = await self._http.request("POST", f"{self._repo}/pulls", asked, allow=[422])
        if answer.status != 422:
            return answer.parse(answers.Pull).described()
        if (found := await self.find(branch=branch, base=base)) and found.state == "open":
            return found
        raise answer.refusal()

    async def read(self, number: int) -> PullRequest:
        return (await self._pull(number)).described()

    async def _pull(self, number: int) -> answers.Pull:
        return await self._http.get(f"{self._repo}/pulls/{number}", answers.Pull)

    async def edit(self, number: int, *, title: str, body: str, draft: bool) -> None:
        asked = {"title": title[:_MAX_TITLE], "body": body}
        pull = (await self._http.request("PATCH", f"{self._repo}/pulls/{number}", asked)).parse(answers.Pull)
        if pull.state != "open" or pull.draft == draft:
            return
        # REST cannot change this. GraphQL answers 200 even when it refuses.
        name = "convertPullRequestToDraft" if draft else "markPullRequestReadyForReview"
        query = f"mutation($id: ID!) {{ {name}(input: {{pullRequestId: $id}}) {{ clientMutationId }} }}"
        answer = await self._http.request(
            "POST", "/graphql", {"query": query, "variables": {"id": pull.node_id}}
        )
        if errors := answer.parse(answers.Mutated).errors:
            raise DwpError(f"GitHub refused {name} for pull request {number}: {errors[0].message[:200]!r}")

    async def close(self, number: int) -> None:
        if (await self.read(number)).state == "open":
            await self._http.request("PATCH", f"{self._repo}/pulls/{number}", {"state": "closed"})

    async def comment_once(self, number: int, text: str, *, key: str) -> None:
        path, mark = f"{self._repo}/issues/{number}/comments", comment_mark(key)
        account = await self._account()
        comments = await self._http.get_all(path, answers.Comment, _PAGE)
        if not any(each.user == account and each.body.rstrip().endswith(mark) for each in comments):
            await self._http.request("POST", path, {"body": f"{text}\n\n{mark}"})

    async def _account(self) -> answers.User:
        return await self._http.get(f"{self._rest}/user", answers.User)

    async def set_status(self, commit: str, status: Status) -> None:
        asked = {
            "context": status.name,
            "state": status.state,
            "description": status.description[:_MAX_DESCRIPTION],
            "target_url": status.url or None,
        }
        await self._http.request("POST", f"{self._repo}/statuses/{quote(commit, safe='')}", asked)

    async def statuses(self, commit: str) -> list[Status]:
        path = f"{self._repo}/commits/{quote(commit, safe='')}"
        posted = [
            Status(
                each.context,
                _STATES.get(each.state, "pending"),
                each.description or "",
                each.target_url or "",
            )
            async for page in self._http.pages(f"{path}/status", answers.Statuses, _PAGE)
            for each in page.statuses
        ]
        pages = self._http.pages(f"{path}/check-runs", answers.CheckRuns, _PAGE)
        runs = sorted([each async for page in pages for each in page.check_runs], key=lambda each: each.id)
        latest = {each.name: _status_of(each) for each in runs}
        # If a status and a check run have one name, a rule needs both, so the worse one stands.
        order = ("success", "pending", "failure")
        for status in posted:
            latest[status.name] = max(
                status, latest.get(status.name, status), key=lambda s: order.index(s.state)
            )
        return list(latest.values())

    async def reviews(self, number: int) -> list[Review]:
        path = f"{self._repo}/pulls/{number}"
        given = await self._http.get_all(f"{path}/reviews", answers.Review, _PAGE)
        # A later comment leaves a verdict standing, and a dismissal does not bring back an earlier one.
        latest = {
            each.user.login: each for each in given if each.user and each.state in (*_VERDICTS, "DISMISSED")
        }
        standing = [
            (author, review)
            for author, review in sorted(latest.items(), key=lambda pair: given.index(pair[1]))
            if review.state in _VERDICTS and await self._may_write(author)
        ]
        comments = (
            await self._http.get_all(f"{path}/comments", answers.LineComment, _PAGE) if standing else []
        )
        return [
            Review(
                review.id,
                author,
                _VERDICTS[review.state],
                review.commit_id or "",
                review.body,
                tuple(
                    LineComment(each.path, each.line, each.body)
                    for each in comments
                    if (each.pull_request_review_id, each.user) == (review.id, review.user)
                ),
            )
            for author, review in standing
        ]

    async def _may_write(self, author: str) -> bool:
        """A review's `author_association` will not do, since a member may be one who can only read."""
        path = f"{self._repo}/collaborators/{quote(author, safe='')}/permission"
        answer = await self._http.request("GET", path, allow=[404])
        return answer.status == 200 and answer.parse(answers.Permission).permission in ("write", "admin")

    async def merge(self, number: int, *, head: str, method: MergeMethod) -> MergeRefused | None:
        pull = await self._pull(number)
        if pull.merged:
            return None
        if reason := await self._obstacle(pull, head, method):
            return MergeRefused(reason, is_behind=reason == _OBSTACLES["behind"])
        asked = {"sha": head, "merge_method": method}
        path = f"{self._repo}/pulls/{number}/merge"
        answer = await self._http.request("PUT", path, asked, allow=[403, 405, 409, 422])
        if answer.status < 300 or (await self._pull(number)).merged:
            return None
        return MergeRefused(answer.message)

    async def _obstacle(self, pull: answers.Pull, head: str, method: MergeMethod) -> str | None:
        """GitHub lets an administrator's token merge past the rules unasked, so they are looked at first."""
        if pull.state != "open":
            return "it is closed"
        if pull.head.sha != head:
            return "its head has moved"
        if (state := "draft" if pull.draft else pull.mergeable_state) not in _CLEAN:
            return _OBSTACLES.get(state, "GitHub has not worked out whether it can be merged")
        if method not in (await self.rules(pull.base.ref)).merge_methods:
            return f'the rules of {pull.base.ref} do not allow dwpd to merge with "{method}"'
        return None

    async def rules(self, branch: str) -> Rules:
        account, name = await self._account(), quote(branch, safe="")
        repository = await self._http.get(self._repo, answers.Repository)
        found = await self._http.get(f"{self._repo}/branches/{name}", answers.Branch)
        # Only an administrator may read this. The branch itself gives its required statuses.
        answer = await self._http.request("GET", f"{self._repo}/branches/{name}/protection", allow=[403, 404])
        protection = answer.parse(answers.Protection) if answer.status == 200 else found.protection
        rules = await self._rulesets(name)
        parameters = [protection.required_pull_request_reviews, *(each.parameters for each in rules)]
        required = [check.context for each in parameters for check in each.required_status_checks]
        allowed: dict[MergeMethod, bool] = {
            "merge": repository.allow_merge_commit and not protection.required_linear_history.enabled,
            "squash": repository.allow_squash_merge,
            "rebase": repository.allow_rebase_merge,
        }
        return Rules(
            account=account.login,
            may_push=repository.permissions.push,
            is_protected=found.protected or bool(rules),
            required_statuses=tuple(
                dict.fromkeys([*found.protection.required_status_checks.contexts, *required])
            ),
            required_approvals=max(each.required_approving_review_count for each in parameters),
            merge_methods=tuple(
                method
                for method, is_on in allowed.items()
                if is_on and all(each.allows(method) for each in rules)
            ),
        )

    async def _rulesets(self, quoted_branch: str) -> list[answers.Rule]:
        path = f"{self._repo}/rules/branches/{quoted_branch}"
        # A private repository on the free plan has none, and is refused.
        if (await self._http.request("GET", path, query=_PAGE, allow=[403, 404])).status != 200:
            return []
        return await self._http.get_all(path, answers.Rule, _PAGE)

    async def issues(self, label: str) -> list[Issue]:
        return await open_issues(self._http, f"{self._repo}/issues", label, _PAGE)

    async def aclose(self) -> None:
        await self._http.aclose()


def _status_of(run: answers.CheckRun) -> Status:
    said = ": ".join(filter(None, [run.output.title, run.output.summary]))
    return Status(run.name, _STATES.get(run.conclusion, "pending"), said, run.html_url or "")
