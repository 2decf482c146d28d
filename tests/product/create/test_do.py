"""`dwpd do`."""

import json
import shlex
import signal

import pytest

from dwp.plan.create.sentence import entry_for
from tests.support.tools import run, until


def do(project, name, *flags):
    """Start the task `T-<name>` in the background."""
    return project.spawn("do", name, "--check", f"grep right {name}.txt", *flags)


@pytest.mark.long
def test_a_sentence_lands_under_the_default_check(project):
    project.configure(check=["test ! -e wrong.txt"])
    project.agent(
        "greet-people", "[ $ATTEMPT = 1 ] && touch wrong.txt || rm wrong.txt; echo hello > greeting.txt"
    )
    shown = project.dwpd("do", "-", stdin="\ufeffGreet people.\r\nSay `$(hello)` to them.\r\n").stdout

    assert project.git("log", "-1", "--format=%s") == "Greet people"
    assert project.git("show", "--format=", "--name-only") == "greeting.txt"
    assert "Greet people.\nSay `$(hello)` to them." in project.brief("greet-people")
    assert f"{project.git('log', '-1', '--format=%h')} Greet people\n greeting.txt | 1 +" in shown
    assert "1 of 1 tasks on main" in shown


@pytest.mark.long
def test_a_sentence_too_long_for_a_subject_is_whole_in_the_commit_s_body(project):
    text = "a " + "—" * 40 + " " + "—" * 40
    project.dwpd("do", text, "--check", "grep right a.txt")
    assert project.git("log", "-1", "--format=%B").startswith(f"a {'—' * 40}…\n\n{text}\n")


@pytest.mark.long
def test_a_check_that_fails_already_can_be_given_as_the_task_s_own(project):
    project.configure(check=["grep right a.txt"])
    assert "with: --check 'grep right a.txt'" in project.dwpd("do", "a", expect=3).stdout
    assert not project.starts("a")

    done = json.loads(project.dwpd("do", "a", "--check", "grep right a.txt", "--branch=b", "--json").stdout)
    assert (done["commit"], done["files"]) == (project.git("rev-parse", "b"), ["a.txt"])
    assert project.landed() == []


@pytest.mark.long
def test_a_question_is_shown_whole_and_its_command_names_its_own_plan(project):
    project.agent("a", f"[ $ATTEMPT = 1 ] && echo 'Which one?{' Hm.' * 200} Say.' || echo right > a.txt")
    shown = project.dwpd("do", "a", "--check", "grep right a.txt", expect=3).stdout
    assert "Hm. Say.\n" in shown
    assert do(project, "b").wait() == 0

    (answer,) = (line.partition("or: ")[2] for line in shown.splitlines() if "or: dwpd say" in line)
    go_on = run(*shlex.split(answer), cwd=project.repo, stdin="The first.", expect=0).stdout
    run(*shlex.split(go_on.partition("plan: ")[2]), cwd=project.repo, expect=0)
    assert project.landed() == ["b", "a"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["Do it"], "let `dwpd init` find one"),
        ([" \n", "--check", "true"], "has no words"),
        (["x" * 30_001, "--check", "true"], "too long"),
        (["Do it", "--check", "if"], "cannot be parsed"),
        (["Do it", "--check", "true", "--branch", "a..b"], "a..b"),
    ],
    ids=["no check", "blank", "long", "bad check", "bad branch"],
)
def test_bad_input_makes_no_plan(project, arguments, message):
    assert message in project.dwpd("do", *arguments, expect=1).stderr
    assert not (project.repo / ".dwp/plans").exists()


@pytest.mark.parametrize(
    ("text", "title"),
    [
        ("Fix the parser. It drops the last line.", "Fix the parser"),
        ("\n# Fix\tthe \x1b parser:\n\nIt drops lines", "Fix the parser"),
        ("- [ ] Accept dates, e.g. May 3, in v1.2", "Accept dates, e.g. May 3, in v1.2"),
        ("```py\nprint(1)\n```", "print(1)"),
        ("word " * 40, "word " * 13 + "word…"),
        ("語" * 100, "語" * 71 + "…"),
        ("Final review of the docs", "Task: Final review of the docs"),
    ],
)
def test_the_title_is_the_first_sentence(text, title):
    assert entry_for(text) == {"title": title, "instructions": text.strip()}


