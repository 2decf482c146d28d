"""What is worth an alert, and whether it has been said: pure functions of the status document."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

from pydantic import BaseModel

from dwp.record.format.encoding import JsonObject, sha256_hex

HOST_PATIENCE_S = 120
ERROR_PATIENCE_S = 15
CALM_S = 60

Kind = Literal["needs_person", "limit_exhausted", "host_lost", "plan_finished"]

# Dates, and words that name a task or criterion or hold a number, as ids, times and counts do.
_PARTICULARS = re.compile(r"[A-Z][a-z]{2} +\d\S*|(?<!\S)(?=\S*?(?:\d|\b(?:T|AC)-))\S+")


@dataclass(frozen=True)
class Alert:
    kind: Kind
    cause: str
    """The same for as long as the same thing is wrong."""
    reason: str
    next: str | None = None
    folder: str | None = None
    host: str | None = None
    tasks: tuple[str, ...] = ()
    patience_s: float = 0
    """How long it must last to be worth a word."""
    ends_alone: bool = False
    """It is over once it has been gone for a while, even though no task has completed."""

    @property
    def key(self) -> str:
        return sha256_hex(ascii((self.kind, self.folder, self.cause)).encode())[:16]


class Said(BaseModel):
    """An alert that went out, and the number of its plan's completed tasks when its cause was last seen."""

    folder: str | None
    progress: int
    ends_alone: bool


class Memory:
    """Tells new causes from those that have been said. Only `said` need outlast the daemon."""

    def __init__(self, said: dict[str, Said]) -> None:
        self.said = said
        self._present_since: dict[str, float] = {}
        self._absent_since: dict[str, float] = {}
        self._progress: dict[str | None, int] = {}

    def unsaid(self, status: JsonObject) -> list[Alert]:
        now: float = status["now"]
        present = {alert.key: alert for alert in causes(status)}
        # A plan that cannot be read lists no tasks, which says nothing of its progress.
        readable = {plan["folder"]: _progress(plan) for plan in status["plans"] if plan["tasks"]}
        self._progress = {None: 0} | readable
        self._present_since = {key: self._present_since.get(key, now) for key in present}
        self._absent_since = {key: self._absent_since.get(key, now) for key in self.said.keys() - present}
        for key, said in list(self.said.items()):
            if (progress := self._progress.get(said.folder)) is None:
                continue
            if key in present:
                self.said[key] = said.model_copy(update={"progress": progress})
            elif progress > said.progress or (said.ends_alone and now - self._absent_since[key] >= CALM_S):
                del self.said[key]
        return [
            alert
            for key, alert in present.items()
            if key not in self.said and now - self._present_since[key] >= alert.patience_s
        ]

    def note(self, alert: Alert) -> None:
        progress = self._progress.get(alert.folder, 0)
        self.said[alert.key] = Said(folder=alert.folder, progress=progress, ends_alone=alert.ends_alone)


def causes(status: JsonObject) -> list[Alert]:
    """One alert for each cause. A plan with `driven` false is in a person's hands, and is left to them."""
    away = [host for host in status["hosts"] if host["state"] != "up"]
    found = [_host_lost(host) for host in away]
    # What waits for a host is that host's alert. But a daemon of one command gives up on one that never
    # answered, and will not be there to say so later.
    echoes = [f"{host['name']} has been unreachable" for host in away]
    if status["daemon"]["resident"]:
        echoes += [f"host {host['name']} cannot be reached" for host in away]
    for plan in status["plans"]:
        found += [
            replace(alert, folder=plan["folder"])
            for alert in _shared(_of_plan(plan, resident=status["daemon"]["resident"]))
            if not alert.reason.startswith(tuple(echoes))
        ]
    return found


def _host_lost(host: JsonObject) -> Alert:
    name, reason = host["name"], host["reason"] or "it has yet to answer"
    return Alert(
        "host_lost", name, reason, "dwpd status", host=name, patience_s=HOST_PATIENCE_S, ends_alone=True
    )


def _of_plan(plan: JsonObject, *, resident: bool) -> Iterator[Alert]:
    for task in plan["tasks"]:
        if task["state"] == "running" and task["next"]:
            # Each pane needs its own visit, and may ask the same again once it has had its answer.
            in_pane = task["next"].startswith("dwpd attach")
            cause = f"{task['id'] if in_pane else ''} {_gist(task['reason'])}"
            yield replace(_needs_person(task, task["id"]), cause=cause, ends_alone=in_pane)
    if not plan.get("driven", True):
        return
    if plan["state"] == "completed":
        done = _progress(plan)
        yield Alert("plan_finished", str(done), f"{done} of {done} tasks are complete on {plan['branch']}")
        return
    if plan["state"] == "error":
        yield replace(_needs_person(plan), patience_s=ERROR_PATIENCE_S if resident else 0)

    waiting = [task for task in plan["tasks"] if task["state"] == "needs_parent"]
    for task in waiting:
        if not _waits_for_a_limit(task):
            yield _needs_person(task, task["id"])
    yield from _limit_exhausted(plan, [task for task in waiting if _waits_for_a_limit(task)])
    if plan["state"] == "needs_parent" and plan["reason"] and not waiting:
        yield _needs_person(plan)


def _limit_exhausted(plan: JsonObject, waiting: list[JsonObject]) -> Iterator[Alert]:
    # While agents run, a refusal may rest on reservations that they will give back.
    if waiting and (plan["state"] == "needs_parent" or any(row["held"] for row in plan["limits"])):
        # A limit that was raised and is exhausted again is news.
        cause = repr([(row["limit_id"], row["limit"]) for row in plan["limits"]])
        tasks = tuple(task["id"] for task in waiting)
        yield Alert("limit_exhausted", cause, waiting[0]["reason"], waiting[0]["next"], tasks=tasks)


def _waits_for_a_limit(task: JsonObject) -> bool:
    return any(words in (task["next"] or "") for words in (" amend --contract ", " recover --limit "))


def _needs_person(entry: JsonObject, *tasks: str) -> Alert:
    reason = entry["reason"] or ""
    return Alert("needs_person", _gist(reason), reason, entry["next"], tasks=tasks)


def _shared(alerts: Iterable[Alert]) -> list[Alert]:
    alike: dict[tuple[Kind, str], list[Alert]] = {}
    for alert in alerts:
        alike.setdefault((alert.kind, alert.cause), []).append(alert)
    return [
        replace(group[0], tasks=tuple(task for alert in group for task in alert.tasks))
        for group in alike.values()
    ]


def _gist(reason: str) -> str:
    """A reason less what differs from one try, or one task, to the next."""
    return " ".join(_PARTICULARS.sub("", reason).split())


def _progress(plan: JsonObject) -> int:
    return sum(task["state"] == "completed" for task in plan["tasks"])
