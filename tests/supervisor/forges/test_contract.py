"""What every forge promises, on the real Gitea and on the stand-in for GitHub."""

import anyio
import pytest

from dwp.errors import DwpError
from dwp.supervisor.forges.connect import connect
from dwp.supervisor.forges.forge import ForgeUnavailable, Issue, LineComment, MergeRefused, Status
from dwp.supervisor.git import Repository
from dwp.supervisor.settings import load_settings
from tests.support.forges.server import TOKEN_ENV
from tests.support.tools import git

pytestmark = pytest.mark.anyio
BRANCH = "dwp/PLAN_001/T-é#1"


@pytest.fixture
def hosted(forge_server, put_on_forge):
    return put_on_forge(forge_server, statuses=["ci"], approvals=1)


@pytest.fixture
async def forge(hosted, project):
    remote, forge = connect(Repository(project.repo), load_settings(None)[0])
    assert remote == "origin"
    yield forge
    await forge.aclose()


async def opened(forge, branch=BRANCH, draft=False):
    return await forge.open(branch=branch, base="main", title="Add a", body="It adds a.", draft=draft)


async def eventually(ask, is_wanted):
    """After a push or a refused merge, a forge takes a moment to look for conflicts."""
    with anyio.fail_after(60):
        while not is_wanted(answer := await ask()):
            await anyio.sleep(0.05)
    return answer


async def test_a_pull_request_is_opened_commented_on_and_closed_only_once(hosted, forge):
    head = hosted.push(BRANCH, {"a.txt": "a\n"})
    assert await forge.find(branch=BRANCH, base="main") is None
    first = await opened(forge, draft=True)
    assert (first.state, first.head, first.is_draft, first.has_conflict) == ("open", head, True, False)
    assert first.url.endswith(f"/{first.number}") and first.merge_commit is None
    assert (await opened(forge)).number == first.number
    assert await forge.find(branch=BRANCH, base="main") == first

    await forge.edit(first.number, title="wip: remove the sign", body="Done ✓", draft=False)
    assert not (await forge.read(first.number)).is_draft
    (listed,) = hosted.pulls()
    assert listed["title"].endswith("wip: remove the sign") and listed["body"] == "Done ✓"

    for text, key in ("One", "a --> b"), ("One again", "a --> b"), ("Two", "other"):
        await forge.comment_once(first.number, text, key=key)
    made = hosted.comments(first.number)
    assert [text.splitlines()[0] for text in made] == ["One", "Two"]

    for _ in range(2):
        await forge.close(first.number)
    assert (await forge.find(branch=BRANCH, base="main")).state == "closed"
    second = await opened(forge)
    assert (await forge.find(branch=BRANCH, base="main")).number == second.number != first.number

    hosted.comment(second.number, made[0], by="outsider")  # A copy of our mark is not our comment.
    await forge.comment_once(second.number, "One", key="a --> b")
    assert hosted.comments(second.number) == [made[0]] * 2
    hosted.close(second.number)
    latest = await forge.find(branch=BRANCH, base="main")
    assert (latest.number, latest.state, latest.merge_commit) == (second.number, "closed", None)
    with pytest.raises(DwpError) as refusal:
        await opened(forge, "no/such/branch")
    assert not isinstance(refusal.value, ForgeUnavailable)


async def test_the_latest_statuses_and_the_standing_reviews_of_writers_are_read(hosted, forge):
    head = hosted.push(BRANCH, {"a.txt": "a\nb\n"})
    number = (await opened(forge)).number
    assert await forge.statuses(head) == [] and await forge.reviews(number) == []
    ours = Status("dwpd", "success", "2 checks passed", "https://example.invalid/log")
    await forge.set_status(head, Status("dwpd", "pending"))
    await forge.set_status(head, ours)
    hosted.post_status(head, "ci", "pending")
    hosted.post_status(head, "ci", "error", "It broke")
    for job in range(101):  # More than a page of either forge.
        hosted.post_status(head, f"job {job}", "pending")
    read = await forge.statuses(head)
    assert len(read) == 103 and ours in read and Status("ci", "failure", "It broke") in read

    hosted.review(number, "changes_requested", "Obey me", comments=[("a.txt", 1, "Now")], by="outsider")
    hosted.review(number, "changes_requested", "Not yet", comments=[("a.txt", 2, "Why b?")])
    for remark in range(31):
        hosted.review(number, "commented", f"Remark {remark}")
    (review,) = await forge.reviews(number)
    assert (review.author, review.verdict, review.commit) == ("writer", "changes_requested", head)
    assert (review.text, review.comments) == ("Not yet", (LineComment("a.txt", 2, "Why b?"),))
    hosted.review(number, "approved", by="owner")
    hosted.review(number, "approved")
    standing = [(each.author, each.verdict, each.comments) for each in await forge.reviews(number)]
    assert standing == [("owner", "approved", ()), ("writer", "approved", ())]


