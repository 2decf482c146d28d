"""Worktrees that are ready to use: set-up, included files, submodules, filters and the gates' environment."""

import hashlib
import os
import shutil
import venv

import pytest

from tests.support.far_hosts import far_hosts
from tests.support.project import task
from tests.support.tools import make_repo, missing_peer

SECRET = "TOKEN=dummy-value\n"


def include_env_file(project):
    project.commit(".gitignore", ".dwp/\n.env\nbuilt\nprivate\n")
    project.commit(".worktreeinclude", ".env\n")
    (project.repo / ".env").write_text(SECRET)
    (project.repo / "private").write_text("Ignored, and not named.\n")


def add_submodule(project):
    """`lib`, whose origin is then deleted, so that only the person's checkout has its commit."""
    origin = make_repo(project.repo.parent / "origin", {"word": "right\n"})
    project.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", str(origin), "lib")
    project.git("commit", "-qm", "Add lib")
    shutil.rmtree(origin)


def add_lfs_file(project):
    if not shutil.which("git-lfs"):
        missing_peer("no git-lfs is on PATH")
    project.git("lfs", "install")
    project.commit(".gitattributes", "*.bin filter=lfs -text\n")
    project.commit("old.bin", "right\n")


def install_editable(project, monkeypatch):
    """Activate a virtual environment that imports `answer` from the person's checkout."""
    (project.repo / "src").mkdir()
    project.commit("src/answer.py", "VALUE = 42\n")
    prefix = project.repo.parent / "venv"
    venv.create(prefix, symlinks=True)
    (packages,) = prefix.glob("lib/python*/site-packages")
    (packages / "answer.pth").write_text(f"{project.repo / 'src'}\n", "utf-8")
    monkeypatch.setenv("VIRTUAL_ENV", str(prefix))
    monkeypatch.setenv("PATH", str(prefix / "bin"), prepend=os.pathsep)


def plan_to_break_the_code(project, python):
    project.plan(task("a", surface="src/", check=f"{python} -Bc 'import answer'"))
    project.agent("a", "echo 'raise SystemExit(7)' > src/answer.py")


def test_f14_gates_that_would_import_the_checkout_are_refused_or_led_to_the_work(project, monkeypatch):
    plain_path = os.environ["PATH"]
    install_editable(project, monkeypatch)
    plan_to_break_the_code(project, "python")

    said = project.run(expect=1).stderr

    assert "has an editable install" in said
    assert "`setup`" in said
    assert not project.events("gate_run")
    (first,) = project.starts("a")
    assert project.work(first, "src/answer.py") == "raise SystemExit(7)"

    monkeypatch.delenv("VIRTUAL_ENV")
    project.run(expect=3, env={"PATH": plain_path, "PYTHONPATH": str(project.repo / "src")})

    assert {each["exit_code"] for each in project.events("gate_run")} == {7}
    assert not project.landed()


def test_f14_with_a_set_up_the_gate_leaves_that_environment_and_tests_the_work(project, monkeypatch):
    install_editable(project, monkeypatch)
    project.commit(".gitignore", ".dwp/\n.venv/\n")
    project.configure(
        setup=[
            "python -m venv --without-pip .venv",
            'cd .venv/lib/python*/site-packages && echo "$OLDPWD/src" > answer.pth',
        ]
    )
    plan_to_break_the_code(project, 'test -z "$VIRTUAL_ENV" && .venv/bin/python')

    project.run(expect=3)

    assert {each["exit_code"] for each in project.events("gate_run")} == {7}
    assert not project.landed()


def test_f35_all_is_ready_for_agents_and_gates_and_the_env_file_is_never_committed(project):
    include_env_file(project)
    add_submodule(project)
    project.configure(setup=["cat lib/word .env > built", "echo stray > stray"])
    ready = "grep -q right built && grep -q TOKEN built && test -e stray && test ! -e private"
    project.plan(task("a", check=f"{ready} && cmp a.txt lib/word"), task("b", after=["a"], check=ready))
    force = "echo MORE=1 >> .env; git add -f .env"
    project.agent("a", f"{ready} && cp lib/word a.txt; {force} a.txt; git commit -qm mine")
    project.agent("b", f"{ready} && echo right > b.txt; {force}; echo again >> .env")

    project.run()

    assert project.landed() == ["a", "b"]
    assert project.git("show", "main:b.txt") == "right"
    assert project.git("log", "--all", "--full-history", "--", ".env", "built", "stray") == ""
    assert project.git("status", "--porcelain") == ""
    assert (project.repo / ".env").read_text() == SECRET
    project.assert_sound()
    kept = [path for top in (project.state, project.folder) for path in top.rglob("*") if path.is_file()]
    assert [path for path in kept if SECRET.strip().encode() in path.read_bytes()] == []


