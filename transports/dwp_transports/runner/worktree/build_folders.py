"""Build folders that every checkout on a machine would share, so that a check could run another's build."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

PRIVATE = ".dwp-build"
"""Where they go instead. Git ignores it, so it is kept and cleared like any other build in a worktree."""

# Each variable that names such a folder, and the variable that overrides it.
_MOVED_BY = {
    "CARGO_TARGET_DIR": "CARGO_TARGET_DIR",
    "CARGO_BUILD_TARGET_DIR": "CARGO_TARGET_DIR",
    "CARGO_BUILD_BUILD_DIR": "CARGO_BUILD_BUILD_DIR",
    "CABAL_BUILDDIR": "CABAL_BUILDDIR",
    "DUNE_BUILD_DIR": "DUNE_BUILD_DIR",
    "MIX_BUILD_PATH": "MIX_BUILD_PATH",
    "MIX_BUILD_ROOT": "MIX_BUILD_ROOT",
    "TOX_WORK_DIR": "TOX_WORK_DIR",
    # These hold more than a build can make again, or are on PATH, so an empty folder would not do.
    "KBUILD_OUTPUT": None,
    "UV_PROJECT_ENVIRONMENT": None,
}
_CARGO_KEYS = {"target-dir": "CARGO_TARGET_DIR", "build-dir": "CARGO_BUILD_BUILD_DIR"}
# Python 3.9 has no TOML parser. This finds the key in a table, a dotted name and an inline table alike.
_CARGO_SETTING = re.compile(r"""\b(target-dir|build-dir)["']?[ \t]*=[ \t]*["']+([^"'\n]+)""")
_BAZEL_SETTING = re.compile(r"""--output_base[= ]["']?([^\s"']+)""")
_COMMENT = re.compile(r"^[ \t]*#.*", re.MULTILINE)


class Shared(NamedTuple):
    setting: str
    folder: str
    moved_by: str | None
    """The variable that makes it private, if there is one."""


def made_private(checkout: Path, env: Mapping[str, str]) -> dict[str, str]:
    """`env`, with each shared build folder moved into the checkout."""
    names = {each.moved_by for each in shared(checkout, env) if each.moved_by}
    return {**env, **{name: str(checkout / PRIVATE / name.lower()) for name in names}}


def shared(checkout: Path, env: Mapping[str, str]) -> Iterator[Shared]:
    """The build folders outside `checkout` that its tools would use, given `env`."""
    for setting, start, folder, moved_by in _settings(checkout, env):
        is_inside = Path(os.path.normpath(start / folder)).is_relative_to(checkout)
        if not is_inside and "{workspace-" not in folder:  # Cargo fills that in for each checkout.
            yield Shared(setting, folder, moved_by)


def _settings(checkout: Path, env: Mapping[str, str]) -> Iterator[tuple[str, Path, str, str | None]]:
    """Each comes with the folder that a relative path in it starts from."""
    for name, moved_by in _MOVED_BY.items():
        if env.get(name):
            yield name, checkout, env[name], moved_by
    home = Path(env.get("HOME", "/"))
    cargo_folders = [each / ".cargo" for each in (checkout, *checkout.parents)]
    cargo_folders.append(Path(env.get("CARGO_HOME") or home / ".cargo"))
    decided = {moved_by for name, moved_by in _MOVED_BY.items() if env.get(name)}
    for file in (folder / name for folder in cargo_folders for name in ("config", "config.toml")):
        for key, folder in _CARGO_SETTING.findall(_read(file)):
            if _CARGO_KEYS[key] not in decided:  # A variable wins, and then the nearest file.
                decided.add(_CARGO_KEYS[key])
                yield f"build.{key} in {file}", file.parents[1], folder, _CARGO_KEYS[key]
    for file in checkout / ".bazelrc", home / ".bazelrc":
        for folder in _BAZEL_SETTING.findall(_read(file)):
            yield f"--output_base in {file}", checkout, folder.replace("~", str(home), 1), None


def _read(file: Path) -> str:
    with suppress(OSError):
        if file.is_file():  # A named pipe would block.
            with file.open(encoding="utf-8", errors="replace") as text:
                return _COMMENT.sub("", text.read(1 << 20))
    return ""