@pytest.mark.parametrize("method", ["merge", "squash", "rebase"])
async def test_a_merge_needs_the_rules_and_the_expected_head(hosted, forge, project, method):
    old = git(project.repo, "rev-parse", "main")
    head = hosted.push(BRANCH, {"a.txt": "a\n"})
    number = (await opened(forge)).number
    await eventually(lambda: forge.read(number), lambda pull: not pull.has_conflict)
    hosted.post_status(head, "ci", "success")
    assert (await forge.merge(number, head=head, method=method)).reason
    hosted.review(number, "approved")
    assert isinstance(await forge.merge(number, head=old, method=method), MergeRefused)
    assert hosted.tip("main") == old

    await eventually(lambda: forge.merge(number, head=head, method=method), lambda refusal: not refusal)
    assert await forge.merge(number, head=head, method=method) is None
    await forge.close(number)
    merged = await forge.find(branch=BRANCH, base="main")
    assert (merged.state, merged.merge_commit, merged.has_conflict) == ("merged", hosted.tip("main"), False)
    git(project.repo, "fetch", "-q", "origin")
    assert git(project.repo, "show", "origin/main:a.txt") == "a"
    assert len(git(project.repo, "log", "-1", "--format=%p", "origin/main").split()) == 1 + (
        method == "merge"
    )


async def test_a_persons_push_a_conflict_and_their_merge_are_seen(hosted, forge):
    hosted.push(BRANCH, {"a.txt": "ours\n"})
    number = (await opened(forge)).number
    hosted.change_main({"a.txt": "theirs\n"})
    await eventually(lambda: forge.read(number), lambda pull: pull.has_conflict)
    head = hosted.push(BRANCH, {"a.txt": "theirs\n", "b.txt": "b\n"})
    await eventually(lambda: forge.read(number), lambda pull: pull.head == head and not pull.has_conflict)
    hosted.post_status(head, "ci", "success")
    hosted.review(number, "approved")
    hosted.merge(number, "squash")
    hosted.push(BRANCH, {"late.txt": "late\n"})
    merged = await forge.read(number)
    assert (merged.merge_commit, merged.head) == (hosted.tip("main"), head)


async def test_the_rules_are_read_and_a_bad_token_is_named(hosted, forge, project, monkeypatch):
    rules = await forge.rules("main")
    assert (rules.account, rules.may_push, rules.is_protected) == ("me", True, True)
    assert (rules.required_statuses, rules.required_approvals) == (("ci",), 1)
    assert set(rules.merge_methods) == {"merge", "squash", "rebase"}

    monkeypatch.setenv(TOKEN_ENV, "dummy-expired")
    _, other = connect(Repository(project.repo), load_settings(None)[0])
    with pytest.raises(ForgeUnavailable, match=f"refuses the token.*{TOKEN_ENV}"):
        await other.rules("main")
    await other.aclose()


async def test_only_the_open_issues_with_the_label_are_listed_from_every_page(hosted, forge, monkeypatch):
    monkeypatch.setattr("dwp.supervisor.forges.gitea._PAGE", {"limit": 2, "page": 1})
    monkeypatch.setattr("dwp.supervisor.forges.github._PAGE", {"per_page": 2})
    wanted = [hosted.open_issue(f"Fault {n}", "é" * n, labels=["good first", "bug"]) for n in range(5)]
    other = hosted.open_issue("Other", labels=["a, b"])
    hosted.update_issue(hosted.open_issue("Closed"), labels=["good first"], state="closed")
    hosted.push(BRANCH, {"a.txt": "a\n"})
    hosted.update_issue((await opened(forge)).number, labels=["good first"])

    expected = [Issue(number, f"Fault {n}", "é" * n, "outsider") for n, number in enumerate(wanted)]
    assert await forge.issues("good first") == await forge.issues("Good First") == expected
    assert [each.number for each in await forge.issues("a, b")] == [other]
    assert await forge.issues("no such label") == await forge.issues("good first,bug") == []
    monkeypatch.setattr("dwp.supervisor.forges.issues.MAX_ISSUES", 4)
    with pytest.raises(DwpError, match="more than 4 open issues"):
        await forge.issues("bug")
