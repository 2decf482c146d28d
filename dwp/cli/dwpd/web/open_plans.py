"""Plans that are kept open, so that a drawing reads only what a journal has gained."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from dwp.cli.dwpd.web.reading import MAX_RECORD_AGE_S
from dwp.errors import DwpError
from dwp.home import state_directory
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp.supervisor.store import Store


class _OpenPlan:
    def __init__(self, folder: Path) -> None:
        self.lock = threading.Lock()
        self._folder = folder
        self._plan: PlanContext | None = None
        self._opened_at = 0.0

    def current(self) -> PlanContext:
        """A journal does not show that the settings have changed, or that the plan has another branch."""
        plan, self._plan = self._plan, None
        if plan and time.monotonic() - self._opened_at < MAX_RECORD_AGE_S:
            with suppress(DwpError, OSError):  # Another plan may have taken its folder.
                plan.ledger.refresh()
                if not plan.is_replaced() and plan.store.plans().get(self._folder) == plan.known:
                    self._plan = plan
        if self._plan is None:
            self._plan = PlanContext(self._folder, Store(state_directory()))
            self._opened_at = time.monotonic()
        return self._plan


_open_plan = lru_cache(maxsize=32)(_OpenPlan)


@contextmanager
def current_plan(folder: Path) -> Iterator[PlanContext]:
    """Read its state only within this, since another thread may bring it up to date afterwards. Blocks."""
    opened = _open_plan(folder)
    with opened.lock:
        yield opened.current()
