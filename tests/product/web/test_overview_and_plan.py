"""The overview and a plan's view."""

import re
import signal
from itertools import combinations

import pytest
from playwright.sync_api import expect

from dwp.cli.dwpd.report.graph import HEIGHT, NARROW, WIDE, WIDTH, graph
from dwp.cli.dwpd.report.rendering import templates_of
from dwp.record.files.folder import PlanFolder
from dwp.record.ledger import Ledger
from dwp.supervisor.views.report import outline
from tests.support.project import task
from tests.support.task_files import entry, plan_from
from tests.support.tools import git, make_repo, until
from tests.support.web import fits_its_width

HOSTILE = "</title><script>document.title='owned'</script><img src=x onerror=alert(1)>" + "w" * 90
CHILDREN = """# Search

## Child DWP Plans

| # | Repository | Child Plan | Status | Depends On |
|---|-----------|-----------|--------|-----------|
| 1 | api | PLAN_search_api | [ ] Created / [ ] Executed | — |
"""
SHAPES = {
    "wide": lambda n: [0] if n else [],
    "deep": lambda n: range(max(n - 2, 0), n),
    "mixed": lambda n: {n // 3, n * 7 % n} if n else [],
}


def assert_fits_and_stays_text(page):
    assert fits_its_width(page)
    assert page.locator("main :is(img, script)").count() == 0
    expect(page.locator("main")).to_contain_text(HOSTILE)


@pytest.mark.long
def test_both_views_follow_a_plan_and_keep_the_readers_place(project, visit):
    later = (task(f"n{number}", after=["own"]) for number in range(30))
    project.plan(task("slow") | {"title": HOSTILE}, task("own", parallel_safe=False, after=["slow"]), *later)
    (project.signals / "hostile").write_text(HOSTILE + "\n")
    project.agent("slow", 'cat "$SIGNALS/hostile"; await go; echo right > slow.txt')
    overviews = [visit("desktop"), visit("phone", "read_only")]
    expect(overviews[1].get_by_text("Read-only")).to_be_visible()
    expect(overviews[0].get_by_role("link", name="Overview")).to_have_attribute("aria-current", "page")
    expect(overviews[0].locator("#daemon")).to_contain_text("shows the records")

    project.serve()
    project.dwpd("submit")
    for page in overviews:
        expect(page.locator("#daemon")).to_be_empty()
        expect(page.get_by_role("region", name="Agents")).to_contain_text(HOSTILE)
        assert_fits_and_stays_text(page)
    plans = [visit("desktop"), visit("phone")]
    for page in plans:
        page.get_by_role("region", name="Plans").get_by_role("link", name=project.folder.name).click()
        expect(page.locator(".graph:visible a")).to_have_count(32)
        expect(page.locator(".bar.launched")).to_have_count(1)
        page.wait_for_load_state()  # Until every style has come, widths and places may change.
        assert_fits_and_stays_text(page)
        page.locator("#task-T-n20 > a").focus()
    places = [page.locator("#task-T-n20").bounding_box()["y"] for page in plans]

    project.tell("go")
    for page in overviews + plans:
        expect(page.get_by_role("region", name="Needs a person")).to_contain_text("T-own")
        expect(page.locator(".progress")).to_contain_text("1 of 32 tasks")
        expect(page).to_have_title(re.compile(r"^\(1\) "))
    for page, place in zip(plans, places, strict=True):
        expect(page.locator(".bar.landed")).to_have_count(1)
        expect(page.locator("#task-T-n20 > a")).to_be_focused()
        assert page.locator("#task-T-n20").bounding_box()["y"] == pytest.approx(place, abs=2)
    plans[0].locator('.wide [data-task="T-n3"]').hover()
    expect(plans[0].locator(".wide a.traced .state")).to_have_text(["needs you", "waiting"])
    assert project.landed() == ["slow"]


@pytest.mark.long
def test_a_hub_links_its_children(project, visit):
    own, project.repo = project.repo, make_repo(project.repo / "repositories" / "api")
    project.plan(task("inner"), name="PLAN_search_api")
    project.run()
    project.repo = own
    (project.plan(task("execute-child-dwp-api")) / "README.md").write_text(CHILDREN)
    for size in "desktop", "phone":
        page = visit(size)
        page.get_by_role("region", name="Plans").get_by_role("link", name=project.folder.name).click()
        page.get_by_role("region", name="Child plans").get_by_role("link").click()
        expect(page.get_by_role("region", name="Tasks")).to_contain_text("T-inner")


@pytest.mark.long
def test_a_task_links_its_pull_request(project, visit, github, put_on_forge):
    put_on_forge(github, statuses=["dwpd", "ci"])
    plan_from(project, 'land = "pull-requests"', entry("a"))
    project.serve()
    project.dwpd("submit")
    address = until(lambda: project.tasks()["a"]["pull_request"])
    for size in "desktop", "phone":
        page = visit(size)
        page.get_by_role("region", name="Plans").get_by_role("link", name=project.folder.name).click()
        link = page.locator("#task-T-a").get_by_role("link", name="Pull request")
        expect(link).to_have_attribute("href", address)
        expect(link).to_have_attribute("rel", "noreferrer")


def test_a_graph_is_drawn_from_a_status_that_is_older_than_an_amendment(project):
    project.plan(task("last"))
    before = project.status()
    project.amend(task("new"), task("last", after=["new"]))
    drawn = graph(outline(Ledger(PlanFolder(project.folder)).state, before))
    assert [each["id"] for each, _ in drawn.nodes] == ["T-last"]


@pytest.mark.parametrize("address", ["javascript:alert(1)", "//example.org", None])
def test_only_a_web_address_becomes_a_link(address):
    parts = templates_of("dwp.cli.dwpd.web").get_template("parts.html").module
    assert not parts.pull_request({"pull_request": address}).strip()


@pytest.mark.long
def test_the_demo_waits_for_a_review_on_the_page_and_leaves_nothing_running(project, chromium, tmp_path):
    project.plan(task("of-the-user"))
    demo = project.spawn("demo", "--web", tmp_path / "demo")
    address = until(lambda: re.search(r"http://\S+", demo.output.read_text()))[0]
    with chromium.new_page() as page:
        page.goto(address)
        expect(page.get_by_role("region", name="Agents")).to_contain_text("Writing")
        expect(page.get_by_role("navigation")).to_contain_text(re.compile("Review [12]"))
        expect(page.locator(".progress")).to_contain_text(re.compile("[123] of 6 tasks"))
        expect(page.locator("main")).not_to_contain_text(project.folder.name)
    demo.send_signal(signal.SIGTERM)
    assert demo.wait() == 0
    assert "words.py" in git(tmp_path / "demo" / "blog", "ls-files").split()
    until(lambda: not project.processes())


@pytest.mark.parametrize("columns", [WIDE, NARROW])
@pytest.mark.parametrize("shape", SHAPES)
def test_two_hundred_tasks_fit_the_width_and_none_covers_another(shape, columns):
    tasks = [{"id": str(n), "after": list(map(str, SHAPES[shape](n)))} for n in range(200)]
    drawn = graph({"tasks": tasks, "critical_path": []}, columns)
    places = {each["id"]: place for each, place in drawn.nodes}
    assert all(0 <= each.column < columns for each in places.values())
    assert all(abs(a.x - b.x) > WIDTH or abs(a.y - b.y) > HEIGHT for a, b in combinations(places.values(), 2))
    for edge in drawn.edges:
        source, target = places[edge.source], places[edge.target]
        assert source.y < target.y or (source.y == target.y and abs(source.column - target.column) == 1)
