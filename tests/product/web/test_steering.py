"""Each action of the page, judged by git and the journal."""

import hashlib
import shlex
from urllib.parse import parse_qs, urljoin, urlsplit

import pytest
from playwright.sync_api import expect

from dwp.cli.dwpd.web.visit import key_of
from tests.support.task_files import entry, plan_from
from tests.support.tools import until
from tests.support.web import fits_its_width

pytestmark = pytest.mark.long
each_size = pytest.mark.parametrize("size", ["desktop", "phone"])


class Person:
    """Someone who uses the page of the project's plan."""

    def __init__(self, page, project):
        self.page, self.root = page, page.url
        self.plan = urljoin(page.url, f"plans/{key_of(project.folder)}")
        self.dialog, self.result = page.get_by_role("dialog"), page.locator("#result")

    def open(self, task=None):
        self.page.goto(f"{self.plan}/tasks/T-{task}" if task else self.plan)

    def press(self, label):
        self.page.get_by_role("button", name=f"{label}:").first.dblclick()

    def answer(self, label):
        self.dialog.get_by_role("button", name=label, exact=True).dblclick()

    def does(self, label, answer, result):
        self.press(label)
        if answer:
            self.answer(answer)
        expect(self.result).to_contain_text(result)

    def reviews(self, name):
        expect(self.page.locator("#change h2")).to_have_text(f"Do {name}")
        expect(self.page.locator(".line").first).to_be_visible()
        self.page.wait_for_load_state()  # The scripts that take keys and clicks come after the diff's.

    def post(self, action, body):
        origin = "{0.scheme}://{0.netloc}".format(urlsplit(self.plan))
        return self.page.request.post(f"{self.plan}/actions/{action}", data=body, headers={"Origin": origin})


def submit(project):
    project.serve()
    project.dwpd("submit", project.folder)


@each_size
def test_a_task_is_told_cancelled_retried_rechecked_and_undone(project, visit, size):
    mended = shlex.quote(str(project.signals / "mended"))
    plan_from(project, entry("a"), entry("b", check=f"test -e {mended}"))
    project.agent("a", '[ "$ATTEMPT" = 3 ] || { tell "at$ATTEMPT"; await never; }; echo right > a.txt')
    submit(project)
    project.wait_for("at1")
    person = Person(visit(size), project)

    person.open("a")
    person.press("Say")
    message = person.dialog.get_by_label("Message")
    message.fill("   ")
    person.answer("Send")
    expect(person.dialog.get_by_role("alert")).to_contain_text("the message is empty")
    expect(message).to_have_value("   ")
    message.fill("Use <b>tabs</b>.")
    person.answer("Go back")
    person.does("Say", "Send", "is interrupted")
    project.wait_for("at2")
    assert "Use <b>tabs</b>." in project.brief("a", 2) and len(project.marks("said")) == 1

    person.press("Cancel")
    expect(person.dialog).to_contain_text(project.starts("a")[1])
    person.answer("Cancel the run")
    expect(person.result).to_contain_text("is cancelled")
    assert project.events("delegation", delegation_id=project.starts("a")[1], state="cancelled")

    person.does("Retry", "Retry", "ready again")
    until(lambda: project.landed() == ["a"])
    person.does("Undo", "Undo", "is undone")
    assert "a.txt" not in project.git("ls-tree", "main")

    project.reaches("needs_parent")
    starts = project.starts("b")
    project.tell("mended")
    person.open("b")
    person.does("Recheck", None, "checked again")
    until(lambda: "b" in project.landed())
    assert project.starts("b") == starts
    project.reaches("needs_parent")


