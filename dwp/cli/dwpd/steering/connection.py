"""The connection to a daemon that `dwpd mcp` and `dwpd web` keep.

If no daemon is running, the server is one, as any command would be. But a server may last for days,
so it is the daemon only while a call or a plan needs one. In between, `dwpd serve` is free to start.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from dwp.cli.dwpd.steering import runs
from dwp.cli.terminal import complain
from dwp.control.session import Session
from dwp.control.wire import Json
from dwp.errors import DwpError

NEWS_WAIT_S = 2


@dataclass(eq=False)
class _Duty:
    """A plan that has work under way."""

    driven_by: Json | None
    """The daemon that was asked to run the plan. If there is none, only what is in flight is seen to."""


class Connection:
    """Any thread may use it."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self._lock = threading.Lock()
        self._session = Session(home)
        self._users = 0
        self._duties: dict[Path, _Duty] = {}
        self._launching: list[Path] = []

    @contextmanager
    def session(self) -> Iterator[Session]:
        """All who overlap share one session, and the last to leave ends it."""
        with self._lock:
            self._users += 1
            session = self._session
        try:
            yield session
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._session = Session(self._home)
                    session.close()

    def close(self) -> None:
        """Stop being the daemon. Agents go on, and the next daemon picks them up."""
        with self._lock:
            self._duties.clear()
            self._session.close()

    @contextmanager
    def launching(self, folder: Path) -> Iterator[None]:
        """The daemon calls a plan idle while a launch checks the branch, so `follow` must be told of it."""
        self._launching.append(folder)
        try:
            yield
        finally:
            self._launching.remove(folder)

    def keep_going(self, folder: Path, *, drive: bool = False) -> None:
        """See that the plan has a daemon until it is idle. Call it in the session that set the work going.

        With `drive`, any daemon that takes over meanwhile is also asked to run the plan.
        """
        held = ExitStack()
        session = held.enter_context(self.session())
        with self._lock:
            earlier = self._duties.get(folder)
            duty = _Duty(session.daemon if drive else earlier.driven_by if earlier else None)
            # A new duty replaces the earlier one, which may already have seen the plan idle.
            self._duties[folder] = duty
        threading.Thread(target=self._attend, args=(held, session, folder, duty), daemon=True).start()

    def keep_until_settled(self, folder: Path, run_id: str) -> None:
        """See that the plan has a daemon until this run has landed, or needs a person again."""
        held = ExitStack()
        session = held.enter_context(self.session())

        def attend() -> None:
            with held:
                try:
                    runs.wait(session, folder, run_id)
                except (DwpError, OSError) as error:
                    complain(f"warning: {run_id} is no longer followed: {error}")

        threading.Thread(target=attend, daemon=True).start()

    def follow(self, session: Session, folder: Path, *, tasks: bool) -> Iterator[Json]:
        """The plan's progress: at once, and then after each change or a short wait."""
        cursor = None
        while True:
            cursor = session.ask("events", since=cursor, plan=str(folder), wait_s=NEWS_WAIT_S)["cursor"]
            is_launching = folder in self._launching
            plan = session.ask("progress", plan=str(folder), tasks=tasks)
            duty = self._duties.get(folder)
            if duty and duty.driven_by not in (None, session.daemon):
                runs.run_unless_paused(session, folder)
                duty.driven_by, cursor = session.daemon, None
            elif is_launching and plan["idle"]:
                yield plan | {"idle": False, "state": "running", "reason": None}
            else:
                yield plan

    def _attend(self, held: ExitStack, session: Session, folder: Path, duty: _Duty) -> None:
        with held:
            try:
                for plan in self.follow(session, folder, tasks=False):
                    if plan["idle"] or self._duties.get(folder) is not duty:
                        break
            except (DwpError, OSError) as error:
                complain(f"warning: {folder.name} is no longer followed: {error}")
            finally:
                with self._lock:
                    if self._duties.get(folder) is duty:
                        del self._duties[folder]
