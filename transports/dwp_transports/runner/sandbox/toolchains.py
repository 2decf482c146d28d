"""What the programs on a PATH need in order to run.

A folder on PATH seldom stands alone, but the folder around it may be a home or hold a login, as `~/.cargo`
does. So that one is given whole only if it is known to be an installation.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

# Their links are too many to follow, and lead to the system.
_SYSTEM_PROGRAMS = {Path(each) for each in ("/bin", "/sbin", "/usr/bin", "/usr/sbin")}
# A virtual environment, Conda, Go, a JDK, Homebrew, pyenv, rbenv and Volta.
_SIGNS_OF_AN_INSTALLATION = (
    *("pyvenv.cfg", "conda-meta", "pkg/tool", "lib/modules"),
    *("Cellar", "libexec/pyenv", "libexec/rbenv", "tools/image"),
)
_LIBRARIES = ("lib", "lib64", "libexec", "include")


class Toolchains:
    def __init__(
        self, env: Mapping[str, str], *, private: Collection[Path], writable: Collection[Path]
    ) -> None:
        """No folder of `private` is given whole. A run can make links in `writable`, so none is followed."""
        self.paths: list[Path] = []
        self._home = Path(env.get("HOME") or Path.home()).resolve()
        self._rustup = Path(env.get("RUSTUP_HOME") or self._home / ".rustup")
        self._private = private
        self._too_wide = {each for folder in private for each in (folder, *folder.parents)}
        self._too_wide |= {self._home / name for name in (".local", ".local/share", ".config")}
        self._writable = writable
        self._seen: set[Path] = set()
        for entry in map(Path, os.get_exec_path(env)):
            if entry.is_absolute():
                self.add_folder(entry)

    def add_folder(self, folder: Path) -> None:
        """A folder of programs."""
        real = _real(folder)
        if any(each in (path, *path.parents) for path in (folder, real) for each in self._writable):
            return
        if not self._give(folder) or real in self._seen or real in _SYSTEM_PROGRAMS:
            return
        self._seen.add(real)
        with suppress(OSError):
            self._add_surroundings(real)
            with os.scandir(real) as entries:
                links = [Path(each.path) for each in entries if each.is_symlink()]
            for link in links:
                # One that stays in the folder needs nothing more, and one to a key is no program.
                if link.readlink().parent.parts and os.access(link, os.X_OK):
                    self.add_program(link)

    def add_program(self, program: Path) -> None:
        real = _real(program)
        if not os.path.isfile(real):  # noqa: PTH113 - unlike Path.is_file, it never raises
            return
        self.paths.append(program)
        if "node_modules" in real.parts:
            self._give(Path(*real.parts[: real.parts.index("node_modules") + 1]))
        elif real.parent.name == "bin":
            self.add_folder(real.parent)

    def _add_surroundings(self, folder: Path) -> None:
        top = folder.parent
        if (folder / "rustup").exists():
            self._give(self._rustup)
        if folder.name == ".bin" and top.name == "node_modules":
            self._give(top)
        if folder.name not in ("bin", "sbin", "shims") or top in self._private:
            return
        is_installation = folder.name == "shims" or any((top / x).exists() for x in _SIGNS_OF_AN_INSTALLATION)
        if not (is_installation and self._give(top)):
            # Every program keeps its data in `~/.local/share`, which is one of those that are too wide.
            for name in *_LIBRARIES, "share":
                self._give(top / name)

    def _give(self, folder: Path) -> bool:
        if is_allowed := _real(folder) not in self._too_wide:
            self.paths.append(folder)
        return is_allowed


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # Path.resolve raises on a loop of links.
