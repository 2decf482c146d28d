"""Finds the repository's commit hooks, and the files that decide what they do. Everything here blocks."""

import os
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from dwp.record.format.surfaces import covers
from dwp.supervisor.gates.check_runner import COMMIT_MSG, PRE_COMMIT, Hooks
from dwp.supervisor.git import Repository
from dwp.supervisor.landing.rules.bounds import LINK
from dwp_transports.runner.util.file_bundle import File

_NAMES = (PRE_COMMIT, COMMIT_MSG)
# It leaves out a leading `./`, `$ROOT/` or `$(pwd)/`.
_PATH = re.compile(r"(?:\$\w+/|\.+/)*([\w.][\w./-]*)")
# A document that a hook names, such as the changelog, is what it checks and not a part of it.
_DOCUMENT = re.compile(r"\.(md|markdown|rst|adoc)$|(^|/)(CHANGELOG|CHANGES|HISTORY|NEWS)(\.txt)?$")
# Where the usual managers of hooks are told what to run.
_SETTINGS = (
    ".pre-commit-config.y*ml",
    "lefthook*",
    ".lefthook*",
    ".overcommit.yml",
    ".huskyrc*",
    "**/.lintstagedrc*",
    "**/lint-staged.config.*",
    ".commitlintrc*",
    "commitlint.config.*",
    ".gitlint",
)


def find(repo: Repository, tip: str) -> Hooks | None:
    """The hooks that a commit on `tip` would meet, or None if there are none."""
    folder, top = (
        repo.path.joinpath(repo.git("rev-parse", "--git-path", "hooks")).resolve(),
        repo.path.resolve(),
    )
    if top not in folder.parents or folder.is_relative_to(repo.common_dir.resolve()):
        names = [name for name in _NAMES if _is_program(folder / name)]
        return Hooks(str(folder), names, {}) if names else None

    place = folder.relative_to(top).as_posix()
    tracked = repo.files(tip, [place])
    others = repo.paths("ls-files", "--others", "--", f":(literal){place}")
    untracked = [path for path in others if path not in tracked and (top / path).is_file()]
    programs = {path for path, entry in tracked.items() if entry.startswith(("100755", LINK))}
    programs.update(path for path in untracked if _is_program(top / path))
    if names := [name for name in _NAMES if f"{place}/{name}" in programs]:
        files = {path: File((top / path).read_bytes(), path in programs) for path in untracked}
        return Hooks(place, names, files)
    # A submodule's files are in neither list.
    names = [name for name in _NAMES if _is_program(folder / name)]
    is_foreign = names and Repository.around(folder).path.resolve() != top
    return Hooks(str(folder), names, {}) if is_foreign else None


def is_script(hooks: Hooks, path: str) -> bool:
    """Whether a file of the repository is in the hooks' folder."""
    folder = PurePosixPath(hooks.folder)
    # Husky's folder `_` has only stubs, which run the scripts beside it.
    is_husky = folder.name == "_" and len(folder.parts) > 1
    return (folder.parent if is_husky else folder) in PurePosixPath(path).parents


def deciding(repo: Repository, hooks: Hooks, paths: Sequence[str]) -> list[str]:
    """Those of `paths` that are hooks, are named in one, or hold the settings of their manager."""
    named = set()
    for name in hooks.names:
        if (program := repo.path / hooks.folder / name).is_file():
            named.add(os.path.relpath(program.resolve(), repo.path.resolve()))
            words = _PATH.findall(os.fsdecode(program.read_bytes()))
            named.update(word for word in words if not _DOCUMENT.search(word))
    return [path for path in paths if path in named or is_script(hooks, path) or covers(_SETTINGS, path)]


def _is_program(path: Path) -> bool:
    return path.is_file() and os.access(path, os.X_OK)
