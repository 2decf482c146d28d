"""A rule that wants a branch up to date does not keep dwpd from merging."""

import pytest

from tests.support.task_files import entry, plan_from
from tests.support.tools import until

pytestmark = pytest.mark.long


@pytest.mark.parametrize("land", ["pull-requests", "pull-request"])
def test_the_base_is_merged_in_and_an_agent_runs_only_if_that_fails(project, gitea, put_on_forge, land):
    hosted = put_on_forge(gitea, statuses=["dwpd"])
    rule = "/branch_protections/main"
    hosted.call("owner", "PATCH", rule, {"block_on_outdated_branch": True, "required_approvals": 1})
    project.agent("b", "{ echo right; cat rule.txt; } > b.txt; true")
    check = "grep right b.txt && { ! test -e rule.txt || grep new b.txt; }"
    plan_from(project, f'land = "{land}"', 'merge = "squash"', entry("a"), entry("b", check=check))
    running = project.spawn("run", project.folder)
    until(lambda: running.output.read_text().count("cannot be merged yet") >= (2 if land[-1] == "s" else 1))
    hosted.change_main({"rule.txt": "new\n"})
    until(lambda: hosted.call("owner", "GET", "/pulls/1").json()["mergeable"])
    hosted.call("owner", "PATCH", rule, {"required_approvals": 0})

    assert running.wait(60) == 0, running.output.read_text()
    assert {each["state"] for each in hosted.pulls()} == {"merged"}
    assert [len(project.starts(name)) for name in "ab"] == [1, 2]
    project.git("fetch", "-q", "origin", "main")
    assert [project.git("show", f"FETCH_HEAD:{name}.txt") for name in "ab"] == ["right", "right\nnew"]
    project.assert_sound()
