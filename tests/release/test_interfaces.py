"""All that a script could rely on in the release is still there. The current code may add to it."""

import json
import re
import shutil
from contextlib import closing
from pathlib import Path

import pytest

from tests.release.plans import create
from tests.release.tour import Tour
from tests.release.versions import CURRENT, converse
from tests.support.project import Project
from tests.support.tools import run

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def offered(release):
    return json.loads(release.python(Path(__file__).with_name("describe_release.py")))


def words_in(usage):
    """The flags, choices and verbs that a command's help lists. One that is only mentioned does not count."""
    flags = re.findall(r"^  (-\S+(?:(?:, | / )-\S+)*)", usage, re.MULTILINE)
    choices = re.findall(r"<([\w-]+(?:\|[\w-]+)+)>", usage)
    verbs = re.findall(r"(?:verb <str> +|For delegate: )(\w+(?:,\s+\w+)+\s+or\s+\w+)", usage)
    return set(re.findall(r"[\w-]+", " ".join([*flags, *choices, *verbs]))) - {"or"}


def test_every_command_has_every_flag_and_verb_that_it_had(offered):
    def listed(usages):
        return {f"{command} {word}" for command, usage in usages.items() for word in words_in(usage)}

    released = listed(offered["usages"])
    assert {"dwpd run --dry-run", "dwpd init --no-parent", "dwp ledger signoff", "dwp plans list"} <= released

    usages = {command: run(*command.split(), "--help", expect=0).stdout for command in offered["usages"]}
    assert sorted(released - listed(usages)) == []


def test_every_setting_is_still_known(offered, project):
    plan = create(CURRENT, project, "Settings", {"a": {}})
    project.configure(**offered["settings"], never_a_setting=1)

    warnings = project.dwpd("run", plan, "--dry-run").stderr

    assert re.findall(r"\bdwpd\.[\w.-]+(?= is )", warnings) == ["dwpd.never_a_setting"]


def test_the_socket_reads_every_field_of_every_request(offered, project):
    """The daemon ignores a field that it does not know, so only its complaint shows that it reads one."""
    valid = {"plan": project.repo, "repo": project.repo, "id": "a", "task": "T-a", "part": "repository"}
    CURRENT.serve(project)
    for op, fields in offered["requests"].items():
        needed = {name: valid[name] for name, is_required in fields.items() if is_required}
        for name in fields:
            _, reply = converse(project, op, **needed | {name: [[]]})
            assert f"{op}.{name}" in reply["error"]["message"]


@pytest.mark.timeout(400)
def test_every_exit_status_json_key_metric_and_alert_is_still_given(
    release, offered, home, tmp_path_factory, monkeypatch
):
    def facts_of(version):
        own_home = tmp_path_factory.mktemp("home")
        shutil.copy(home / ".gitconfig", own_home)
        monkeypatch.setenv("HOME", str(own_home))
        with closing(Project(tmp_path_factory.mktemp("tour"), own_home)) as project:
            return Tour(version, project, own_home).take()

    released = facts_of(release)
    assert {f"socket {op}" for op in offered["requests"]} <= released
    assert {f"metric {name}" for name in offered["metrics"]} <= released

    assert sorted(released - facts_of(CURRENT)) == []
