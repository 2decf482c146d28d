"""The repository's hooks, the commit message, and what may never be committed."""

import json
import re
import shlex

import pytest

from dwp.supervisor.landing.rules.own_checks import _runs_test
from tests.support.task_files import entry, plan_from

NO_KEYS = 'if git diff --cached | grep -q "^+KEY"; then echo "a key is staged" >&2; exit 1; fi'
TYPED = """head -1 "$1" | grep -q '^feat: ' || { echo "the subject needs a type"; exit 1; }"""
KEY_THEN_NONE = 'echo right > a.txt; [ "$ATTEMPT" = 2 ] || echo KEY >> a.txt'


def script(project, path, text):
    file = project.repo / path
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(f"#!/bin/sh\n{text}\n")
    file.chmod(0o755)


def commit_all(project):
    project.git("add", "--all", "--", ".", ":!.dwp")
    project.git("commit", "-qm", "Prepare", "--no-verify")


def message(project):
    return project.git("log", "-1", "--format=%B", "main").strip()


def trailers(project):
    return project.git("log", "-1", "--format=%(trailers:only,unfold)", "main").strip().splitlines()


def ours(project):
    return [f"DWP-Plan: {project.folder.name}", "DWP-Task: T-a", f"DWP-Delegation: {project.starts('a')[-1]}"]


@pytest.mark.parametrize(
    "place",
    ["git", "husky", *(pytest.param(each, marks=pytest.mark.long) for each in ("tracked", "absolute"))],
)
def test_a_refusal_of_pre_commit_goes_back_to_the_agent(project, place):
    folder = {"git": ".git/hooks", "husky": ".husky", "tracked": "hooks", "absolute": project.signals}[place]
    script(project, f"{folder}/pre-commit", f"pwd >> {shlex.quote(str(project.signals))}/where\n{NO_KEYS}")
    if place == "husky":
        script(project, ".husky/_/pre-commit", 'sh -e "$(dirname "$(dirname "$0")")/pre-commit"')
        (project.repo / ".husky/_/.gitignore").write_text("*\n")
    if place in ("husky", "tracked"):
        commit_all(project)
    if place != "git":
        project.git("config", "core.hooksPath", ".husky/_" if place == "husky" else str(folder))
    project.agent("a", KEY_THEN_NONE)
    plan_from(project, entry("a"))
    project.run()
    assert "a key is staged" in project.brief("a", 2)
    assert project.git("show", "main:a.txt") == "right"
    assert str(project.repo) not in (project.signals / "where").read_text()
    project.assert_sound()


def test_work_cannot_switch_off_the_hook_that_judges_it(project):
    script(project, "hooks/pre-commit", NO_KEYS)
    commit_all(project)
    project.git("config", "core.hooksPath", "hooks")
    project.agent("a", f"rm -f hooks/pre-commit; {KEY_THEN_NONE}")
    plan_from(project, entry("a", files=["a.txt", "hooks"]))
    assert "it changes what the commit hooks run or read, in hooks/pre-commit" in project.run().stdout
    assert project.git("show", "main:a.txt") == "right"
    assert project.git("ls-tree", "main", "hooks") == ""


def test_an_ordinary_landing_is_told_without_noise(project):
    script(project, ".git/hooks/pre-commit", "grep -q entry CHANGES.md")
    (project.repo / "CHANGES.md").write_text("# Changes\n")
    commit_all(project)
    project.agent("a", "echo right > a.txt; echo entry >> CHANGES.md")
    plan_from(project, 'check = "true"\n', entry("a", files=["a.txt", "CHANGES.md"]))
    told = project.run().stdout
    assert project.git("show", "main:CHANGES.md") == "# Changes\nentry"
    assert "commit hooks" not in told
    assert re.findall(r"branch +passed +(.*)", told) == ["the plan's check"]


def test_pruning_while_a_hook_runs_is_not_blamed_on_the_work(project):
    wait = "touch in-hook; until [ -e go ]; do sleep 0.05; done"
    script(project, ".git/hooks/pre-commit", f"cd {shlex.quote(str(project.signals))}; {wait}")
    plan_from(project, entry("a"))
    running = project.spawn("run", project.folder)
    project.wait_for("in-hook")
    project.git("reflog", "expire", "--expire=now", "--all")
    project.git("gc", "-q", "--prune=now")
    project.tell("go")
    assert running.wait(60) == 0
    assert project.landed() == ["a"]
    assert len(project.starts("a")) == 1


def test_hooks_can_be_turned_off(project):
    script(project, ".git/hooks/pre-commit", "exit 1")
    project.configure(commit_hooks=False)
    plan_from(project, entry("a"))
    project.run()
    assert project.landed() == ["a"]


@pytest.mark.parametrize("status", [pytest.param(0, marks=pytest.mark.long), 1])
def test_the_checks_run_on_what_a_hook_reformatted(project, status):
    script(
        project, ".git/hooks/pre-commit", f"grep -q right a.txt || {{ echo right > a.txt; exit {status}; }}"
    )
    project.agent("a", "echo RIGHT > a.txt")
    plan_from(project, entry("a"))
    project.run()
    assert project.git("show", "main:a.txt") == "right"
    assert len(project.starts("a")) == 1


def test_the_bounds_apply_to_what_a_hook_staged(project):
    script(project, ".git/hooks/pre-commit", "echo more > other.txt; git add other.txt")
    plan_from(project, entry("a"))
    assert "after the pre-commit hook, it changes files outside" in project.run(expect=3).stdout
    assert project.landed() == []


