"""The program in the pane that a peer replies to. Herdr types each message in, and this stores it.

It never shows what it receives: text on its screen could match a dialog, and a blocked pane gets no reply.
"""

from __future__ import annotations

import os
import time
import tty
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ..run.directory import RunDir

READY = "dwpd inbox: the reply arrives here, unseen. Leave this pane open."
MAX_WAITING = 256
_MAX_BYTES = 1 << 16  # Over the protocol's limit, so a message that is cut here is still refused.
OPEN, CLOSE = b"\x1b[200~", b"\x1b[201~"


class Spool:
    """Messages on their way from the inbox to the keeper, a file each."""

    def __init__(self, folder: Path) -> None:
        self._folder = RunDir(folder)

    def put(self, text: str) -> None:
        if len(waiting := self._names()) < MAX_WAITING:
            number = max(time.time_ns(), int(waiting[-1].partition("-")[2]) + 1 if waiting else 0)
            self._folder.write(f"message-{number:020}", {"text": text})

    def take(self) -> Iterator[str]:
        for name in self._names():
            yield (self._folder.read(name) or {})["text"]
            (self._folder.path / f"{name}.json").unlink()

    def _names(self) -> list[str]:
        return sorted(file.stem for file in self._folder.path.glob("message-*.json"))


class Pastes:
    """Picks bracketed pastes out of a terminal's input, and drops the rest."""

    def __init__(self) -> None:
        self._pending = b""

    def add(self, chunk: bytes) -> list[bytes]:
        *closed, rest = (self._pending + chunk).split(CLOSE)
        start = rest.rfind(OPEN)
        rest = rest[start:] if start >= 0 else rest[-len(OPEN) :]
        self._pending = rest[:_MAX_BYTES] + rest[_MAX_BYTES:][-len(CLOSE) :]
        return [part.rpartition(OPEN)[2][:_MAX_BYTES] for part in closed if OPEN in part]


def main(folder: str, run_path: str) -> None:
    spool, pastes = Spool(Path(folder)), Pastes()
    tty.setraw(0)  # In line mode a long line is cut, and Ctrl-C would end us.
    os.write(1, f"\x1b[?2004h{READY}\r\n".encode())
    with suppress(OSError):  # The pane was closed.
        while chunk := os.read(0, _MAX_BYTES):
            for message in pastes.add(chunk):
                spool.put(message.decode(errors="replace"))
                RunDir(Path(run_path)).wake_keeper()
