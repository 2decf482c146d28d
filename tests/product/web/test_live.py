"""Open pages stay current, and keep what their reader is doing."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from dwp.cli.dwpd.web import reading
from tests.support.project import task
from tests.support.web import signed_in, version_of

pytestmark = pytest.mark.long

MERGES = """async () => {
  const { merge } = await import(new URL("static/merge.js", location.href));
  const row = (id, more) => `<div id="${id}"><details><summary>${id}</summary></details>
    <textarea>first</textarea><p>Some words${more}</p></div> `;
  const parse = (html) => new DOMParser().parseFromString(html, "text/html").body.firstChild;
  const drawn = (ids, more) => parse(`<div> ${[...ids].map((id) => row(id, more)).join("")}</div>`);
  const shown = document.body.appendChild(drawn("abcd", ""));
  const [selected, typed] = [shown.querySelector("#b p").firstChild, shown.querySelector("#c textarea")];
  const scrolled = shown.querySelector("#d textarea");
  scrolled.value = "line\\n".repeat(99);
  scrolled.scrollTop = 50;
  typed.value = "typed";
  shown.querySelector("#c details").open = true;
  const after = (ids) => {
    merge(shown, drawn(ids, ` and ${ids}`));
    return [...shown.children].map((each) => each.id).join("") === ids && shown.textContent.includes(ids);
  };
  getSelection().setBaseAndExtent(selected, 0, selected, 4);
  const seen = { orders: ["bcd", "xbcyd"].map(after), scroll: scrolled.scrollTop };
  seen.orders.push(after("dcxb"), after("bxcd"));
  seen.selection = getSelection().toString();
  typed.focus();
  seen.orders.push(after("cdb"), after("bdc"));
  const open = shown.querySelector("#c details").open;
  const buttons = parse('<div><button name="resume"></button><button name="add"></button></div>');
  const first = buttons.firstChild;
  merge(buttons, parse('<div><button name="add"></button></div>'));
  return { ...seen, open, button: first.name, typed: document.activeElement.value };
}"""


def test_a_merge_keeps_scrolling_selection_focus_and_typed_text(visit):
    kept = {"orders": [True] * 6, "scroll": 50, "selection": "Some", "open": True, "typed": "typed"}
    assert visit().evaluate(MERGES) == kept | {"button": "resume"}


def test_a_page_follows_a_run_a_daemon_and_the_records_and_recovers(project, visit):
    page = visit()
    main, daemon, connection = page.locator("main"), page.locator("#daemon"), page.locator("#connection")
    page.evaluate("window.isFirstLoad = true")
    project.plan(task("slow"))
    project.agent("slow", "await go; echo right > slow.txt")
    expect(main).to_contain_text("PLAN_001_the_work")

    run = project.spawn("run", project.folder)
    expect(daemon).to_be_empty()
    expect(main).to_contain_text("T-slow")
    project.tell("go")
    assert run.wait() == 0
    expect(daemon).to_contain_text("No daemon")

    database = project.state / "dwpd.sqlite"
    saved = shutil.copy(database, project.signals)
    database.write_text("This is no database." * 10)
    expect(connection).to_contain_text("cannot use")
    shutil.copy(saved, database)
    expect(connection).to_be_empty()

    page.route("**/*", lambda request: request.fulfill(status=500))
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    expect(connection).to_contain_text("could not be drawn")
    page.unroute("**/*")

    resident = project.serve()
    expect(daemon).to_be_empty()
    project.plan(task("other"), name="PLAN_002_not_submitted")
    expect(main).to_contain_text("PLAN_002_not_submitted")
    resident.kill()
    expect(daemon).to_contain_text("No daemon")
    assert page.evaluate("window.isFirstLoad")


def test_tabs_share_a_browser_with_the_read_only_view_and_tell_other_ports_nothing(project, addresses, visit):
    page = visit()
    tabs = [page.context.new_page() for _ in range(6)]
    for tab in tabs:
        tab.goto(addresses["read_only"])
    expect(tabs[0].get_by_text("Read-only")).to_be_visible()
    page.reload()
    expect(page.get_by_text("Read-only")).to_have_count(0)
    project.plan(task("a"))
    for tab in page, *tabs:
        expect(tab.locator("main")).to_contain_text(project.folder.name)

    heard = []

    class OtherServer(BaseHTTPRequestHandler):
        def do_GET(self):
            heard.append(self.headers)
            self.send_error(404)

    with ThreadingHTTPServer(("127.0.0.1", 0), OtherServer) as other:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        with page.expect_navigation():
            page.evaluate("(url) => { location.href = url; }", f"http://127.0.0.1:{other.server_port}/")
        other.shutdown()
    assert (heard[0]["Cookie"], heard[0]["Referer"]) == (None, None)


def test_only_four_requests_are_held_and_a_change_answers_them(project, addresses):
    owner = signed_in(addresses["owner"])
    since = {"since": version_of(owner.get(""))}
    with ThreadPoolExecutor(6) as pool:
        answers = as_completed(pool.submit(owner.get, "", params=since) for _ in range(6))
        assert [next(answers).result().status_code for _ in range(2)] == [204, 204]
        project.plan(task("a"))
        assert [project.folder.name in each.result().text for each in answers] == [True] * 4


def test_records_are_read_again_only_once_they_change(project, monkeypatch):
    project.plan(task("a"))
    monkeypatch.chdir(project.repo)
    reader = reading.StatusReader()
    (first,) = reader.read()["plans"]
    assert not reader.wait_for_news()
    project.plan(task("b"), name="PLAN_002_more")
    assert reader.wait_for_news()
    assert len(reader.read()["plans"]) == 2
    project.amend(task("b"), task("c"))
    assert reader.wait_for_news()
    old, new = sorted(reader.read()["plans"], key=lambda plan: plan["plan"])
    assert old["as_of"] == first["as_of"]
    assert [each["id"] for each in new["tasks"]] == ["T-b", "T-c"]