@pytest.mark.long
def test_candidates_are_checked_at_once_although_there_are_hooks(project):
    script(project, ".git/hooks/commit-msg", 'echo "Change-Id: I$$" >> "$1"')
    project.configure(gate_slots=2, gate_timeout_s=30)
    (project.signals / "meet.sh").write_text(
        'cd "$(dirname "$0")"; touch "in-$1"; until [ -e in-a ] && [ -e in-b ]; do sleep 0.05; done'
    )
    plan_from(project, *(entry(name, check=f"sh {project.signals}/meet.sh {name}") for name in "ab"))
    project.run()
    assert sorted(project.landed()) == ["a", "b"]
    assert project.marks("rejected") == []


def test_the_agents_body_and_trailers_are_kept_but_forge_and_leak_nothing(project, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "made-up-value-0123456789")
    scissors = f"# {'-' * 24} >8 {'-' * 24}"
    text = f"Mine\n\nWhy: it was\nmade-up-value-0123456789\n{scissors}\n\nRefs: 12\ndwp-task : T-b\n"
    project.agent("a", f"echo x > a.txt; git add a.txt; git commit -qm '{text}'; echo right > a.txt")
    plan_from(project, entry("a", commit_message="Add a\n\nAs planned."))
    project.run()
    assert message(project).startswith("Add a\n\nAs planned.\n\nWhy: it was\n[redacted: SHOP_TOKEN]\n\nRefs")
    assert trailers(project) == ["Refs: 12", *ours(project)]


def test_the_agents_message_is_tried_when_the_title_is_refused(project):
    script(project, ".git/hooks/commit-msg", f"""{TYPED}\nprintf '\\nTested-by: hook\\n' >> "$1" """)
    commit = "git add a.txt; git commit -qn -m 'feat: add a' -m Because. -m 'Refs: 12'"
    project.agent("a", f"echo right > a.txt; {commit}")
    plan_from(project, entry("a"))
    project.run()
    assert len(project.starts("a")) == 1
    assert message(project).startswith("feat: add a\n\nBecause.\n\n")
    assert trailers(project) == ["Refs: 12", "Tested-by: hook", *ours(project)]


def test_an_agent_is_asked_for_a_message_when_none_is_accepted(project):
    script(project, ".git/hooks/commit-msg", TYPED)
    project.agent("a", "echo right > a.txt; [ $ATTEMPT = 1 ] || git commit -q --allow-empty -m 'feat: add a'")
    plan_from(project, entry("a"))
    project.run()
    assert "the subject needs a type" in project.brief("a", 2)
    assert message(project).splitlines() == ["feat: add a", "", *ours(project)]


@pytest.mark.parametrize(
    ("mistake", "reason"),
    [
        ("head -c 1048577 /dev/zero > d/bad", "over max_file_mib (1 MiB): d/bad"),
        ("ln -s ../../elsewhere d/bad", "leave the repository: d/bad"),
        pytest.param("ln -s /elsewhere d/bad", "leave the repository: d/bad", marks=pytest.mark.long),
        pytest.param("ln -s top/.. d/bad", "leave the repository: d/bad", marks=pytest.mark.long),
        ("touch d/bad.lock", "protected files: d/bad.lock"),
    ],
)
def test_what_must_not_be_committed_is_rejected(project, mistake, reason):
    project.commit("big", "x" * (2 << 20))
    project.configure(max_file_mib=1)
    allowed = "mkdir d; mv big d/big; ln -s .. d/top; echo right > a.txt"
    project.agent("a", f"if [ $ATTEMPT = 1 ]; then {allowed}; {mistake}; else rm d/bad*; fi")
    plan_from(project, 'protect = "d/*.lock"', entry("a", files=["a.txt", "big", "d"]))
    project.run()
    assert "d/*.lock" in project.brief("a")
    assert reason in project.brief("a", 2)
    assert project.git("ls-tree", "--name-only", "main:d").split() == ["big", "top"]


def test_work_that_weakens_its_own_test_is_pointed_out_wherever_it_is_shown(project):
    for name in "ab":
        script(project, f"tests/{name}.sh", f"grep right {name}.txt")
    project.commit("verify.sh", "sh tests/a.sh\n")
    commit_all(project)
    project.agent("a", "echo true > tests/a.sh; echo true >> tests/b.sh")
    plan_from(project, entry("a", files="tests", check="sh verify.sh"))
    warning = "it edits or deletes lines that its own check runs, in tests/a.sh"
    assert warning in project.run().stdout
    assert warning in project.dwpd("status").stderr
    assert warning in project.dwpd("diff", project.starts("a")[0]).stderr
    report = json.loads(project.dwpd("report", project.folder, "--json", "--out", "page.html").stdout)
    assert [(run["fate"], run["warning"]) for run in report["runs"]] == [("landed", warning)]
    assert warning in (project.repo / "page.html").read_text()


@pytest.mark.parametrize(
    ("check", "runs_it"),
    [
        ("pytest -q", True),
        ("npm test", True),
        ("go test ./...", True),
        ("pytest tests/", True),
        ("pytest ./tests/test_cart.py::test_total", True),
        ("python3 -m unittest tests.test_cart.Cart", True),
        ("pytest tests/test_tax.py", False),
        ("python3 -m unittest tests.test_tax", False),
        ("test -f cart.py && grep total cart.py", False),
    ],
)
def test_which_checks_run_a_test(check, runs_it):
    assert _runs_test(check, "tests/test_cart.py") is runs_it
