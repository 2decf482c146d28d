"""A task's page: its attempts, conversation, checks and diff."""

import os
import shlex
from urllib.parse import urljoin

import pytest
from playwright.sync_api import expect

from dwp.cli.dwpd.web.visit import key_of
from tests.support.agents.recordings import Recording
from tests.support.project import task
from tests.support.web import fits_its_width

pytestmark = pytest.mark.long

SECRET = "only-the-daemon-knows"
HOSTILE = "<img src=x onerror=alert(1)>"
ODD_FILES = rf"""
printf 'def f():\n    return "{HOSTILE}"  # \342\200\256evil\n' > '{HOSTILE}.py'
printf 'one\r\n\377two' > "$(printf 'caf\303\251 "q"\t\377.txt')"
printf '\0\1' > picture.bin; : > empty; ln -s README.md link
git mv old.txt 'new b.txt'; git rm -q gone.txt; chmod +x tool.sh
printf 'first\n++ b/forged\ndiff --git a/x b/x\n' > edited.txt
printf '%05000dend\n' 0 > long.js
"""


def open_task(page, project, name):
    page.goto(f"{page.url.split('/plans/')[0].rstrip('/')}/plans/{key_of(project.folder)}/tasks/T-{name}")
    return page


@pytest.mark.parametrize("size", ["desktop", "phone"])
def test_a_task_is_followed_from_a_rejected_attempt_to_its_landing(project, visit, size):
    project.plan(task("a", check=f"echo '{HOSTILE}' checked; grep right a.txt"))
    (project.folder / "T-a.md").write_text(f"Write {HOSTILE} well.")
    (project.signals / "codex").write_text(Recording.load("codex-success").stdout)
    project.agent(
        "a",
        f"""if [ $ATTEMPT = 1 ]; then echo wrong > a.txt; echo first try; exit; fi
        echo right > a.txt; seq 100; echo {shlex.quote(HOSTILE)} {SECRET}; tell begun
        await more; echo more words; await finish; cat "$SIGNALS/codex" """,
    )
    project.serve(env=os.environ | {"SOME_TOKEN": SECRET})
    project.dwpd("submit")
    project.wait_for("begun")
    page = open_task(visit(size), project, "a")
    log = page.get_by_role("log")
    expect(log).to_contain_text(f"{HOSTILE} [redacted: SOME_TOKEN]")
    expect(page.locator("#instructions")).to_contain_text(f"Write {HOSTILE} well.")
    expect(page.locator(".line.added .code")).to_have_text("right")
    assert log.evaluate("log => log.scrollTop") > 0

    log.evaluate("log => log.scrollTop = 5")
    project.tell("more")
    expect(log).to_contain_text("more words")
    assert log.evaluate("log => log.scrollTop") == 5

    log.evaluate("log => log.scrollTop = log.scrollHeight")
    project.tell("finish")
    expect(log.locator(".is-message")).to_have_text("Done: added hello.txt")
    expect(log.locator(".is-command")).to_contain_text("hello.txt")
    assert log.evaluate("log => log.scrollHeight - log.scrollTop - log.clientHeight") < 2
    expect(page.locator("#state")).to_contain_text("completed")
    expect(page.locator("#checks")).to_contain_text("passed")
    assert project.landed() == ["a"] and fits_its_width(page)

    page.get_by_role("link", name=project.starts("a")[0]).click()
    expect(log).to_have_text("first try")
    expect(page.locator("#gate-1 pre")).to_contain_text(f"{HOSTILE} checked")
    expect(page.locator("#account")).to_contain_text("It was rejected")
    expect(page.locator(".line.added .code")).to_have_text("wrong")
    assert not page.locator("main img").count()


def test_the_records_show_every_kind_of_change_and_all_of_a_large_one_without_a_daemon(project, visit):
    files = {"old.txt": "moved\n", "gone.txt": "gone\n", "tool.sh": "true\n", "edited.txt": "first\n-- a\n"}
    for name, text in files.items():
        project.commit(name, text)
    project.git("config", "diff.noprefix", "true")
    project.plan(task("a", surface="**"))
    project.agent(
        "a",
        f"""{ODD_FILES}
        echo right > a.txt; seq 1500 > many.txt; echo last > z.txt
        seq -f '%01000g' 1200; printf 'no line feed'""",
    )
    project.run()
    journal = project.events()
    page = open_task(visit("phone", "read_only"), project, "a")

    log = page.get_by_role("log")
    expect(log).to_contain_text("no line feed")
    assert len(log.text_content()) < 200_000
    while (earlier := log.get_by_role("button")).count():
        earlier.click()
        expect(log.locator("button:disabled")).to_have_count(0)
    assert log.text_content().split() == [*(f"{n:01000}" for n in range(1, 1201)), "no", "line", "feed"]
    within_a_line = urljoin(page.url, log.get_attribute("data-source") + "?after=0:[7]")
    assert page.request.get(within_a_line).status == 409

    def file(name):
        return page.locator(".diff-file").filter(has=page.get_by_text(name, exact=True))

    page.get_by_text("13 files changed").click()
    page.get_by_role("link", name="z.txt").click()
    expect(file("z.txt").locator("summary")).to_be_focused()
    page.get_by_role("button", name="Load all").click()
    expect(page.locator(".pending")).to_have_count(0)
    lines, numbers = page.locator('[data-path="many.txt"]'), [str(n + 1) for n in range(1500)]
    assert lines.evaluate_all("all => all.map(each => each.dataset.number)") == numbers
    assert lines.locator(".code").all_text_contents() == numbers
    notes = {
        "new b.txt": "renamed from old.txt",
        "gone.txt": "deleted file",
        "tool.sh": "mode 100644 → 100755",
        "picture.bin": "new file · binary, not shown",
        "link": "new symbolic link",
        "empty": "new file",
    }
    assert {name: file(name).locator("small").text_content() for name in notes} == notes
    odd = file('café "q"\t\\udcff.txt')
    assert odd.locator(".code").all_text_contents() == ["one", r"\udcfftwo"]
    expect(odd.locator(".cr")).to_have_text("one")
    expect(odd).to_contain_text("No newline at end of file")
    expect(file("edited.txt").locator("[data-side=old] .code")).to_have_text("-- a")
    expect(file("edited.txt").locator("ins.code")).to_have_text(["++ b/forged", "diff --git a/x b/x"])
    assert "".join(file("long.js").locator(".code").all_text_contents()) == "0" * 5000 + "end"
    expect(file(f"{HOSTILE}.py").locator(".string")).to_have_text(f'"{HOSTILE}"')
    expect(file(f"{HOSTILE}.py").locator(".comment")).to_have_text(r"# \u202eevil")
    assert not page.locator("main img").count() and fits_its_width(page)

    assert project.events() == journal and project.status()["daemon"] is None
    project.serve()
