"""What keeps the page quick must not change what it shows."""

import os

import pytest
from playwright.sync_api import expect

from dwp.cli.dwpd.web.open_plans import current_plan
from dwp.cli.dwpd.web.visit import key_of
from dwp.supervisor.runs.reading import stored_steps
from tests.support.project import task

pytestmark = pytest.mark.long

SECRET = "only-the-daemon-knows"
SILENT_EVENT = '{"type": "acp.silent", "padding": "%01000g"}'


def test_skipping_cuts_a_log_where_reading_does_and_the_page_finds_its_last_words(project, visit):
    project.plan(task("a"))
    project.agent(
        "a",
        f"echo right > a.txt; seq -f '%01000g {SECRET}' 1500; echo last; seq -f '{SILENT_EVENT}' 2000",
    )
    project.run()
    project.serve(env=os.environ | {"SOME_TOKEN": SECRET})
    (run,) = project.starts("a")

    def steps(**arguments):
        return project.ask("steps", plan=str(project.folder), id=run, **arguments)

    ends = [0]
    for _ in range(3):
        ends.append(steps(offset=ends[-1])["offset"])
    assert steps(skip=True) == steps(offset=ends[-1]) | {"skipped_to": ends[1:]}
    with current_plan(project.folder) as plan:
        assert stored_steps(plan, plan.state.runs[run], 0, skip=True).skipped_to == ends[1:]

    page = visit("desktop")
    page.goto(f"{page.url.rstrip('/')}/plans/{key_of(project.folder)}/tasks/T-a")
    log = page.get_by_role("log")
    expect(log).to_contain_text("1500 [redacted: SOME_TOKEN]\nlast")
    assert SECRET not in log.text_content()


def test_a_plan_stays_open_until_it_is_given_a_branch(project):
    project.plan(task("a"))
    project.agent("a", "echo right > a.txt")

    def opened():
        with current_plan(project.folder) as plan:
            return plan

    assert opened() is opened() and opened().branch == "main"
    project.dwpd("run", "--branch", "other")
    assert opened().branch == "other" and list(opened().state.runs) == project.starts("a")
