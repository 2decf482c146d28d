"""The overview: what needs a person, then the plans, the running agents and the hosts."""

from collections.abc import Iterable
from typing import NamedTuple

from dwp.cli.dwpd.display import needs_of
from dwp.cli.dwpd.status import labelled
from dwp.cli.dwpd.web.visit import Visit, key_of
from dwp.control.wire import Json


class Need(NamedTuple):
    plan: Json
    tasks: list[Json]  # none if it is the plan that waits
    reason: str
    command: str | None

    @property
    def key(self) -> str:
        """It stays the same from one update to the next."""
        return key_of(self.plan["folder"]) + (self.tasks[0]["id"] if self.tasks else "")


def needs_in(plans: Iterable[Json]) -> list[Need]:
    """Those of `dwpd status`, but with one for all of a plan's reviews, which have a view of their own."""
    needs = []
    for plan in plans:
        if reviews := [task for task in plan["tasks"] if task["waits_for"] == "review"]:
            reason = "their changes wait for your review" if reviews[1:] else reviews[0]["reason"]
            needs.append(Need(plan, reviews, reason, None))
        others = {task["id"]: task for task in plan["tasks"] if task["waits_for"] != "review"}
        for reason, command, ids in needs_of(plan | {"tasks": list(others.values())}):
            needs.append(Need(plan, [others[each] for each in ids], reason, command))
    return needs


def draw(visit: Visit) -> str:
    plans = labelled(visit.status)["plans"]
    return visit.render(
        "overview.html",
        needs=needs_in(plans),
        unfinished=[plan for plan in plans if plan["state"] != "completed"],
        finished=[plan for plan in reversed(plans) if plan["state"] == "completed"],
        names={plan["folder"]: plan["plan"] for plan in plans},
        running=[run for run in visit.status["delegations"] if run["state"] == "launched"],
        key_of=key_of,
    )
