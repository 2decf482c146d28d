"""Making a rewritten file look new to caches that go by its size and its time in whole seconds.

Python's `.pyc` is one. Such a cache outlives a checkout, and would go on serving the earlier version.
"""

from __future__ import annotations

import json
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

_RECORD = "dwp-replaced-1.json"
_CLOCK_LAG_S = 0.02  # Files are stamped by a clock that is up to a tick behind.


class Change(NamedTuple):
    """The ids of a file's two versions. All zeros means absent or unknown."""

    old: str
    new: str


@contextmanager
def visible_by_mtime(top: Path, git_dir: Path, changes: Mapping[str, Change]) -> Iterator[None]:
    """Surrounds a checkout. It waits for the next second only if a new version looks like an earlier one."""
    record, now = git_dir / _RECORD, int(time.time() - _CLOCK_LAG_S)
    # Earlier checkouts count too: one may remove a file, and the next bring another version of it.
    known = json.loads(record.read_bytes()) if record.exists() else []
    known += [[path, *_time_and_size(top / path), change.old] for path, change in changes.items()]
    recent = [[path, second, size, blob] for path, second, size, blob in known if second >= now]
    record.write_text(json.dumps(recent), "ascii")
    yield
    alike = {
        path
        for path, second, size, blob in recent
        if path in changes and changes[path].new != blob and _time_and_size(top / path) == (second, size)
    }
    if alike:
        time.sleep(1 - (time.time() - _CLOCK_LAG_S) % 1)
        for path in alike:
            os.utime(top / path, follow_symlinks=False)


def _time_and_size(file: Path) -> tuple[int, int]:
    with suppress(OSError):
        facts = file.lstat()
        return int(facts.st_mtime), facts.st_size
    return 0, 0
