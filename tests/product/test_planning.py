"""`dwpd plan`, with a shell script as the planner, and with the real Codex on a scripted model."""

import json
import signal
import tomllib

import psutil
import pytest

from dwp.errors import DwpError
from dwp.plan.planner.answer import drafted_file, split_answer
from tests.support import codex
from tests.support.sandbox import need_bubblewrap
from tests.support.scripted_model import Answer, Error, Shell, Usage
from tests.support.terminal import Terminal
from tests.support.tools import until

DEFAULT = "test -f .gitignore"
NO_DEFAULTS = {"check": [], "regenerate": {}}
long = pytest.mark.long


def draft(top="", check="grep right a.txt", more=""):
    return (
        f"I assumed little.\n\n````toml\ntitle = 'Two files'\n{top}\n[tasks.a]\ntitle = 'Write a'\n"
        f"instructions = '''\nPut this in a.txt:\n```\nright\n```\n'''\ncheck = '{check}'\n{more}\n````\n"
    )


def answers(project, *texts, before=""):
    """The planner gives these in turn, and then repeats the last."""
    for turn in range(1, 10):
        (project.signals / f"answer{turn}").write_text(texts[min(turn, len(texts)) - 1])
    (project.signals / "planner.sh").write_text(f'{before}\ncat "$SIGNALS/answer$ATTEMPT"\n')
    project.configure(check=[DEFAULT])


def briefs(project):
    return [path.read_text() for path in sorted(project.signals.glob("planner.brief*"))]


def drafts(project):
    return {path.name: tomllib.loads(path.read_text()) for path in project.repo.glob(".dwp/drafts/*")}


def plan(project, *flags, expect):
    return json.loads(project.dwpd("plan", "Write the files", "--json", *flags, expect=expect).stdout)


def assert_nothing_is_left(project):
    until(lambda: not project.processes())
    assert project.git("for-each-ref", "--format=%(refname)") == "refs/heads/main"
    assert not project.git("status", "--porcelain")
    assert not list(project.state.rglob("planner.*"))


@long
def test_with_no_terminal_it_shows_all_of_the_draft_and_saves_it_beside_the_persons(project):
    mark = project.signals / "ran"
    answers(project, draft("goal = 'A wider goal'", check=f"touch {mark}"), before="echo x > scribble.txt")
    theirs = project.repo / ".dwp/drafts/two-files.toml"
    theirs.parent.mkdir(parents=True)
    theirs.write_text("title = 'Mine'")

    done = project.dwpd("plan", "Write the files", expect=3)

    for shown in "| I assumed little.", "goal    A wider goal", "do      Put this in a.txt:", f"touch {mark}":
        assert shown in done.stdout
    assert "`dwpd create .dwp/drafts/two-files-2.toml`" in done.stdout
    assert "have not been tried" in done.stderr and not mark.exists()
    mine, saved = drafts(project)["two-files.toml"], drafts(project)["two-files-2.toml"]
    assert (mine, saved["overlap"], saved["check"]) == ({"title": "Mine"}, "merge", [DEFAULT])
    assert saved["tasks"]["a"]["instructions"] == "Put this in a.txt:\n```\nright\n```\n"
    assert "    Write the files" in briefs(project)[0] and DEFAULT in briefs(project)[0]
    assert not (project.repo / ".dwp/plans").exists()
    assert_nothing_is_left(project)
    project.dwpd("create", ".dwp/drafts/two-files-2.toml", "--yes", expect=0)


def test_create_shows_all_that_an_agent_drafted(project):
    project.configure(check=[DEFAULT])
    text = split_answer(draft("check = 'true'\ngoal = 'Be\U000e0041 good'")).toml
    (project.repo / ".dwp/drafts").mkdir(parents=True)
    for name in ".dwp/drafts/theirs.toml", "mine.toml":
        (project.repo / name).write_text(text)

    theirs = project.dwpd("create", ".dwp/drafts/theirs.toml", expect=3)
    mine = project.dwpd("create", "mine.toml", expect=3)

    assert "goal    Be\\U000e0041 good" in theirs.stdout and "do      Put this in a.txt:" in theirs.stdout
    assert f"leaves out the default check `{DEFAULT}`" in theirs.stderr
    assert "Put this" not in mine.stdout and "leaves out" not in mine.stderr


