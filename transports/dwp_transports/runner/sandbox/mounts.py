"""The files that a sandbox has, as arguments for bubblewrap. Whatever is not named is absent."""

from __future__ import annotations

import os
from pathlib import Path

READ, WRITE, EMPTY = "--ro-bind", "--bind", "--tmpfs"
_MOST_STEPS = 1000


class Mounts:
    """A deeper path overrides one that holds it. For the same path `WRITE` stands, or else the last call."""

    def __init__(self) -> None:
        self._kinds: dict[Path, str] = {}
        self._links: dict[Path, str] = {}

    def add(self, kind: str, path: Path) -> None:
        """Give `path` under its own name, with each link that leads to it.

        It is skipped if it is missing, or if a run could have made one of those links.
        """
        if not os.path.exists(path):  # noqa: PTH110 - unlike Path.exists, it never raises
            return
        real, links = _follow(path)
        if all(self._kind_around(link) != WRITE for link in links):
            self._links.update(links)
            if self._kinds.get(real) != WRITE:
                self._kinds[real] = kind

    def copy(self) -> Mounts:
        other = Mounts()
        other._kinds, other._links = dict(self._kinds), dict(self._links)
        return other

    def arguments(self) -> list[str]:
        words = []
        for path, kind in sorted(self._kinds.items(), key=lambda each: len(each[0].parts)):
            around = self._kind_around(path)
            if kind == EMPTY:
                words += [kind, str(path)] if around != EMPTY else ["--dir", str(path)]
            elif kind != around:
                words += [kind, str(path), str(path)]
        for link, target in self._links.items():
            if self._kind_around(link) == EMPTY:
                words += ["--symlink", target, str(link)]
        return words

    def _kind_around(self, path: Path) -> str:
        return next((self._kinds[each] for each in path.parents if each in self._kinds), EMPTY)


def _follow(path: Path) -> tuple[Path, dict[Path, str]]:
    """The real path, and the links on the way to it."""
    real, pending, links = Path("/"), list(path.parts), {}
    for _ in range(_MOST_STEPS):
        if not pending:
            break
        part = pending.pop(0)
        step = real.parent if part == ".." else real / part
        if step.is_symlink():
            links[step] = str(step.readlink())
            pending[:0] = Path(links[step]).parts
        else:
            real = step
    if pending:
        raise OSError(f"{path} leads through too many links")
    return real, links
