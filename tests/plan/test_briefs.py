"""What a brief takes from the task's context."""

from dwp.supervisor.launch.brief import MAX_DEAD_ENDS, write_brief, write_news
from dwp.supervisor.launch.request import RunRequest
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp.supervisor.store import Store
from tests.support.ledgers import Plan, draft


def test_a_brief_has_the_authority_the_rules_and_only_its_own_tasks_dead_ends(tmp_path):
    document = draft(invariants=[{"id": "INV-tidy", "statement": "The tree is tidy."}])
    plan = Plan(tmp_path).materialized(document)
    plan.dwp("start --task T-a")
    opened = PlanContext(plan.path, Store(tmp_path / "store.sqlite"))
    failure = opened.ledger.gate("T-a", "AC-a", "test -f a.txt").event
    for later in range(1, MAX_DEAD_ENDS + 2):
        opened.state.apply(failure | {"seq": failure["seq"] + later})

    first, second = (
        write_brief(opened, RunRequest(task), worktree="/tree") for task in opened.state.contract.tasks
    )

    for part in ("This repository only.", "Withheld: network_access", "Forbidden: push", "The tree is tidy."):
        assert part in first
        assert part in second
    assert first.count("`test -f a.txt` exited 1 for AC-a") == MAX_DEAD_ENDS
    assert "2 earlier ones are left out" in first
    assert "AC-a" not in second


def test_a_conversation_is_told_only_its_new_worktree_and_what_has_changed(tmp_path):
    opened = PlanContext(Plan(tmp_path).materialized(draft()).path, Store(tmp_path / "store.sqlite"))
    task = opened.state.contract.tasks[0]
    told = write_brief(opened, RunRequest(task, prompt="Be brief. Be bold."), worktree="/old")

    def headings(request):
        news = write_news(opened, request, worktree="/new", handoff="It failed.", told=told, told_at=0)
        assert "It failed." in news and "/new" in news and "/old" not in news
        return [line[3:].partition(" (")[0] for line in news.splitlines() if line.startswith("## ")][1:]

    assert headings(RunRequest(task, prompt="Be brief. Be bold.")) == ["Where you work"]
    assert headings(RunRequest(task, prompt="Be brief.")) == ["Your instructions", "Where you work"]
    assert "Objective" in headings(RunRequest(task.model_copy(update={"title": "Do something else"})))