@each_size
def test_a_plan_is_paused_added_to_resumed_and_given_more(project, visit, size):
    plan_from(project, "budget.launches = 1", entry("a"))
    project.agent("a", "tell started; await go; echo right > a.txt")
    project.agent("write-b", "tell launched; await never")
    submit(project)
    project.wait_for("started")
    person = Person(visit(size), project)
    person.open()

    person.does("Pause", None, "is paused")
    assert project.status()["plans"][0]["state"] == "paused"
    expect(person.page.get_by_role("button", name="Cancel all").first).to_be_visible()

    person.press("Add a task")
    person.dialog.get_by_label("What to do").fill("Write b")
    person.answer("Continue")
    expect(person.dialog.get_by_role("alert")).to_contain_text("has no check")
    person.dialog.get_by_label("Checks").fill("grep right b.txt")
    project.tell("go")
    until(lambda: project.landed() == ["a"])
    person.answer("Continue")
    expect(person.dialog.locator("pre")).to_contain_text("grep right b.txt")
    assert not project.events("amendment")
    person.answer("Add the task")
    expect(person.result).to_contain_text("Added T-write-b")
    assert len(project.events("amendment")) == 1 and "Write b" in (project.signals / "tasks.toml").read_text()

    expect(person.page.locator("#task-T-write-b")).to_be_visible()
    person.does("Resume", "Resume", "is resumed")
    assert project.reaches("needs_parent")["waits_for"] == "limit"

    person.press("Raise a budget")
    person.dialog.get_by_label("New amount").fill("7")
    person.answer("Continue")
    expect(person.dialog).to_contain_text("from 1 to 7")
    person.answer("Raise")
    project.wait_for("launched")
    assert [each["limit"] for each in project.status()["plans"][0]["limits"]] == [7]

    person.does("Cancel all", "Cancel all runs", "is cancelled")
    assert project.marks("cancelled: by an operator")
    assert project.landed() == ["a"]


@each_size
def test_changes_are_commented_on_sent_back_and_approved(project, visit, addresses, size):
    plan_from(project, 'review = "person"', entry("a"), entry("b"))
    project.agent("a", r'printf "right\n<i>try $ATTEMPT</i>\n" > a.txt')
    submit(project)
    project.reaches("needs_parent")
    person = Person(page := visit(size), project)
    page.goto(urljoin(person.root, "review"))
    person.reviews("a")
    assert fits_its_width(page)

    page.locator(".line").nth(1).click()
    page.keyboard.type("a joke, say jk?")
    page.keyboard.press("Escape")
    for key in "ArrowUp", "c", "O", "k", "Escape", "j":
        page.keyboard.press(key)
    person.reviews("b")
    page.get_by_role("button", name="Previous change").click()
    expect(page.get_by_label("Comment on a.txt, line 2")).to_have_value("a joke, say jk?")

    person.does("Send back", "Send back", "goes back to its agent")
    person.reviews("b")
    page.keyboard.press("a")
    expect(person.dialog).to_contain_text("Approve T-b?")
    expect(person.dialog.locator("form")).to_be_focused()  # So a stray space agrees to nothing.
    page.keyboard.press("Enter")
    expect(person.result).to_contain_text("T-b is approved")
    person.reviews("a")
    expect(page.locator(".diff")).to_contain_text("<i>try 2</i>")
    expect(page.locator(".review-comment")).to_have_count(0)
    expect(page.locator(".review-facts")).to_contain_text("a joke, say jk?")
    assert len(project.marks("said")) == 1
    for comment in "a.txt, line 1:\n> right\nOk", "a.txt, line 2:\n> <i>try 1</i>\na joke, say jk?":
        assert comment in project.brief("a", 2)

    # The change is replaced while it is being read.
    page.locator(".line").first.click()
    page.keyboard.type("Keep this.")
    person.press("Approve")
    expect(person.dialog).to_be_visible()
    project.dwpd("say", "a", "Once more.")
    expect(page.locator("#outdated")).to_contain_text("Another change")
    person.answer("Approve")
    expect(person.dialog.get_by_role("alert")).to_contain_text("nothing was done")
    person.answer("Go back")
    person.does("Send back", None, "nothing was done")
    expect(page.locator(".diff")).to_contain_text("try 2")
    assert not project.events("gate_run", trust="asserted", task="T-a")

    page.get_by_role("link", name="Read the new one").click()
    expect(page.locator(".diff")).to_contain_text("try 3")
    expect(page.get_by_label("in an earlier change")).to_have_value("Keep this.")
    person.press("Approve")
    expect(person.dialog).to_contain_text("comments are discarded")
    person.answer("Approve")
    expect(page.get_by_text("Nothing waits")).to_be_visible()
    project.reaches("completed")
    assert project.landed() == ["b", "a"] and "try 3" in project.git("show", "main:a.txt")

    (token,) = parse_qs(urlsplit(addresses["owner"]).query)["token"]
    (signed,) = project.events("gate_run", trust="asserted", task="T-a")
    assert hashlib.sha256(token.encode()).hexdigest()[:16] in signed["note"]
    assert token not in (project.folder / "journal.ndjson").read_text()
    project.dwpd("stop")
    project.close()
    project.assert_sound()