@pytest.mark.parametrize(
    ("command", "reason"),
    [("echo no compiler >&2; exit 9", "failed (exit 9): no compiler"), ("echo >> kept", "changes tracked")],
)
def test_f35_a_failed_set_up_stops_the_launch_with_its_reason(project, command, reason):
    project.commit("kept", "As it is.\n")
    project.configure(setup=[command])
    project.plan(task("a"))

    assert reason in project.run(expect=3).stdout
    assert reason in project.tasks()["a"]["reason"]
    assert not project.starts("a")
    project.assert_sound()


def test_f35_a_missing_filter_stops_the_launch_with_its_reason(project):
    project.commit(".gitattributes", "*.bin filter=lfs\n")
    project.commit("old.bin", "A pointer.\n")
    project.plan(task("a"))

    said = project.run(expect=3).stdout

    assert "the git filter lfs of 'old.bin' is missing" in said
    assert "git lfs install" in said
    assert not project.starts("a")
    project.assert_sound()


def test_lfs_files_are_whole_in_worktrees_and_pointers_in_commits(project):
    add_lfs_file(project)
    project.plan(task("a", surface="new.bin", check="grep -x right old.bin && grep -x twice new.bin"))
    project.agent("a", "sed s/right/twice/ old.bin > new.bin")

    project.run()

    assert "oid sha256:" in project.git("show", "main:new.bin")
    assert (project.repo / "new.bin").read_text() == "twice\n"
    project.assert_sound()


@pytest.mark.long
def test_lfs_objects_go_once_to_a_far_host_and_only_sound_ones_come_home(project):
    add_lfs_file(project)
    large = "a line\n" * 200_000  # Several chunks.
    project.commit("large.bin", large)
    host, _ = far_hosts(project, mini={}, checker={"slots": 0, "gate_slots": 1})
    stored = f'"{host.folder}"/state/repositories/*/.git/lfs/objects'
    project.plan(
        task("a", surface="new.bin", check="grep -qx right new.bin"),
        task("b", after=["a"]),
        task("c", surface="bad.bin", check="true", after=["b"]),
    )
    note_inodes = f'ls -i {stored}/*/*/* > "$SIGNALS/$NAME.inodes"'
    project.agent("a", f"cat large.bin old.bin > new.bin; {note_inodes}")
    project.agent("b", f"tail -1 new.bin > b.txt; {note_inodes}")
    oid = hashlib.sha256(b"good\n").hexdigest()
    project.agent(
        "c",
        "echo good > bad.bin; git add bad.bin; git commit -qm Add; git rm -q bad.bin; git commit -qm Drop\n"
        f'object=$(find "$(git rev-parse --git-dir)/lfs/objects" -name {oid})\n'
        'rm "$object"; echo evil > "$object"',
    )

    said = project.run(expect=3).stdout

    assert project.landed() == ["a", "b"]
    assert "oid sha256:" in project.git("show", "main:new.bin")
    assert (project.repo / "new.bin").read_text() == large + "right\n"
    first, second = (set((project.signals / f"{name}.inodes").read_text().splitlines()) for name in "ab")
    assert len(first) == 2
    assert first < second  # Nothing was written again.
    new = hashlib.sha256((project.repo / "new.bin").read_bytes()).hexdigest()
    assert list(project.signals.glob(f"host-checker/state/repositories/*/.git/lfs/objects/*/*/{new}"))
    assert f"the LFS object {oid} is damaged" in said
    assert not list((project.repo / ".git/lfs").rglob(oid))


def test_far_hosts_get_submodules_and_only_those_that_opt_in_get_included_files(project):
    include_env_file(project)
    add_submodule(project)
    far_hosts(project, trusted={"include_files": True}, other={})
    project.configure(tasks={"T-a": {"host": "trusted"}, "T-b": {"host": "other"}})
    project.plan(task("a"), task("b"))
    for name in "ab":
        project.agent(name, 'cp lib/word $NAME.txt; cp .env "$SIGNALS/$NAME.env"; git add -f .env; true')

    project.run()

    assert sorted(project.landed()) == ["a", "b"]
    assert {path.name: path.read_text() for path in project.signals.glob("*.env")} == {"a.env": SECRET}
    assert "include_files is false" in project.dwpd("logs", project.starts("b")[0]).stdout
    assert project.git("log", "--all", "--full-history", "--", ".env") == ""
    project.assert_sound()
