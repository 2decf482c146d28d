"""When some work last showed a sign of life: output, CPU time or a changed file.

Healthy work may lack any two of them, so only the lack of all three means a stall.
"""

from __future__ import annotations

import os
import time
from collections import deque
from contextlib import suppress
from itertools import islice
from pathlib import Path

SAMPLE_EVERY_S = 2.0
# Of one core. A shell that polls twenty times a second uses a few hundredths.
BUSY_SHARE = 0.1
FILES_PER_SAMPLE = 10_000


class ActivitySampler:
    """The costly signs of one piece of work, from one sample to the next."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._unvisited: deque[str] = deque()
        self._baseline: tuple[float, float] | None = None

    def latest(self, cpu_s: float, files: int) -> float:
        """The time of the latest sign that this sample shows, or 0. It looks at about `files` files."""
        now = time.monotonic()
        before, self._baseline = self._baseline, (now, cpu_s)
        if before and cpu_s - before[1] > BUSY_SHARE * (now - before[0]):
            return time.time()
        return min(self._latest_change(files), time.time())

    def _latest_change(self, files: int) -> float:
        """Go on from where the last walk stopped, so that a large tree is covered in time."""
        latest = 0.0
        if not self._unvisited:
            self._unvisited.append(str(self._folder))
        while self._unvisited and files > 0:
            folder = self._unvisited.popleft()
            files -= 1
            with suppress(OSError), os.scandir(folder) as entries:
                # Unlike an mtime, a ctime cannot be set by an archive that is being unpacked.
                latest = max(latest, Path(folder).stat().st_ctime)
                for entry in islice(entries, FILES_PER_SAMPLE):
                    files -= 1
                    if entry.is_dir(follow_symlinks=False):
                        self._unvisited.append(entry.path)
                    else:
                        latest = max(latest, entry.stat(follow_symlinks=False).st_ctime)
        return latest
