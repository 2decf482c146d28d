"""Capture keeps all of an agent's work, and adds none."""

import os
import shutil
from contextlib import suppress

import psutil
import pytest

from tests.support.far_hosts import far_hosts
from tests.support.project import task
from tests.support.sandbox import need_bubblewrap
from tests.support.tools import until

# Root may read anything, unless it gives that right up.
UNPRIVILEGED = ["setpriv", "--bounding-set=-all"] if os.geteuid() == 0 else []


def run_unprivileged(project):
    if UNPRIVILEGED and not shutil.which("setpriv"):
        pytest.skip("root needs setpriv to be refused a file")
    child = project.spawn("run", project.folder, prefix=UNPRIVILEGED)
    return child.wait(), child.output.read_text()


def break_git(project, monkeypatch, words, fault):
    """Run `fault` before each git command that has `words` in it."""
    wrapper = project.signals / "bin" / "git"
    wrapper.parent.mkdir()
    wrapper.write_text(
        f'#!/bin/sh\nSIGNALS="{project.signals}"\ncase "$*" in *"{words}"*) {fault};; esac\n'
        f'exec "{shutil.which("git")}" "$@"\n'
    )
    wrapper.chmod(0o755)
    monkeypatch.setenv("PATH", f"{wrapper.parent}:{os.environ['PATH']}")


def changed(project):
    return set(project.git("diff", "--name-only", "main~", "main").split("\n"))


@pytest.mark.parametrize("lock_up", ["chmod 000 a/in/f a/in", "chmod 644 a/in", "chmod 000 a/in/f"])
def test_what_an_agent_made_unreadable_lands(project, lock_up):
    project.plan(task("a", surface="a", check="test -d a"))
    project.agent("a", f"mkdir -p a/in; echo seen > a/f; echo hidden > a/in/f; {lock_up}")
    status, output = run_unprivileged(project)
    assert status == 0, output
    assert project.git("show", "main:a/in/f") == "hidden"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can make a folder of another user's")
def test_a_folder_that_stays_shut_is_named_and_so_is_its_kept_worktree(project):
    project.plan(task("a"))
    theirs = project.signals / "holder" / "theirs"
    theirs.mkdir(mode=0o700, parents=True)
    (theirs / "f").write_text("hidden")
    os.chown(theirs, 12345, 12345)
    project.agent("a", 'echo right > a.txt; mv "$SIGNALS/holder" .')
    status, output = run_unprivileged(project)

    [name] = project.starts("a")
    assert status and "no permission to read 'holder/theirs'" in output
    assert (project.landed(), project.work(name, "a.txt")) == ([], "right")
    worktree = project.state / "hosts/local/worktrees" / name
    assert (worktree / "holder/theirs/f").read_text() == "hidden"
    assert str(worktree) in project.dwpd("status").stderr
    shutil.rmtree(worktree.resolve())
    assert str(worktree) not in project.dwpd("status").stderr


def test_a_cancelled_runs_kept_worktree_is_named(project, monkeypatch):
    break_git(project, monkeypatch, "add --all", "kill -9 $$")
    project.plan(task("a"))
    assert "is not committed yet" in project.run(expect=1, cold=True).stderr
    [name] = project.starts("a")
    project.dwpd("cancel", name, expect=None, cold=True)
    project.run(expect=None, cold=True)
    [warning] = project.status()["plans"][0]["warnings"]
    worktree = project.state / "hosts/local/worktrees" / name
    assert warning.endswith(str(worktree))
    assert (worktree / "a.txt").read_text() == "right\n"


@pytest.mark.parametrize("file_mode", ["true", "false"])
def test_modes_are_kept(project, file_mode):
    for name in "up", "down", "same", "staged":
        (project.repo / name).write_text(name)
    (project.repo / "down").chmod(0o755)
    project.git("add", "-A")
    project.git("commit", "-qm", "Add scripts")
    project.git("config", "core.fileMode", file_mode)
    names = ["up", "down", "new", "staged"]
    project.plan(task("a", surface=names, check="test -x up"))
    stage = "git update-index --chmod=+x staged" if file_mode == "false" else "chmod +x staged"
    project.agent("a", f"echo x > new; chmod +x up new; chmod -x down; {stage}")
    project.run()
    listing = project.git("ls-tree", "main").split("\n")
    assert {line.split()[-1] for line in listing if line.startswith("100755")} == {"up", "new", "staged"}


def test_a_mode_is_kept_when_the_agent_tells_git_to_overlook_modes(project):
    project.commit("up", "up")
    project.plan(task("a", surface="up", check="test -x up"))
    project.agent("a", "git config core.fileMode false; chmod +x up")
    project.run()
    assert project.git("ls-tree", "main", "up").startswith("100755")


