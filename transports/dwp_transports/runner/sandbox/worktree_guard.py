"""Keeping dwpd's own work on a worktree inside that worktree's sandbox.

A run writes its git directory, and git obeys the settings, filters and links that it finds there or in a
nested repository. No list of them would stay complete, so git itself is confined instead.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from ..util.commands import without_virtual_env
from ..util.git import Guard
from ..util.json_lines import Json
from ..worktree import git_directory
from ..worktree.staging_fixes import grant_access
from . import bubblewrap, commands

_WORKTREE_FOLDERS = ("worktrees", "check-worktrees")
_GIT_VARIABLES = (
    *("PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "TZ", "XDG_CONFIG_HOME", "EMAIL"),
    *("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM", "GIT_EXEC_PATH"),
)


def guard_of(request: Json, *, is_live: bool = False) -> Guard | None:
    """`is_live` says that the agent may still be at work, so its git directory must be left alone."""
    return WorktreeGuard(request, is_live=is_live) if commands.is_on(request) else None


class WorktreeGuard(Guard):
    def __init__(self, request: Json, *, is_live: bool) -> None:
        self._is_live = is_live
        self._request = request
        self._root = Path(request["worktree"]).parents[1]

    def covers(self, cwd: Path) -> bool:
        return any(self._root / name in cwd.parents for name in _WORKTREE_FOLDERS)

    def inherited(self) -> dict[str, str]:
        """A filter can read git's environment, so that has no secret."""
        environ = without_virtual_env(os.environ)
        return {name: environ[name] for name in _GIT_VARIABLES if name in environ}

    def own_command(self, argv: Sequence[str], cwd: Path) -> list[str]:
        """As process 1, it takes with it all that it started. It also dies with us, deadline or not."""
        request = self._request_at(cwd)
        grant_access(Path(request["worktree"]))
        options = [
            *commands.mounts_of(request, self.inherited()).arguments(),
            "--as-pid-1",
            "--die-with-parent",
        ]
        return bubblewrap.command(options, argv, private_network=commands.is_private(request))

    def users_command(self, argv: Sequence[str], cwd: Path, env: Mapping[str, str]) -> list[str]:
        return commands.wrap(self._request_at(cwd), argv, env)

    def tidy(self, cwd: Path) -> None:
        if self._is_live:
            return
        git_dir = git_directory.of(self._worktree_at(cwd))
        _drop_special_files(git_dir, spared="hooks")  # Only git follows those, and it is confined.
        git_directory.restore_lender(commands.repository_of(self._request), git_dir)

    def _request_at(self, cwd: Path) -> Json:
        return {**self._request, "worktree": str(self._worktree_at(cwd))}

    def _worktree_at(self, cwd: Path) -> Path:
        """Only the top is resolved. A link below it is the run's own, and may lead anywhere."""
        top = self._root.joinpath(*cwd.relative_to(self._root).parts[:2]).resolve()
        return top.with_name(top.name.removesuffix(git_directory.SUFFIX))


def _drop_special_files(top: Path, *, spared: str) -> None:
    """Leave only files and folders, so that reading or writing one neither leads elsewhere nor blocks."""
    pending = [top]
    while pending:
        with suppress(FileNotFoundError, NotADirectoryError):
            folder = pending.pop()
            if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
                folder.chmod(stat.S_IRWXU)
            with os.scandir(folder) as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        pending += [] if (folder, entry.name) == (top, spared) else [Path(entry.path)]
                    elif not entry.is_file(follow_symlinks=False):
                        Path(entry.path).unlink(missing_ok=True)