def test_text_cannot_be_hidden_in_variation_selectors():
    with pytest.raises(DwpError, match=r"invisible character U\+E0151"):
        drafted_file(split_answer(draft("goal = 'Be\U000e0151 good'")), NO_DEFAULTS, None)


def test_a_draft_can_have_no_file_be_append_only():
    assert drafted_file(split_answer(draft("append_only = []")), NO_DEFAULTS, None).append_only == []


@long
def test_yes_runs_no_unseen_check_and_the_draft_cannot_overreach_or_drop_the_default_check(project):
    mark = project.signals / "ran"
    answers(
        project,
        draft("land = 'pull-requests'", more="may_change_nothing = true\nprotect = 'a\U000e0041'"),
        draft("land = 'pull-requests'\ngoal = 'Be\U000e0041 good'", more="may_change_nothing = true"),
        draft(more="[tasks.last]\ntitle = 'Final review'"),
        draft(f"check = 'touch {mark}'"),
    )
    made = plan(project, "--yes", expect=0)

    told = [brief.partition("## What to do now")[2] for brief in briefs(project)]
    assert "land: only the person" in told[2] and "tasks.a.may_change_nothing: only the person" in told[2]
    assert "U+E0041" in told[2] and "dwpd adds the final review itself" in told[3]
    assert made["check"] == [DEFAULT, f"touch {mark}"] and not mark.exists()
    assert [each["command"] for each in made["tried"]] == [DEFAULT]
    assert made["plan"] == "PLAN_001_two_files" and made["planner"]["turns"] == 4


@long
def test_corrections_are_bounded_and_the_last_wrong_draft_is_kept(project):
    answers(project, "Which files do you mean?", draft(more="after = 'b'"))
    failed = plan(project, "--yes", expect=1)
    assert "no code block" in briefs(project)[1] and len(briefs(project)) == 4
    assert "'b' is no task" in failed["error"] and failed["plan"] is None
    (saved,) = drafts(project).values()
    assert (saved["overlap"], saved["tasks"]["a"]["after"]) == ("merge", "b")
    assert_nothing_is_left(project)


@pytest.mark.parametrize("goal", [" ", "x" * 30_001], ids=["empty", "long"])
def test_a_goal_that_cannot_be_used_starts_no_agent(project, goal):
    assert "the goal is" in project.dwpd("plan", goal, expect=1).stderr
    assert not briefs(project)


@long
@pytest.mark.parametrize(
    ("served", "ending"), [(False, signal.SIGINT), (True, signal.SIGKILL), (False, signal.SIGKILL)]
)
def test_however_the_command_is_ended_its_planner_ends_too(project, served, ending):
    answers(project, draft(), before='echo x > x.txt; echo $$ > "$SIGNALS/pid"; tell working; await never')
    if served:
        project.serve()
    command = project.spawn("plan", "Write the files")
    project.wait_for("working")
    command.send_signal(ending)
    assert command.wait() == (130 if ending == signal.SIGINT else -ending)
    until(lambda: not psutil.pid_exists(int((project.signals / "pid").read_text())))
    if served:
        project.dwpd("stop", expect=0)
    elif ending == signal.SIGKILL:
        project.dwpd("gc", expect=0)
    assert_nothing_is_left(project)


@long
def test_it_goes_on_when_the_command_whose_daemon_it_used_has_ended(project):
    answers(project, draft(), before='tell "turn$ATTEMPT"; [ $ATTEMPT = 3 ] || await "go$ATTEMPT"')
    first = project.spawn("plan", "One goal")
    project.wait_for("turn1")
    second = project.spawn("plan", "Another goal")
    project.wait_for("turn2")
    project.tell("go1")
    assert (first.wait(), second.wait()) == (3, 3)
    assert len(drafts(project)) == 2 and "Another goal" in briefs(project)[2]
    assert_nothing_is_left(project)


