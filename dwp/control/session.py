"""A command's connection to a daemon. If none is running, the command is the daemon until it ends."""

import os
import threading
import time
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Self

from dwp.control import client
from dwp.control.client import DaemonLost, NoDaemon
from dwp.control.wire import Json
from dwp.errors import DwpError
from dwp.home import StateDirInUse

if TYPE_CHECKING:
    from concurrent.futures import Future

HANDOVER_PATIENCE_S = 60
_UNREPEATABLE = ("delegate", "retry", "recheck")


class Session:
    """Several threads may ask at once."""

    def __init__(self, home: Path) -> None:
        self.daemon: Json | None = None
        """The daemon that answered last."""
        self._home = home
        self._own_daemon: Future[None] | None = None
        self._exits = ExitStack()
        self._becoming = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def is_served(self) -> bool:
        """Whether the daemon that answered last is `dwpd serve`, which outlasts this command."""
        return bool(self.daemon and self.daemon["resident"])

    def close(self) -> None:
        """If this process became the daemon, it stops being one."""
        self._exits.close()

    def ask(self, op: str, on_news: client.OnNews = lambda _: None, /, **arguments: object) -> Json:
        """If another command's daemon ends meanwhile, take over from it."""
        give_up = time.monotonic() + HANDOVER_PATIENCE_S
        while True:
            try:
                self.daemon, result = client.ask(self._home, op, on_news, **arguments)
            except (NoDaemon, DaemonLost) as error:
                if (isinstance(error, DaemonLost) and op in _UNREPEATABLE) or time.monotonic() > give_up:
                    raise
                if self._own_daemon and self._own_daemon.done():
                    self._own_daemon.result()
                if (self._own_daemon and self._own_daemon.done()) or self.is_served:
                    raise DwpError(
                        "the daemon has stopped", remedy="`dwpd status` shows what is left"
                    ) from error
                with self._becoming:
                    if self._own_daemon or not self._become_daemon():
                        time.sleep(0.02)
            else:
                return result

    def _become_daemon(self) -> bool:
        """False if another process has the state directory, and is about to listen or to leave."""
        refuse_delegates()
        import anyio
        from anyio.from_thread import start_blocking_portal

        from dwp.control.logs import log_to
        from dwp.control.server import serve

        with ExitStack() as stack:
            self._home.mkdir(mode=0o700, parents=True, exist_ok=True)
            log_to(stack.enter_context((self._home / "errors.log").open("a")), quiet=True)
            portal = stack.enter_context(start_blocking_portal())
            stopping, decided = portal.call(anyio.Event), threading.Event()
            own = portal.start_task_soon(
                lambda: serve(self._home, resident=False, stopping=stopping, on_ready=decided.set)
            )
            own.add_done_callback(lambda _: decided.set())
            stack.callback(portal.call, stopping.set)
            decided.wait()
            if own.done():
                if isinstance(own.exception(), StateDirInUse):
                    return False
                own.result()
            self._own_daemon, self._exits = own, stack.pop_all()
        return True


def enclosing_delegation() -> str | None:
    """The run that this process is part of, whatever has been done to its environment."""
    from dwp_transports.lineage import enclosing_run

    return os.environ.get("DWP_DELEGATION") or enclosing_run(os.getpid())


def refuse_delegates() -> None:
    """A delegate may not be a daemon."""
    if delegation := enclosing_delegation():
        raise DwpError(
            f"this is the delegate {delegation}, and a delegate steers and launches nothing",
            remedy="do the task here",
        )
