"""What only GitHub has: check runs, rulesets, and administrators who can merge past the rules."""

import subprocess

import pytest

from dwp.supervisor.forges.forge import Status
from dwp.supervisor.forges.github import GitHub, api_of
from dwp.supervisor.forges.token import TokenSource
from tests.support.forges.server import TOKEN_ENV

pytestmark = [pytest.mark.anyio, pytest.mark.long]


async def test_an_administrators_token_obeys_check_runs_and_rulesets(github, put_on_forge, project):
    hosted = put_on_forge(github, statuses=["ci"], approvals=1)
    repository = hosted.repository
    repository.roles["me"] = "admin"
    project.commit("direct.txt", "no\n")
    pushed = subprocess.run(["git", "push", "origin", "main"], cwd=project.repo, capture_output=True)
    assert b"Protected branch" in pushed.stderr
    forge = GitHub(github.http.url, hosted.name, TokenSource(github.address, TOKEN_ENV))
    old, head = hosted.tip("main"), hosted.push("work", {"a.txt": "a\n"})
    number = (await forge.open(branch="work", base="main", title="Add a", body="", draft=False)).number

    async def refusal(method="squash"):
        return (await forge.merge(number, head=head, method=method)).reason

    runs = repository.check_runs[head] = [
        {"id": 2, "name": "ci", "status": "in_progress"},
        {"id": 1, "name": "ci", "status": "completed", "conclusion": "success"},
        {"id": 3, "name": "lint", "conclusion": "timed_out", "output": {"title": "Slow", "summary": "9 min"}},
        {"id": 4, "name": "docs", "conclusion": "skipped"},
    ]
    hosted.post_status(head, "lint", "success")
    await forge.set_status(head, Status("dwpd", "success", "x" * 200))
    assert set(await forge.statuses(head)) == {
        Status("ci", "pending"),
        Status("lint", "failure", "Slow: 9 min"),
        Status("docs", "success"),
        Status("dwpd", "success", "x" * 140),
    }
    runs[:] = [{"id": 5, "name": "ci", "conclusion": "success"}]
    assert "rule" in await refusal()

    hosted.review(number, "changes_requested", "No")
    hosted.review(number, "approved")
    repository.pulls[number]["reviews"][-1]["state"] = "DISMISSED"
    assert await forge.reviews(number) == []
    hosted.review(number, "approved")
    await forge.edit(number, title="Add a", body="", draft=True)
    assert "draft" in await refusal()
    await forge.edit(number, title="Add a", body="", draft=False)

    hosted.add_rule("required_linear_history")
    required = {
        "required_status_checks": [{"context": "audit"}],
        "strict_required_status_checks_policy": False,
    }
    hosted.add_rule("required_status_checks", **required)
    repository.settings["allow_rebase_merge"] = False
    rules = await forge.rules("main")
    assert (rules.required_statuses, rules.merge_methods) == (("ci", "audit"), ("squash",))
    assert "do not allow" in await refusal("merge")
    hosted.add_rule("merge_queue")
    assert "do not allow" in await refusal()
    assert hosted.tip("main") == old

    repository.rulesets.clear()
    assert (await forge.rules("main")).required_approvals == 1
    assert await forge.merge(number, head=head, method="squash") is None
    assert hosted.tip("main") != old
    await forge.aclose()


def test_the_description_refuses_what_github_does_not_know(github):
    description, path = github.http.description, "/repos/{owner}/{repo}/pulls/{pull_number}/merge"
    for query, body in ({}, {"merge_method": "fast"}), ({}, {"Do": "merge"}), ({"limit": "1"}, {}):
        with pytest.raises(AssertionError):
            description.check_request("PUT", path, query, body)
    with pytest.raises(AssertionError, match="boolean"):
        description.answer("PUT", path, 200, {"merged": "yes"})


def test_each_kind_of_github_has_its_api_in_its_own_place():
    assert api_of("https://github.com") == ("https://api.github.com", "")
    assert api_of("https://acme.ghe.com") == ("https://api.acme.ghe.com", "")
    assert api_of("https://git.example.com") == ("https://git.example.com/api", "/v3")
