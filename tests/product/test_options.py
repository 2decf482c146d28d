"""What a task file says beyond the standard is approved with the contract."""

import pytest

from tests.support.task_files import amend_from, create, entry, plan_from
from tests.support.tools import run


def test_options_change_only_by_amendment(project):
    plan_from(project, 'protect = "tests"', entry("a"))
    (options,) = project.folder.glob("dwpd-options.*.json")
    approved = options.read_text()

    options.write_text(approved.replace("tests", "other"))
    assert "has changed since it was approved" in project.run(expect=1).stderr
    options.unlink()
    assert f"{options.name} is missing" in project.run(expect=1).stderr
    assert not project.starts("a")

    options.write_text(approved)
    amend_from(project, 'protect = "other"', entry("a"))
    options.unlink()
    project.run()
    assert project.landed() == ["a"]
    run("dwp", "ledger", "--plan", project.folder, "export", "--dest", project.signals / "copy", expect=0)
    run("dwp", "verify", project.signals / "copy", expect=0)


@pytest.mark.parametrize(
    ("title", "is_the_review"),
    [("Fix the final review page", False), ("Final review screen", False), ("Final review: security", True)],
)
def test_a_title_that_only_mentions_a_final_review_is_an_ordinary_task(project, title, is_the_review):
    made = create(project, entry("a", title=title), "--yes")
    project.run(expect=3)

    assert [each["id"] for each in made["tasks"]] == ["T-a"] + ["T-final-review"] * (not is_the_review)
    assert project.landed() == ([] if is_the_review else ["a"])
