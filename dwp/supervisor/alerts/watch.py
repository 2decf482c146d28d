"""Watching a supervisor for alerts, sending them, and remembering that they went out."""

import json
import math
import os
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Literal

import anyio
import structlog
from anyio.abc import TaskGroup
from anyio.to_thread import run_sync
from pydantic import BaseModel

from dwp.record.format.encoding import JsonObject, write_atomic
from dwp.supervisor.alerts import delivery
from dwp.supervisor.alerts.delivery import Notifier
from dwp.supervisor.alerts.rules import Alert, AlertMemory, SentAlert
from dwp.supervisor.daemon import Supervisor
from dwp.supervisor.jobs import describe
from dwp.supervisor.lane import Lane
from dwp.supervisor.views import status
from dwp_transports.hosts import Changes

FILE_NAME = "alerts.json"
CHECK_GAP_S = 1
RETRY_S = 300
SETTLE_S = 5
SENDING_AT_ONCE = 4

log = structlog.get_logger()


class _File(BaseModel):
    version: Literal[1] = 1
    said: dict[str, SentAlert] = {}


@asynccontextmanager
async def alerting(supervisor: Supervisor, *, warn: Callable[[str], None]) -> AsyncIterator[None]:
    """Send alerts meanwhile. Leaving the block checks once more, and waits a bounded time for deliveries."""
    sent = await run_sync(_load, supervisor.home / FILE_NAME, warn)
    async with anyio.create_task_group() as sending:
        watch = _Watch(supervisor, sent, sending, warn)
        for problem in await watch.take_notifiers():
            warn(problem)
        supervisor.on_reload.append(watch.take_notifiers)
        async with anyio.create_task_group() as checking:
            checking.start_soon(watch.keep_checking)
            yield
            checking.cancel_scope.cancel()
        if not watch.notifiers:
            return
        await supervisor.feed.until(lambda: not any(map(_is_settling, supervisor.lanes.values())), SETTLE_S)
        await watch.check()
        sending.cancel_scope.deadline = anyio.current_time() + delivery.TIMEOUT_S + 1


def _is_settling(lane: Lane) -> bool:
    """Whether it was woken with nothing to do. Its status says how it ended only once it is idle again."""
    at_work = any(each.state in ("ready", "running", "landing") for each in lane.statuses.values())
    return lane.plan.mode == "driven" and not lane.idle and not at_work


class _Watch:
    def __init__(
        self,
        supervisor: Supervisor,
        sent: dict[str, SentAlert],
        sending: TaskGroup,
        warn: Callable[[str], None],
    ) -> None:
        self._supervisor = supervisor
        self.notifiers: dict[str, Notifier] = {}
        self._reloads = Changes()
        self._send_limits: dict[str, anyio.Semaphore] = defaultdict(lambda: anyio.Semaphore(SENDING_AT_ONCE))
        self._sending = sending
        self._warn = warn
        self._path = supervisor.home / FILE_NAME
        self._saved = sent
        self._saving = anyio.Lock()
        self._memory = AlertMemory(dict(sent))
        self._not_before: dict[str, float] = {}
        self._problem: str | None = None

    async def take_notifiers(self) -> list[str]:
        """Use those of the daemon's present settings, and return what is wrong with any of them."""
        self.notifiers, problems = await run_sync(_usable_notifiers, self._supervisor.fleet.settings.notify)
        self._not_before.clear()  # An alert that the old ones could not deliver need not wait.
        self._reloads.notify()
        return problems

    async def keep_checking(self) -> None:
        cursor = None
        while True:
            while not self.notifiers:
                await self._reloads.wait()
            clock_matters = self._not_before or self._problem or self._memory.is_timing()
            news = await self._supervisor.feed.read(cursor, wait_s=0 if clock_matters else math.inf)
            cursor = news.cursor
            # The gap bounds the cost on a busy daemon, and lets a state that lasts a moment pass unreported.
            await anyio.sleep(CHECK_GAP_S)
            await self.check()

    async def check(self) -> None:
        try:
            now = time.monotonic()
            self._not_before = {key: at for key, at in self._not_before.items() if at > now}
            for alert in self._memory.due(self._status()):
                if alert.key not in self._not_before:
                    self._not_before[alert.key] = now + RETRY_S
                    for name, notifier in self.notifiers.items():
                        self._sending.start_soon(self._send, name, notifier, alert)
            await self._save()
            self._problem = None
        except Exception as error:  # A failure of the alerts must not end the daemon.
            if self._problem != (problem := describe(error)):
                self._warn(f"alerts may be missed or repeated: {problem}")
            self._problem = problem

    def _status(self) -> JsonObject:
        """The status document without its delegations, which grow with a plan's history."""
        supervisor = self._supervisor
        plans = [
            status.of_lane(lane) | {"driven": lane.plan.mode == "driven"}
            for lane in supervisor.lanes.values()
        ]
        plans += [each.entry() | {"driven": each.is_driven} for each in supervisor.finished.values()]
        plans += [
            {
                "folder": str(folder),
                "state": "error",
                "reason": why,
                "next": None,
                "waits_for": None,
                "tasks": [],
            }
            for folder, why in supervisor.unopened.items()
        ]
        return {
            "now": time.monotonic(),
            "daemon": status.of_daemon(supervisor),
            "plans": plans,
            "hosts": status.of_hosts(supervisor.fleet),
        }

    async def _send(self, name: str, notifier: Notifier, alert: Alert) -> None:
        try:
            async with self._send_limits[name]:
                await delivery.deliver(notifier, delivery.message(alert))
            self._memory.mark_sent(alert)
            self._not_before.pop(alert.key, None)
            await self._save()
            log.info("alerted", notifier=name, kind=alert.kind)
        except Exception as error:
            self._warn(f"alert to {name}: {describe(error)}")

    async def _save(self) -> None:
        async with self._saving:  # Without the lock, an older memory could be written over a newer one.
            if (sent := dict(self._memory.sent)) != self._saved:
                await run_sync(write_atomic, self._path, json.dumps(_File(said=sent).model_dump()).encode())
                self._saved = sent


def _load(path: Path, warn: Callable[[str], None]) -> dict[str, SentAlert]:
    try:
        sent = _File.model_validate(json.loads(path.read_bytes())).said
    except FileNotFoundError:
        return {}
    except (OSError, ValueError):
        warn(f"{path} is damaged or of another version, so earlier alerts may be repeated")
        return {}
    return {key: each for key, each in sent.items() if not each.folder or os.access(each.folder, os.F_OK)}


def _usable_notifiers(listed: Sequence[Notifier]) -> tuple[dict[str, Notifier], list[str]]:
    notifiers, problems = {}, []
    for index, notifier in enumerate(listed):
        if problem := delivery.why_unusable(notifier):
            problems.append(f"dwpd.notify.{index} {problem}")
        else:
            notifiers[f"dwpd.notify.{index}"] = notifier
    return notifiers, problems
