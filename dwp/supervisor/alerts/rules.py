"""What is worth an alert, and whether it has been sent: pure functions of the status document."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

from pydantic import BaseModel

from dwp.record.format.encoding import JsonObject, sha256_hex

HOST_PATIENCE_S = 120
ERROR_PATIENCE_S = 15
CALM_S = 60
WORDING = 2
"""A cause is known by the words of its reason, so raise this in a release that rewords the reasons."""

Kind = Literal["needs_person", "limit_exhausted", "host_lost", "plan_finished"]

# This matches dates, and words that name a task or criterion or hold a number, as ids, times and counts do.
_PARTICULARS = re.compile(r"[A-Z][a-z]{2} +\d\S*|(?<!\S)(?=\S*?(?:\d|\b(?:T|AC)-))\S+")


@dataclass(frozen=True)
class Alert:
    kind: Kind
    cause: str
    """It stays the same for as long as the same thing is wrong."""
    reason: str
    next: str | None = None
    folder: str | None = None
    host: str | None = None
    tasks: tuple[str, ...] = ()
    patience_s: float = 0
    """How long its cause must last before it is sent."""
    ends_alone: bool = False
    """It is over once it has been gone for a while, even though no task has completed."""

    @property
    def key(self) -> str:
        return sha256_hex(ascii((self.kind, self.folder, self.cause)).encode())[:16]


class SentAlert(BaseModel):
    """An alert that went out, and the number of its plan's completed tasks when its cause was last seen."""

    folder: str | None
    progress: int
    ends_alone: bool
    wording: int = 1


class AlertMemory:
    """Tells new causes from those that were already reported. Only `sent` must outlast the daemon."""

    def __init__(self, sent: dict[str, SentAlert]) -> None:
        self.sent = sent
        self._present_since: dict[str, float] = {}
        self._absent_since: dict[str, float] = {}
        self._progress: dict[str | None, int] = {}

    def due(self, status: JsonObject) -> list[Alert]:
        now: float = status["now"]
        present = {alert.key: alert for alert in causes(status)}
        # A plan that cannot be read lists no tasks, which says nothing of its progress.
        readable = {plan["folder"]: _progress(plan) for plan in status["plans"] if plan["tasks"]}
        self._progress = {None: 0} | readable
        self._recognise_reworded(present)
        self._present_since = {key: self._present_since.get(key, now) for key in present}
        self._absent_since = {key: self._absent_since.get(key, now) for key in self.sent.keys() - present}
        for key, sent in list(self.sent.items()):
            if (progress := self._progress.get(sent.folder)) is None:
                continue
            if key in present:
                self.sent[key] = sent.model_copy(update={"progress": progress})
            elif progress > sent.progress or (sent.ends_alone and now - self._absent_since[key] >= CALM_S):
                del self.sent[key]
        return [
            alert
            for key, alert in present.items()
            if key not in self.sent and now - self._present_since[key] >= alert.patience_s
        ]

    def _recognise_reworded(self, present: dict[str, Alert]) -> None:
        """After an upgrade, a plan that has not moved on is taken to wait for what it waited for before."""
        for key, sent in list(self.sent.items()):
            if (
                sent.wording < WORDING
                and key not in present
                and self._progress.get(sent.folder) == sent.progress
            ):
                unsent = (each for each in present.values() if each.key not in self.sent)
                if same := next((each for each in unsent if each.folder == sent.folder), None):
                    del self.sent[key]
                    self.mark_sent(same)

    def is_timing(self) -> bool:
        """Whether the passing of time alone may make an alert due, or let one be forgotten."""
        calming = (sent for key, sent in self.sent.items() if key not in self._present_since)
        return bool(self._present_since.keys() - self.sent.keys()) or any(
            sent.ends_alone and sent.folder in self._progress for sent in calming
        )

    def mark_sent(self, alert: Alert) -> None:
        progress = self._progress.get(alert.folder, 0)
        self.sent[alert.key] = SentAlert(
            folder=alert.folder, progress=progress, ends_alone=alert.ends_alone, wording=WORDING
        )