def test_with_no_daemon_only_the_owner_decides_and_the_work_lands(project, visit):
    project.commit("old.txt", "This file is moved.\n")
    a = entry("a", review="person", files=["a.txt", "old.txt", "new.txt"])
    plan_from(project, "budget.launches = 1", a, entry("b", after=["a"], review="person"))
    project.agent("a", "git mv old.txt new.txt; echo right > a.txt")
    project.run(expect=3)
    journal = project.events()
    reader, owner = Person(visit(who="read_only"), project), Person(visit(), project)

    for address in reader.root, reader.plan, f"{reader.plan}/tasks/T-a", f"{reader.plan}/review/T-a":
        assert reader.page.goto(address).ok
        assert not reader.page.locator("[data-action]").count()
    reader.reviews("a")
    expect(reader.page.locator(".diff")).to_contain_text("renamed from old.txt")
    owner.open()
    expect(owner.page.get_by_role("button", name="Add a task")).to_be_visible()
    expect(owner.page.get_by_role("button", name="Pause")).to_have_count(0)
    change = reader.page.locator("#change").get_attribute("data-change")
    assert reader.post("approve", {"task": "T-a", "change": change}).status == 403
    for action, body, status in [
        ("approve", {"task": "T-a"}, 409),
        ("cancel", {"task": "T-b"}, 409),
        ("say", {"task": "T-unknown", "text": "Hello"}, 409),
        ("say", {"task": "T-a", "text": "x" * 300_000}, 413),
        ("say", {"task": ["T-a"]}, 400),
        ("say", "{", 400),
        ("dance", {}, 404),
    ]:
        assert owner.post(action, body).status == status
    assert project.events() == journal

    owner.page.route("**/diff?*", lambda request: request.abort(), times=1)
    owner.page.goto(f"{owner.plan}/review/T-a")
    expect(owner.page.locator(".diff")).to_contain_text("does not answer")
    expect(owner.page.get_by_role("button", name="Approve:")).to_be_disabled()
    owner.page.get_by_role("button", name="Reload").click()
    owner.does("Approve", "Approve", "To go on with the plan: dwpd run")
    until(lambda: project.landed() == ["a"])
    assert "while `dwpd web` runs" in owner.post("raise", {"limit": "launches"}).text()
    owner.reviews("b")
    expect(owner.result).to_contain_text("T-a is approved")
    owner.does("Approve", "Approve", "T-b is approved")
    until(lambda: project.landed() == ["a", "b"])
    until(lambda: project.status()["daemon"] is None)


def test_work_that_changed_nothing_is_counted_and_linked_for_a_reader_too(project, visit):
    plan_from(project, entry("a", check="true"))
    project.agent("a", "echo It is done already.")
    project.run(expect=3)
    page = visit("phone", "read_only")
    expect(page.get_by_role("navigation")).to_contain_text("Review 1")
    page.get_by_role("link", name="Review: T-a").click()
    expect(page.locator("#change")).to_contain_text("Nothing is changed")


def test_work_that_could_not_land_is_run_again_from_the_overview(project, visit):
    project.commit("a.txt", "old\n")
    plan_from(project, entry("a"))
    project.agent("a", f"echo mine > {shlex.quote(str(project.repo / 'a.txt'))}; echo right > a.txt")
    project.run(expect=3)
    person = Person(visit(), project)
    expect(person.page.get_by_role("navigation")).to_contain_text("Overview 1")
    project.git("checkout", "a.txt")
    person.does("Run", "Run", "goes on")
    until(lambda: project.landed() == ["a"])
    until(lambda: project.status()["daemon"] is None)
    assert len(project.starts("a")) == 1


def test_a_change_opens_although_its_news_came_before_the_pages_script(project, visit):
    plan_from(project, 'review = "person"', entry("a"))
    page, held = visit(), []
    page.route("**/review.js", lambda route: held.append(route), times=1)
    page.goto(f"{page.url}review", wait_until="commit")
    expect(page.get_by_text("Nothing waits")).to_be_visible()
    project.run(expect=3)
    expect(page.locator("#waiting a")).to_have_count(1)
    expect(page.locator("#daemon")).to_contain_text("No daemon")  # This is the last news.

    held[0].continue_()

    expect(page.locator("#change h2")).to_have_text("Do a")
