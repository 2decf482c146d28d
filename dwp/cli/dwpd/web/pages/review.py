"""The review: all that waits for a person in every plan, and one of those changes in full."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dwp.cli.dwpd.status import labelled
from dwp.cli.dwpd.steering.review import verdict_in_words
from dwp.cli.dwpd.web.open_plans import current_plan
from dwp.cli.dwpd.web.pages.diff import draw_patch
from dwp.cli.dwpd.web.visit import Visit, folder_of, key_of
from dwp.control.wire import Json
from dwp.errors import DwpError
from dwp.supervisor.launch.messages import text_of
from dwp.supervisor.review.approval import run_to_approve
from dwp.supervisor.state.review import reviews
from dwp.supervisor.views import review as view


class Waiting(NamedTuple):
    plan: str
    folder: str
    task: str
    title: str
    change: str


def draw(visit: Visit) -> str:
    """A refresh merges only the list. The diff is no part of the page, and is fetched once."""
    waiting = [each for plan in labelled(visit.status)["plans"] for each in _waiting_in(plan)]
    named = visit.request.path_params.get("plan"), visit.request.path_params.get("task")
    shown = next((each for each in waiting if (key_of(each.folder), each.task) == named), None)
    is_gone = shown is None and any(named)
    shown = shown or next(iter(waiting), None)
    entry = _entry(Path(shown.folder), shown.task, None) | {"asked": _last_message(shown)} if shown else None
    values = {"changes": waiting, "shown": shown, "entry": entry, "verdict_in_words": verdict_in_words}
    return visit.render("review.html", gone=named[1] if is_gone else None, **values)


def draw_diff(visit: Visit) -> str:
    """The diff that is on record for the change that the address names, and for no other."""
    named, query = visit.request.path_params, visit.request.query_params
    entry = _entry(folder_of(named["plan"]), named["task"], query.get("version", ""))
    return draw_patch(visit, entry["diff"])


def _waiting_in(status: Json) -> list[Waiting]:
    """The overview says why a plan cannot be read."""
    if any(task["state"] == "needs_parent" for task in status["tasks"]):
        with suppress(DwpError, OSError), current_plan(Path(status["folder"])) as plan:
            tasks, where = plan.state.contract.task_by_id, (status["plan"], status["folder"])
            runs = view.waiting(plan)
            return [Waiting(*where, run.task, tasks[run.task].title, reviews.change_of(run)) for run in runs]
    return []


def _entry(folder: Path, task: str, change: str | None) -> Json:
    with current_plan(folder) as plan:
        return view.entry(plan, run_to_approve(plan.ledger, task, change))


def _last_message(shown: Waiting) -> str | None:
    """What a person last said to the task's agent, which the change should answer."""
    with suppress(DwpError), current_plan(Path(shown.folder)) as plan:
        if said := plan.state.messages_of(shown.task):
            return plan.redacted(text_of(plan, said[-1]))
    return None
