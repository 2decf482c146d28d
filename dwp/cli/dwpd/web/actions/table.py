"""Every action, and when it is offered. An offer is a guess from the status: the operation is the judge."""

from collections.abc import Callable
from dataclasses import dataclass

from dwp.cli.dwpd.web.actions import on_plans, on_tasks
from dwp.cli.dwpd.web.actions.order import Order, Question
from dwp.control.wire import Json
from dwp.supervisor.state.next_commands import Next

Fits = Callable[[Json], bool]

_UNDER_WAY = ("running", "landing")


@dataclass(frozen=True)
class Action:
    label: str
    ask: Callable[[Order], Question] | None
    """Whatever destroys or spends has one."""
    perform: Callable[[Order], str]
    fits: Fits = lambda _: False
    """It gets the entry of a task or a plan in the status document."""
    destroys: bool = False


def _start_of(command: Next) -> str:
    return command.value.partition("{")[0]


def _advised(*kinds: Next) -> Fits:
    starts = tuple(map(_start_of, kinds))

    def fits(task: Json) -> bool:
        commands = [task["next"] or "", *(choice["command"] for choice in task["choices"])]
        # Work that needs more files allowed would only be rejected again.
        return any(each.startswith(starts) and "--allow=" not in each for each in commands)

    return fits


def awaits_review(task: Json) -> bool:
    """A change, an agent's finding that none is needed, or work that lacks a sign-off."""
    if task["state"] != "needs_parent":
        return False
    return _advised(Next.READ_CHANGE, Next.APPROVE)(task) or " signoff --task " in (task["next"] or "")


def _is_under_way(task: Json) -> bool:
    return task["state"] in _UNDER_WAY or _advised(Next.CANCEL)(task)


def _has_landed(task: Json) -> bool:
    return task["state"] == "completed" and not task["changed_nothing"]


def _may_launch(plan: Json) -> bool:
    """Only a plan that a daemon has is said to be `idle` or not."""
    return "idle" in plan and plan["state"] in ("running", "waiting", "needs_parent")


def _is_paused(plan: Json) -> bool:
    return bool(plan["state"] == "paused")


def _waits_to_be_run(plan: Json) -> bool:
    return not _is_paused(plan) and any("run" in remedies(each) for each in (plan, *plan["tasks"]))


def remedies(entry: Json) -> list[str]:
    """The actions on the whole plan that would help a task or a plan that waits."""
    if entry["state"] == "paused":
        return ["resume"]
    if entry["waits_for"] == "limit":
        return ["raise"]
    is_advised = (entry["next"] or "").startswith(_start_of(Next.RUN))
    return ["run"] if is_advised or entry["state"] == "stopped" else []


def _has_runs(plan: Json) -> bool:
    return plan["state"] == "running" or any(task["state"] in _UNDER_WAY for task in plan["tasks"])


def _has_a_budget(plan: Json) -> bool:
    return bool(plan["limits"]) and plan["state"] != "completed"


TASK_ACTIONS = {
    "retry": Action("Retry", on_tasks.ask_retry, on_tasks.retry, _advised(Next.RETRY)),
    "recheck": Action("Recheck", None, on_tasks.recheck, _advised(Next.RECHECK)),
    "say": Action("Say", on_tasks.ask_say, on_tasks.say, lambda _: True),
    "cancel": Action("Cancel", on_tasks.ask_cancel, on_tasks.cancel, _is_under_way, destroys=True),
    "undo": Action("Undo", on_tasks.ask_undo, on_tasks.undo, _has_landed, destroys=True),
    # Only the review offers these, because they name the change that it shows.
    "approve": Action("Approve", on_tasks.ask_approve, on_tasks.approve),
    "send-back": Action("Send back", on_tasks.ask_send_back, on_tasks.send_back),
}
PLAN_ACTIONS = {
    "pause": Action("Pause", None, on_plans.pause, _may_launch),
    "resume": Action("Resume", on_plans.ask_resume, on_plans.resume, _is_paused),
    "run": Action("Run", on_plans.ask_run, on_plans.run, _waits_to_be_run),
    "add": Action("Add a task", on_plans.ask_add, on_plans.add, lambda plan: bool(plan["tasks"])),
    "raise": Action("Raise a budget", on_plans.ask_raise, on_plans.raise_budget, _has_a_budget),
    "cancel-all": Action("Cancel all", on_plans.ask_cancel, on_plans.cancel, _has_runs, destroys=True),
}
ACTIONS = TASK_ACTIONS | PLAN_ACTIONS
