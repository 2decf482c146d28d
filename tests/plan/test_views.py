"""`dwp views` on a real plan folder."""

import pytest
from markdown_it import MarkdownIt

from dwp.plan.views import Decision, render
from dwp.record.format.encoding import sha256_hex
from dwp.record.format.events import journal_problems
from tests.support.crashes import crashes
from tests.support.ledgers import AGENT, CLEAN, Plan
from tests.support.tools import run


@pytest.fixture
def plan(tmp_path):
    plan = Plan(tmp_path).materialized()
    render(plan.ledger())
    return plan


def views(plan, *flags, expect=0):
    return run("dwp", "views", "--plan", plan.path, "render", *flags, expect=expect)


def decided(plan, mode):
    (note := plan.repo / "decision.txt").write_text(f"Let it be {mode}.")
    return "--reconcile", mode, "--authority", "the owner", "--human-note", note


def file(plan, name):
    return plan.path / "views" / f"{name}.md"


def move_on(plan):
    plan.ledger().observe("something happened", actor=AGENT)


def reconciliations(plan):
    return [event for event in plan.events() if event["type"] == "reconciliation"]


def test_views_follow_the_journal_and_a_second_render_changes_nothing(plan):
    (plan.repo / "a.txt").touch()
    ledger = plan.ledger()
    start = ledger.start("T-a", actor=AGENT, fingerprint=CLEAN)["seq"]
    seq = ledger.gate("T-a", "AC-a", "test -f a.txt").event["seq"]
    assert views(plan, "--all").stdout == "OK: rendered tasks, evidence, audit, completion\n"
    assert f"| completed | {start} |" in file(plan, "tasks").read_text()
    assert f"| {seq} | gate_run | observed | AC-a | 0 | gates/T-a/" in file(plan, "evidence").read_text()
    assert (
        f"| T-a | AC-a | yes | evidence (seq {seq}, trust observed) |" in file(plan, "completion").read_text()
    )
    snapshot = sha256_hex((plan.path / "state.json").read_bytes())
    assert f"snapshot:{snapshot[:16]}" in file(plan, "audit").read_text()
    assert plan.events()[-1]["digests"]["audit"] == sha256_hex(file(plan, "audit").read_bytes())
    before = plan.files()
    assert views(plan, "--all").stdout == "OK: no view changed\n"
    assert plan.files() == before


def test_an_edited_view_is_reported_and_no_view_is_written(plan):
    file(plan, "audit").write_bytes(b"mine \xff")
    move_on(plan)
    plan.ledger().project()
    before = plan.files()
    for flags in [[], ["--force"]]:
        assert "audit.md" in views(plan, *flags, expect=5).stderr
    assert "--authority" in views(plan, "--reconcile", "generated-wins", expect=1).stderr
    assert "marker" in views(plan, "--reconcile", "generated-wins", "--authority", "me", expect=1).stderr
    views(plan, "--view", "../tasks", expect=2)
    assert plan.files() == before


def test_generated_wins_is_recorded_and_preserves_every_edit(plan):
    for text in ["first", "second"]:
        file(plan, "tasks").write_text(text)
        done = views(plan, *decided(plan, "generated-wins"))
        assert "tasks (reconciled: generated-wins)" in done.stdout
    assert [file(plan, name).read_text() for name in ["tasks.human", "tasks.human.2"]] == ["first", "second"]
    assert "# Task table" in file(plan, "tasks").read_text()
    recorded = [(each["editor"], each["authority"], each["actor"]["kind"]) for each in reconciliations(plan)]
    assert recorded == [("human edit of views/tasks.md", "the owner", "human")] * 2
    assert views(plan).stdout == "OK: no view changed\n"
    assert journal_problems(plan.events()) == []


def test_human_wins_stands_until_the_next_edit(plan):
    file(plan, "tasks").write_text("mine")
    views(plan, *decided(plan, "human-wins"))
    plan.ledger().start("T-a", actor=AGENT, fingerprint=CLEAN)
    assert "keeps its edit" in views(plan).stderr
    assert file(plan, "tasks").read_text() == "mine"
    assert "in_progress" in file(plan, "tasks.generated").read_text()
    [event] = reconciliations(plan)
    assert event["actor"] == {"kind": "human", "identity": "the owner"}
    assert "human authority marker" in event["note"]
    for name in ["tasks.generated", "tasks"]:
        file(plan, name).write_text("edited again")
        assert f"{name}.md" in views(plan, expect=5).stderr


def test_a_render_elsewhere_does_not_make_either_copy_look_edited(plan, tmp_path):
    for flags in [["--out", tmp_path / "site" / "plan"], []] * 2:
        move_on(plan)
        assert views(plan, *flags).stdout == "OK: rendered tasks, evidence, audit\n"


def test_a_render_killed_at_any_write_loses_no_edit_and_invents_none(plan):
    file(plan, "tasks").write_text("mine")
    command = "dwp", "views", "--plan", plan.path, "render", "--view", "tasks,audit"
    for _ in crashes(plan.path, *command, *decided(plan, "generated-wins")):
        move_on(plan)
        done = render(plan.ledger(), decision=Decision("generated-wins", "the owner", "a marker"))
        assert done.reconciled.keys() <= {"tasks"}
        assert [copy.read_text() for copy in plan.path.glob("views/*.human*.md")] == ["mine"]
        assert reconciliations(plan)


def test_text_from_an_agent_stays_text(plan):
    text = r"a\|b <b>c</b> ![i](x) `d` *e* _f_ __g__ h_i ~~j~~ &amp; <!-- k"
    ledger = plan.ledger()
    ledger.refuse("T-a", "gate", f"{text}\n# heading\x1b[2J\u202e")
    ledger.append("observation", {"statement": "x", "trust": "asserted", "evidence_path": text}, actor=AGENT)
    render(ledger)
    for name in ["audit", "evidence"]:
        markdown = file(plan, name).read_text()
        tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(markdown)
        [line] = [token.children for token in tokens if token.children and "h_i" in token.content]
        assert [part.type for part in line] == ["text"]
        assert text in line[0].content
        assert markdown.replace("\n", "").isprintable()
        assert "\n# heading" not in markdown
