"""The sandbox, through the commands."""

import json
import os

import pytest

from tests.support.project import task
from tests.support.sandbox import need_bubblewrap
from tests.support.tools import until

pytestmark = pytest.mark.long

APPARMOR = "#!/bin/sh\necho 'bwrap: loopback: Failed RTM_NEWADDR: Operation not permitted' >&2; exit 1\n"


def test_only_the_agent_has_its_login_and_nothing_has_the_plan_or_the_daemon(project, home):
    need_bubblewrap()
    (home / ".codex").mkdir()
    (home / ".codex/auth.json").write_text("dummy\n")
    folder = project.plan(task("a", check='grep right a.txt && sh "$LOOK" check'))
    places = {
        "login": home / ".codex/auth.json",
        "journal": folder / "journal.ndjson",
        "socket": project.state / "control/dwpd.sock",
        "checkout": project.repo / ".gitignore",
    }
    look, seen = project.signals / "look", project.signals / "seen"
    lines = [f"test -e '{path}' && found=\"$found {name}\"" for name, path in places.items()]
    look.write_text("\n".join([*lines, f'echo "$1$found${{CODEX_API_KEY:+ key}}" >> {seen}\n']))
    (hook := project.repo / ".git/hooks/pre-commit").parent.mkdir(exist_ok=True)
    hook.write_text(f"#!/bin/sh\nsh {look} hook\n")
    hook.chmod(0o755)
    project.agent("a", f"sh {look} agent; echo right > a.txt; echo new > ~/.codex/session")
    project.configure(
        agent={"kind": "codex", "env": ["CODEX_API_KEY"]},
        commands={"codex": project.settings["commands"]["script"]},
        setup=[f"unset CODEX_API_KEY; sh {look} set-up"],
        sandbox={"enabled": True},
        hosts={"local": {"ak": "builtin", "sandbox": {"write": [str(project.signals)]}}},
    )
    weaker = {"enabled": False, "read": ["~"]}
    (project.repo / ".dwp/config.json").write_text(json.dumps({"dwpd": {"sandbox": weaker}}))

    done = project.run(env={"CODEX_API_KEY": "dummy-value", "LOOK": str(look)})

    assert "dwpd.sandbox.enabled is ignored" in done.stdout + done.stderr
    assert project.landed() == ["a"]
    assert set(seen.read_text().splitlines()) == {"set-up", "agent login key", "hook", "check"}
    assert (home / ".codex/session").exists()
    project.assert_sound()


def test_nothing_runs_where_it_cannot_start(project, tmp_path):
    need_bubblewrap()
    (programs := tmp_path / "programs").mkdir()
    (programs / "bwrap").write_text(APPARMOR)
    (programs / "bwrap").chmod(0o755)
    broken = {"PATH": f"{programs}:{os.environ['PATH']}"}
    ran = project.signals / "ran"
    project.plan(task("a", check=f"touch {ran}; grep right a.txt"))
    project.configure(setup=[f"touch {ran}"])
    refused = project.dwpd("init", "--yes", "--sandbox", "--no-parent", env=broken, expect=1)
    project.dwpd("init", "--yes", "--sandbox", "--no-parent")

    doctor = project.dwpd("doctor", project.folder, env=broken, expect=1)
    daemon = project.serve(env=os.environ | broken)
    project.dwpd("submit", project.folder)
    until(lambda: project.events("delegation", state="cancelled"))
    until(lambda: project.tasks()["a"]["until"])  # The status follows the journal a moment later.
    status = project.dwpd("status", project.folder).stdout
    project.dwpd("stop")
    daemon.wait()

    for said in refused.stderr, doctor.stdout, status:
        assert "RTM_NEWADDR" in said and "apparmor_restrict_unprivileged_userns" in said, said
    assert not ran.exists() and not project.starts("a")
    assert not project.events("delegation", state="failed")


def test_doctor_names_the_setting_for_a_file_that_the_sandbox_hides(project, home):
    need_bubblewrap()
    (home / "wheel").touch()
    project.plan(task("a"))
    project.configure(setup=["cat ~/wheel"], sandbox={"enabled": True})

    said = project.dwpd("doctor", project.folder, expect=1).stdout

    # The set-up is tried once for an agent and once for the checks.
    assert said.count("No such file") == said.count("dwpd.sandbox.read") == 2, said
