"""How a runner shows that it lives, and finds that its controller is gone when no end of input says so."""

from __future__ import annotations

import io
import os
import select
import time
from collections.abc import Callable
from typing import Any

from ..util import frames
from ..util.frames import Frame

BEAT_ID = -1
BEATS_PER_SILENCE = 3
DEFAULT_SILENCE_S = 30.0
_SILENCES_ENDURED = 4  # The controller gives up first, as it can say why and connect again.


class Heartbeat(io.RawIOBase):
    """Standard input, which raises `TimeoutError` once the controller has long been silent."""

    def __init__(self) -> None:
        self._silence_s = DEFAULT_SILENCE_S
        self._buffered = io.BufferedReader(self)

    def next_request(self) -> Frame | None:
        while (frame := frames.read(self._buffered)) and frame.header["id"] == BEAT_ID:
            self._silence_s = frame.header["silence_s"]
        return frame

    def beat(self, send: Callable[[bytes], None]) -> None:
        """Never returns."""
        while True:
            time.sleep(self._silence_s / BEATS_PER_SILENCE)
            send(frames.encode(Frame({"id": BEAT_ID})))

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        limit_s = self._silence_s * _SILENCES_ENDURED
        if not select.select([0], [], [], limit_s)[0]:
            raise TimeoutError(f"the controller was silent for {limit_s:g} s")
        return os.readv(0, [buffer])