@pytest.mark.long
def test_several_first_commands_set_the_repository_up_once(project):
    project.addons = {}
    project.configure()
    assert "add --yes" in project.dwpd("do", "a", "--check", "true", expect=3).stderr
    assert not (project.repo / ".dwp").exists()

    commands = [do(project, name, "--yes") for name in "abc"]
    assert [each.wait() for each in commands] == [0, 0, 0], [each.output.read_text() for each in commands]
    assert sorted(project.landed()) == ["a", "b", "c"]
    assert sum("config.json" in each.output.read_text() for each in commands) == 1
    assert sorted(each.name[5:8] for each in project.repo.glob(".dwp/plans/PLAN_*")) == ["001", "002", "003"]


@pytest.mark.long
@pytest.mark.parametrize("is_interrupted", [False, True])
def test_the_others_go_on_when_the_command_that_is_the_daemon_ends(project, is_interrupted):
    commands = {}
    for name in "abc":
        project.agent(name, "tell $NAME; await go-$NAME; echo right > $NAME.txt")
        commands[name] = do(project, name)
        project.wait_for(name)
    if is_interrupted:
        commands["c"].send_signal(signal.SIGINT)
        assert commands["c"].wait() == 130
        commands["c"] = project.spawn(
            *shlex.split(commands["c"].output.read_text().partition("plan: dwpd")[2])
        )
        commands["a"].send_signal(signal.SIGINT)
    else:
        project.tell("go-a")
    assert commands["a"].wait() == 130 * is_interrupted

    project.tell("go-b")
    project.tell("go-c")
    assert [commands[name].wait() for name in "bc"] == [0, 0]
    if is_interrupted:
        project.tell("go-a")
        run(*shlex.split(commands["a"].output.read_text().partition("the plan: ")[2]), expect=0)
    assert sorted(project.landed()) == ["a", "b", "c"]
    assert [len(project.starts(name)) for name in "abc"] == [1, 1, 1]
    assert " b.txt | 1 +" in commands["b"].output.read_text()
    until(lambda: not project.processes())


@pytest.mark.long
def test_files_start_at_the_current_folder_and_a_check_replaces_the_default(project):
    (folder := project.repo / "sub").mkdir()
    project.configure(check=["false"])
    project.agent("a", "mkdir sub; echo right > sub/a.txt; echo right > top.txt")
    flags = "--check", "true", "--files", "a.txt", "--files", "../top.txt"

    done = run("dwpd", "do", "a", *flags, "--json", cwd=folder, expect=0)
    run("dwpd", "add", "b", *flags, "--human-note", project.config, cwd=folder, expect=0)

    assert json.loads(done.stdout)["files"] == ["sub/a.txt", "top.txt"]
    assert "so `false` will not be run" in done.stderr
    (file,) = project.repo.glob(".dwp/plans/*/tasks.toml")
    assert file.read_text().count('files = ["sub/a.txt", "top.txt"]') == 2


@pytest.mark.long
def test_an_agent_that_cannot_log_in_is_shown_with_the_key_that_it_did_not_get(project):
    project.configure(agent={"kind": "codex"}, commands={"codex": project.settings["commands"]["script"]})
    event = {"type": "turn.failed", "error": {"message": "unexpected status 401 Unauthorized"}}
    project.agent("a", f"echo {shlex.quote(json.dumps(event))}; exit 1")

    shown = project.dwpd("do", "a", "--check", "true", env={"CODEX_API_KEY": "dummy"}, expect=3).stdout

    assert "cannot log in" in shown and "dwpd init --env CODEX_API_KEY" in shown


@pytest.mark.long
def test_an_agent_that_is_newer_than_the_daemon_is_explained(project):
    project.serve()
    project.configure(commands={"late": ["true"]})
    shown = project.dwpd("do", "a", "--check", "true", "--agent", "late", expect=3).stdout
    assert "after the daemon started, restart that" in " ".join(shown.split())