@long
def test_at_a_terminal_a_person_lets_checks_run_edits_asks_for_a_change_and_approves(project):
    mark = project.signals / "ran"
    second = "[tasks.b]\ntitle = 'Write b'\ncheck = 'grep right b.txt'"
    answers(project, draft(check=f"touch {mark}"), draft(), draft(more=second))
    editor = project.signals / "editor.sh"
    editor.write_text(
        'if grep -q tokenz "$1"; then sed -i.old s/tokenz/tokens/ "$1"; rm "$1.old"\n'
        'else printf "[budget]\\ntokenz = 5000\\n" >> "$1"; fi\n'
    )
    replies = iter(["y", "y", "e", "a", "e", "c", "Add b too", "n", "a", "y"])

    def answer(_):
        if (reply := next(replies)) == "y" and len(briefs(project)) == 1:
            assert f"touch {mark}" in terminal.shown and not mark.exists()
        return reply

    argv = "dwpd", "plan", "Write the files", "--no-review"
    with Terminal(*argv, cwd=project.repo, env={"EDITOR": f"sh {editor}"}) as terminal:
        assert terminal.converse(answer) == 0, terminal.shown
        shown = terminal.shown

    assert mark.exists() and "passes already" in briefs(project)[1]
    assert shown.count("budget.tokenz: is not a key here") == 2  # A file with a mistake cannot be approved.
    assert "Add b too" in briefs(project)[2] and "tokens = 5000" in briefs(project)[2]
    assert "have not been tried: `grep right b.txt`" in shown
    edited, changed = (drafts(project)[name] for name in ("two-files.toml", "two-files-2.toml"))
    assert (list(edited["tasks"]), list(changed["tasks"])) == (["a"], ["a", "b"])
    assert changed["budget"] == {"tokens": 5000}
    assert sorted(project.landed()) == ["a", "b"]


@long
def test_in_the_sandbox_checks_are_tried_unasked_and_yes_approves_no_plan_that_cannot_start(project):
    need_bubblewrap()
    answers(project, draft("check = 'test -f absent'", check="no-such-tool a.txt"))
    project.configure(sandbox={"enabled": True, "write": [str(project.signals)]})
    made = plan(project, "--yes", expect=3)
    results = {each["command"]: each["result"] for each in made["tried"]}
    assert results == {DEFAULT: "passed", "test -f absent": "failed", "no-such-tool a.txt": "cannot_run"}
    told = [brief.partition("## What to do now")[2] for brief in briefs(project)[1:]]
    assert ["must pass before any work" in each for each in told] == [True] * 3
    assert ["cannot be run here" in each for each in told] == [True, False, False]
    assert made["plan"] is None and len(made["warnings"]) == 2


@long
def test_codex_corrects_a_wrong_draft_in_the_same_conversation_and_its_tokens_are_summed(
    project, monkeypatch
):
    replies = iter(
        [
            Shell("echo $((6 * 7))-was-read", Usage(input=1000)),
            Answer(draft(more="after = 'the-lost-task'"), Usage(input=2000)),
            Answer(draft(), Usage(input=4000)),
        ]
    )
    project.configure(agent={"kind": "codex", "model": "the-model", "env": [codex.KEY]}, check=[DEFAULT])
    with codex.real_codex(lambda *_: next(replies), monkeypatch) as model:
        done = project.dwpd("plan", "Write the files", "--yes", expect=0)

    first, second, correction = model.requests
    assert "Write the files" in first.prompt and "Write the files" not in correction.prompt
    assert "'the-lost-task' is no task" in correction.prompt
    assert correction.body["input"][: len(second.body["input"])] == second.body["input"]
    assert correction.body["model"] == "the-model"
    assert f"The planner took 2 turns: {model.tokens_served():,} tokens" in done.stdout
    assert "Created .dwp/plans/PLAN_001_two_files" in done.stdout
    assert_nothing_is_left(project)


@long
def test_a_spent_account_is_parked_and_what_the_planner_used_until_then_is_reported(project, monkeypatch):
    replies = [Shell("true"), Error(429, {"type": "usage_limit_reached"})]
    project.configure(agent={"kind": "codex", "env": [codex.KEY]})
    with codex.real_codex(lambda _, step: replies[step], monkeypatch) as model:
        failed = plan(project, expect=1)
    assert "codex@default is at its usage limit" in failed["error"]
    assert failed["planner"] == {"turns": 1, "tokens": model.tokens_served(), "cost_usd": None}
    assert_nothing_is_left(project)