def test_an_ignored_file_lands_only_if_the_task_names_it_and_the_agent_wrote_it(project):
    project.commit(".gitignore", ".dwp/\n*.log\nbuild/\n")
    project.configure(setup=["echo made > setup.log"])
    names = ["a.log", "build/a b", "setup.log", "logs", "b*.log"]
    project.plan(task("a", surface=names, check="test -f a.log"))
    project.agent("a", "mkdir build logs; touch a.log 'build/a b' build/other logs/x.log b1.log")
    project.run()
    assert changed(project) == {"a.log", "build/a b"}


def test_a_file_that_only_line_ending_rules_would_change_is_no_change(project):
    for name, text in {"crlf.bat": "a\r\n", "mixed.bat": "a\r\nb\n", "meant.txt": "a\r\n"}.items():
        project.commit(name, text)
    project.commit(".gitattributes", "*.bat text eol=crlf\n")
    project.configure(setup=["touch *.bat"])
    project.plan(task("a", surface="meant.txt", check="sh -c 'touch *.bat'"))
    project.agent("a", "touch *.bat; echo a > meant.txt; git commit -qam Convert")
    project.run()
    assert changed(project) == {"meant.txt"}


@pytest.mark.parametrize(
    "words", ["add --all", "write-tree", "index-pack --stdin --fix-thin --strict", "--others -- .dwp"]
)
def test_a_git_that_is_killed_once_costs_nothing(project, monkeypatch, words):
    if "pack" in words:
        far_hosts(project, far={})
    once = '[ -e "$SIGNALS/done" ] && mkdir "$SIGNALS/killed" 2>/dev/null && kill -9 $$'
    break_git(project, monkeypatch, words, once)
    project.plan(task("a"))
    project.agent("a", "mkdir -p .dwp; echo right > a.txt; tell done")
    project.run(cold=True)
    assert (project.signals / "killed").exists()
    assert (project.landed(), len(project.starts("a"))) == (["a"], 1)
    assert not project.marks("kept")


@pytest.mark.long
def test_a_capture_that_is_killed_in_the_sandbox_costs_nothing(project, monkeypatch):
    need_bubblewrap()
    break_git(project, monkeypatch, "add --all", 'mkdir "$SIGNALS/held" 2>/dev/null && exec sleep 1000')
    project.configure(sandbox={"enabled": True, "write": [str(project.signals)]})
    project.plan(task("a"))
    running = project.spawn("run", project.folder)
    [held] = until(lambda: [each for each in project.processes() if is_held(each)])
    held.parent().kill()  # It is the sandbox's first process, which nothing inside can kill.
    assert running.wait() == 0, running.output.read_text()
    assert (project.landed(), len(project.starts("a"))) == (["a"], 1)
    assert not project.marks("kept")


def is_held(process):
    with suppress(psutil.Error):
        return process.cmdline() == ["sleep", "1000"]


def test_a_run_that_never_had_a_worktree_is_not_said_to_keep_one(project, monkeypatch):
    break_git(project, monkeypatch, "--no-deref refs/dwp/borrowed/", 'mkdir "$SIGNALS/killed" && kill -9 $$')
    project.plan(task("a"))
    project.agent("a", "echo right > a.txt")
    project.run(cold=True, expect=None)
    assert (project.signals / "killed").exists()
    assert not project.marks("kept")


def test_a_release_that_is_cut_short_is_finished(project, monkeypatch):
    # This is the last git command of a release, so it also takes the first step of what follows.
    once = 'mkdir "$SIGNALS/killed" 2>/dev/null && rm "$PWD.git/HEAD" && kill -9 $PPID && exit 1'
    break_git(project, monkeypatch, "clean -qffdx -- .dwp", once)
    project.plan(task("a"))
    project.agent("a", "echo right > a.txt; mkdir -p .dwp")
    project.run(cold=True)
    assert (project.signals / "killed").exists()
    assert not project.marks("kept")
    assert (project.landed(), len(project.starts("a"))) == (["a"], 1)
    project.assert_sound()


def test_work_waits_out_a_full_disk(project, monkeypatch):
    full = '[ -e "$SIGNALS/freed" ] || { echo "error: No space left on device" >&2; exit 128; }'
    break_git(project, monkeypatch, "add --all", full)
    project.plan(task("a"))
    error = project.run(expect=1, cold=True).stderr
    assert "No space left" in error and str(project.state / "hosts/local/worktrees") in error
    project.tell("freed")
    project.run(cold=True)
    assert (project.landed(), len(project.starts("a"))) == (["a"], 1)
    project.assert_sound()


@pytest.mark.long
def test_work_that_a_prune_interrupts_on_its_way_home_is_not_refused(project, monkeypatch):
    far_hosts(project, far={})
    prune = '[ -e "$SIGNALS/pruned" ] || { env -i PATH=/usr/bin:/bin git prune && : > "$SIGNALS/pruned"; }'
    break_git(project, monkeypatch, "--fix-thin --strict", prune)
    project.plan(task("a"))

    project.run()

    assert (project.signals / "pruned").exists()
    assert (project.landed(), len(project.starts("a"))) == (["a"], 1)
