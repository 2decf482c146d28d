"""Bounding the disk that agents' spares, the free worktrees of checks and the trash take on a host.

Measuring a worktree visits every file in it. So that is done in the background, only for one that has lain
unused for a while, and only once until it is used again. A worktree that goes straight to the next run is
never measured.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from .checks import store
from .worktree import spares, trash

SETTLE_S = 15


class _Unused(NamedTuple):
    since: float
    path: Path
    owner: str
    """That of a check's worktree. All spares have the empty one."""
    discard: Callable[[], None]


class UnusedWorktrees:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._most_mib: int | None = None
        self._sizes: dict[tuple[float, Path], int] = {}

    def keep_within(self, most_mib: int) -> None:
        """From now on, and in place of any earlier limit."""
        self._most_mib = most_mib

    def start(self) -> None:
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self) -> None:
        while True:
            with suppress(OSError):
                trash.empty(self._root)  # The first time, it has what a killed runner left.
                if self._most_mib is not None:
                    spares.discard(self._root, idle_s=spares.IDLE_S)
                    self.trim(self._most_mib, unused_since=time.time() - SETTLE_S)
            time.sleep(SETTLE_S)

    def trim(self, most_mib: int, *, unused_since: float) -> None:
        """Keep the most recently used that fit.

        Each owner's latest stays even if it does not fit, or a large project would be set up for every run.
        """
        settled = (each for each in self._unused() if each.since <= unused_since)
        known, self._sizes = self._sizes, {}
        room, owners = most_mib << 20, set()
        for each in sorted(settled, key=lambda each: each.since, reverse=True):
            key, must_stay = (each.since, each.path), most_mib > 0 and each.owner not in owners
            owners.add(each.owner)
            if must_stay or room > 0:
                self._sizes[key] = known[key] if key in known else _bytes_under(each.path)
                room -= self._sizes[key]
            if room <= 0 and not must_stay:
                each.discard()

    def _unused(self) -> Iterator[_Unused]:
        for since, path in spares.held(self._root):
            yield _Unused(since, path, "", partial(spares.discard_one, self._root, path))
        for since, path in store.free_worktrees(self._root):
            yield _Unused(since, path, store.owner_of(path), partial(store.discard_if_free, path))


def _bytes_under(top: Path) -> int:
    """A file with several hard links, as pnpm and uv make, counts by its share."""
    total = 0
    for folder, _, files in os.walk(top):
        with suppress(OSError):  # A run may claim the worktree meanwhile.
            total += os.lstat(folder).st_blocks
            found = (os.lstat(f"{folder}/{name}") for name in files)
            total += sum(each.st_blocks // max(each.st_nlink, 1) for each in found)
    return total * 512