def causes(status: JsonObject) -> list[Alert]:
    """One alert for each cause. A plan with `driven` false is in a person's hands, and is left to them."""
    found = [_host_lost(host) for host in status["hosts"] if host["state"] != "up"]
    for plan in status["plans"]:
        alerts = _merge_alike(_of_plan(plan, resident=status["daemon"]["resident"]))
        found += [replace(alert, folder=plan["folder"]) for alert in alerts]
    return found


def _host_lost(host: JsonObject) -> Alert:
    name, reason = host["name"], host["reason"] or "it has yet to answer"
    return Alert(
        "host_lost", name, reason, "dwpd status", host=name, patience_s=HOST_PATIENCE_S, ends_alone=True
    )


def _of_plan(plan: JsonObject, *, resident: bool) -> Iterator[Alert]:
    for task in plan["tasks"]:
        # A task that waits for a host is covered by the alert about that host.
        if task["state"] == "running" and task["next"] and task["waits_for"] != "host":
            # Each pane needs its own visit, and may ask the same again once it has had its answer.
            in_pane = task["waits_for"] == "pane"
            cause = f"{task['id'] if in_pane else ''} {_without_particulars(task['reason'])}"
            yield replace(_needs_person(task, task["id"]), cause=cause, ends_alone=in_pane)
    if not plan.get("driven", True):
        return
    for entry in plan, *plan["tasks"]:
        if entry.get("waits_for") == "pull_request":
            # Each pull request is news, and its address is in the reason.
            yield replace(_needs_person(entry, *filter(None, [entry.get("id")])), cause=entry["reason"])
    if plan["state"] == "completed":
        done = _progress(plan)
        yield Alert(
            "plan_finished",
            str(done),
            f"{done} of {done} tasks are complete on {plan.get('base') or plan['branch']}",
        )
        return
    # A daemon that lasts for one command ends before the alert about a host is due, so it must speak now.
    if plan["state"] == "error" and not (resident and plan["waits_for"] == "host"):
        yield replace(_needs_person(plan), patience_s=ERROR_PATIENCE_S if resident else 0)

    waiting = [task for task in plan["tasks"] if task["state"] == "needs_parent"]
    for task in waiting:
        if task["waits_for"] == "review":
            # Each change is news, and its id is in the reason.
            yield replace(_needs_person(task, task["id"]), cause=task["reason"])
        elif task["waits_for"] != "limit":
            yield _needs_person(task, task["id"])
    yield from _limit_exhausted(plan, [task for task in waiting if task["waits_for"] == "limit"])
    if plan["state"] == "needs_parent" and plan["reason"] and not waiting:
        yield _needs_person(plan)


def _limit_exhausted(plan: JsonObject, waiting: list[JsonObject]) -> Iterator[Alert]:
    # While agents run, a refusal may rest on reservations that they will give back.
    if waiting and (plan["state"] == "needs_parent" or any(row["held"] for row in plan["limits"])):
        # A limit that was raised and is exhausted again is news.
        cause = repr([(row["limit_id"], row["limit"]) for row in plan["limits"]])
        tasks = tuple(task["id"] for task in waiting)
        yield Alert("limit_exhausted", cause, waiting[0]["reason"], waiting[0]["next"], tasks=tasks)


def _needs_person(entry: JsonObject, *tasks: str) -> Alert:
    reason = entry["reason"] or ""
    return Alert("needs_person", _without_particulars(reason), reason, entry["next"], tasks=tasks)


def _merge_alike(alerts: Iterable[Alert]) -> list[Alert]:
    alike: dict[tuple[Kind, str], list[Alert]] = {}
    for alert in alerts:
        alike.setdefault((alert.kind, alert.cause), []).append(alert)
    return [
        replace(group[0], tasks=tuple(task for alert in group for task in alert.tasks))
        for group in alike.values()
    ]


def _without_particulars(reason: str) -> str:
    """Leave out of a reason what differs from one try, or one task, to the next."""
    return " ".join(_PARTICULARS.sub("", reason).split())


def _progress(plan: JsonObject) -> int:
    return sum(task["state"] == "completed" for task in plan["tasks"])
