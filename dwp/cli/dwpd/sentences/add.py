"""`dwpd add`: show the task that would join a plan, and add it on a person's word."""

from contextlib import suppress
from pathlib import Path

from dwp.cli.authority import ask_for_word, authority_in
from dwp.cli.dwpd.arguments import NEEDS_A_PERSON, report
from dwp.cli.dwpd.create.preview import preview_of_task
from dwp.cli.dwpd.selection import find_plan, how_to_go_on, run_command
from dwp.cli.dwpd.sentences.typed import from_the_top, typed_text
from dwp.cli.terminal import complain, say
from dwp.control import client
from dwp.control.session import refuse_delegates
from dwp.errors import DwpError
from dwp.home import state_directory
from dwp.record.files.catalogue import list_plans
from dwp.record.files.folder import PlanFolder
from dwp.record.ledger import Ledger
from dwp.record.state import PlanState
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp.supervisor.steering import add_task
from dwp.supervisor.store import Store

_RECENT_PLANS = 20


def add(new: add_task.NewTask, selector: str | None, *, human_note: str | None, as_json: bool) -> int:
    refuse_delegates()
    plan = PlanContext(find_plan(selector or "latest"), Store(state_directory()))
    new = new._replace(text=typed_text(new.text), files=from_the_top(new.files, plan.folder.repo_root))
    shown = add_task.prepare(plan, new)
    _show(plan, shown, as_json=as_json)
    if not selector and (other := _left_unfinished(plan)):
        complain(f"warning: this plan is complete, and {other} is not; to add to that: --plan {other}")
    if not (marker := ask_for_word("A new task", human_note)):
        return NEEDS_A_PERSON
    new = new._replace(check=shown.draft.own_checks(shown.task))  # The default may have changed meanwhile.
    added = add_task.add(plan, new, authority=authority_in(plan.folder.repo_root), marker=marker)
    for warning in (each for each in added.warnings if each not in shown.warnings):
        complain(f"warning: {warning}")
    facts = {"plan": plan.folder.name, "task": added.task.id, "task_file": str(added.task_file)}
    report({"version": 1, **facts, "warnings": added.warnings}, outcome(plan, added), as_json=as_json)
    return 0


def outcome(plan: PlanContext, added: add_task.Addition) -> str:
    file = added.checklist.path if added.checklist else added.task_file
    return f"Added {added.task.id} to {plan.folder.name}, and to {file}\n{_next(plan.folder.path)}"


def preview(plan: PlanContext, addition: add_task.Addition) -> str:
    lines = [
        f"{plan.folder.name} gains a task.\n",
        *preview_of_task(addition.task, addition.draft, plan.settings, in_full=True),
    ]
    if checks := addition.draft.options.check:
        lines.append(f"\nLike every task, it must pass: {'; '.join(checks)}")
    if addition.checklist:
        lines.append(f"It also becomes an item of {addition.checklist.path}.")
    return "\n".join([*lines, "", *addition.effects])


def _show(plan: PlanContext, addition: add_task.Addition, *, as_json: bool) -> None:
    """A person sees what they agree to even with `as_json`, which keeps standard output for itself."""
    (complain if as_json else say)(preview(plan, addition))
    for warning in addition.warnings:
        complain(f"warning: {warning}")


def _left_unfinished(latest: PlanContext) -> str | None:
    """The plan that was more likely meant, if the latest is complete, as after a `dwpd do` on the side."""

    def is_complete(state: PlanState) -> bool:
        return all(state.status(task.id) == "completed" for task in state.contract.tasks)

    recent = list_plans(latest.folder.path.parent)[-_RECENT_PLANS:] if is_complete(latest.state) else []
    for path in reversed(recent):
        with suppress(DwpError, OSError):
            if not is_complete(Ledger(PlanFolder(path)).state):
                return path.name
    return None


def _next(folder: Path) -> str:
    with suppress(client.NoDaemon, client.DaemonLost):
        daemon, status = client.ask(state_directory(), "status")
        known = Store(state_directory()).plans().get(folder)
        if daemon["resident"] and known and known.mode == "driven":
            return "The daemon goes on with it."
        if not daemon["resident"] and any(each["folder"] == str(folder) for each in status["plans"]):
            return f"A command that is running the plan takes it up. Otherwise: {run_command(folder)}"
    return how_to_go_on(folder)
