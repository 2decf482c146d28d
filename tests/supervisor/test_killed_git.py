"""A git command of the daemon's that is killed, as by a shortage of memory."""

import os
import shlex
import shutil

from tests.support.project import task

SHIM = """#!/bin/sh
if [ "$PPID" = "$(cat {signals}/daemon)" ]; then
    kind=$(echo "$*" | head -n 1 | sed 's/-c [^ ]* //g' | cut -d ' ' -f 1,2 | tr / _)
    {condition} && kill -9 $$
fi
exec {git} "$@"
"""


def run_with_kills(project, monkeypatch, condition):
    """The daemon's git dies if `condition` holds. It has the command's first two words in $kind."""
    (folder := project.signals / "bin").mkdir()
    signals, git = shlex.quote(str(project.signals)), shlex.quote(shutil.which("git"))
    (folder / "git").write_text(SHIM.format(signals=signals, git=git, condition=condition))
    (folder / "git").chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    prefix = ["sh", "-c", f'echo $$ > {signals}/daemon; exec "$@"', "sh"]
    command = project.spawn("run", "1", prefix=prefix)
    return command.wait(), command.output.read_text()


def test_a_plan_completes_although_the_first_git_command_of_each_kind_is_killed(project, monkeypatch):
    project.plan(task("a"), task("b"))
    (killed := project.signals / "killed").mkdir()
    once = f'mkdir {shlex.quote(str(killed))}/"$kind" 2>/dev/null'

    status, output = run_with_kills(project, monkeypatch, once)

    assert status == 0, output
    assert {"config", "merge-tree", "read-tree", "update-ref"} <= {
        each.name.split()[0] for each in killed.iterdir()
    }
    assert sorted(project.landed()) == ["a", "b"]
    assert not project.marks("blocked")
    assert project.git("status", "--porcelain") == ""
    project.assert_sound()


def test_a_command_that_is_killed_every_time_is_named_and_gets_no_remedy_of_another(project, monkeypatch):
    project.plan(task("a"))
    status, output = run_with_kills(project, monkeypatch, '[ "${kind% *}" = config ]')
    assert status == 1, output
    assert "git config was killed by signal 9" in " ".join(output.split())
    assert ".worktreeinclude" not in output
