"""Watching a supervisor for alerts, sending them, and remembering that they went out."""

import json
import os
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Literal

import anyio
import structlog
from anyio.abc import TaskGroup
from pydantic import BaseModel

from dwp.record.format.encoding import JsonObject, write_atomic
from dwp.supervisor.alerts import delivery
from dwp.supervisor.alerts.delivery import Notifier
from dwp.supervisor.alerts.rules import Alert, Memory, Said
from dwp.supervisor.daemon import Supervisor
from dwp.supervisor.jobs import describe
from dwp.supervisor.lane import Lane
from dwp.supervisor.settings import load_settings
from dwp.supervisor.views import status

LOOK_S = 1
RETRY_S = 300
SETTLE_S = 5
SENDING_AT_ONCE = 4

log = structlog.get_logger()


class _File(BaseModel):
    version: Literal[1] = 1
    said: dict[str, Said] = {}


@asynccontextmanager
async def alerting(supervisor: Supervisor, *, warn: Callable[[str], None]) -> AsyncIterator[None]:
    """Send alerts meanwhile. Leaving the block takes a last look, and waits a bounded time for deliveries."""
    notifiers = {}
    for index, notifier in enumerate(load_settings(None)[0].notify):
        if problem := delivery.why_unusable(notifier):
            warn(f"dwpd.notify.{index} {problem}")
        else:
            notifiers[f"dwpd.notify.{index}"] = notifier
    if not notifiers:
        yield
        return
    async with anyio.create_task_group() as sending:
        watch = _Watch(supervisor, notifiers, sending, warn)
        async with anyio.create_task_group() as looking:
            looking.start_soon(watch.keep_looking)
            yield
            looking.cancel_scope.cancel()
        with anyio.move_on_after(SETTLE_S):
            while any(map(_is_settling, supervisor.lanes.values())):
                await anyio.sleep(0.02)
        watch.look()
        sending.cancel_scope.deadline = anyio.current_time() + delivery.TIMEOUT_S + 1


def _is_settling(lane: Lane) -> bool:
    """Woken with nothing to do: until it is idle again, its status does not say how it ended."""
    at_work = any(each.state in ("ready", "running", "landing") for each in lane.statuses.values())
    return lane.plan.mode == "driven" and not lane.idle and not at_work


class _Watch:
    def __init__(
        self,
        supervisor: Supervisor,
        notifiers: dict[str, Notifier],
        sending: TaskGroup,
        warn: Callable[[str], None],
    ) -> None:
        self._supervisor = supervisor
        self._notifiers = notifiers
        self._turns = {name: anyio.Semaphore(SENDING_AT_ONCE) for name in notifiers}
        self._sending = sending
        self._warn = warn
        self._path = supervisor.home / "alerts.json"
        self._saved = self._load()
        self._memory = Memory(dict(self._saved))
        self._not_before: dict[str, float] = {}
        self._problem: str | None = None

    async def keep_looking(self) -> None:
        while True:
            await anyio.sleep(LOOK_S)
            self.look()

    def look(self) -> None:
        try:
            now = time.monotonic()
            self._not_before = {key: at for key, at in self._not_before.items() if at > now}
            for alert in self._memory.unsaid(self._status()):
                if alert.key not in self._not_before:
                    self._not_before[alert.key] = now + RETRY_S
                    for name in self._notifiers:
                        self._sending.start_soon(self._send, name, alert)
            self._save()
            self._problem = None
        except Exception as error:  # Alerts are never worth the daemon.
            if self._problem != (problem := describe(error)):
                self._warn(f"alerts may be missed or repeated: {problem}")
            self._problem = problem

    def _status(self) -> JsonObject:
        """The status document less its delegations, which grow with a plan's history."""
        supervisor = self._supervisor
        plans = [
            status.of_lane(lane) | {"driven": lane.plan.mode == "driven"}
            for lane in supervisor.lanes.values()
        ]
        plans += [
            {"folder": str(folder), "state": "error", "reason": why, "next": None, "tasks": []}
            for folder, why in supervisor.unopened.items()
        ]
        return {
            "now": time.monotonic(),
            "daemon": status.of_daemon(supervisor),
            "plans": plans,
            "hosts": status.of_hosts(supervisor.fleet),
        }

    async def _send(self, name: str, alert: Alert) -> None:
        try:
            async with self._turns[name]:
                await delivery.deliver(self._notifiers[name], delivery.message(alert))
            self._memory.note(alert)
            self._not_before.pop(alert.key, None)
            self._save()
            log.info("alerted", notifier=name, kind=alert.kind)
        except Exception as error:
            self._warn(f"alert to {name}: {describe(error)}")

    def _load(self) -> dict[str, Said]:
        try:
            said = _File.model_validate(json.loads(self._path.read_bytes())).said
        except FileNotFoundError:
            return {}
        except (OSError, ValueError):
            self._warn(f"{self._path} is damaged or of another version, so earlier alerts may be repeated")
            return {}
        return {key: each for key, each in said.items() if not each.folder or os.access(each.folder, os.F_OK)}

    def _save(self) -> None:
        if self._memory.said != self._saved:
            write_atomic(self._path, json.dumps(_File(said=self._memory.said).model_dump()).encode())
            self._saved = dict(self._memory.said)
