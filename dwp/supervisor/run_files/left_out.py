"""The ignored files of a checkout that agents and checks are likely to miss in a worktree."""

import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from dwp.supervisor.git import Repository
from dwp.supervisor.run_files.worktree_inputs import INCLUDE_FILE, included
from dwp_transports.runner.agents.registry import CLIS
from dwp_transports.runner.worktree.litter import rule_for as rule_for

_ENV_FILE = re.compile(r"\.env(\..+)?")
_NEVER_READ = (".example", ".sample", ".template", ".bak", ".swp", "~")


@dataclass(frozen=True)
class LeftOut:
    """Sorted paths from the top of the repository."""

    agent_settings: list[str]
    env_files: list[str]


def left_out(repo: Repository, *, with_include_file: bool = True) -> LeftOut:
    """The agent settings and `.env` files that git ignores and the include file does not name. Blocks."""
    names = {name for cli in CLIS.values() for name in cli.project_files}
    # `matching` does not look into an ignored folder, where the files are those of dependencies.
    status = repo.paths("status", "--porcelain", "--no-renames", "--ignored=matching", "-unormal")
    ignored = {each[3:] for each in status if each.startswith("!! ")}
    settings = {path for path in ignored if PurePosixPath(path).name in names}
    places = [name for name in names if "/" in name]
    settings.update(repo.paths("ls-files", "--others", "--ignored", "--exclude-standard", "--", *places))
    env_files = {path for path in ignored if _is_env_file(PurePosixPath(path).name)}
    brought = set(included(repo)) if with_include_file and (repo.path / INCLUDE_FILE).is_file() else set()
    return LeftOut(_files(repo.path, settings - brought), _files(repo.path, env_files - brought))


def _is_env_file(name: str) -> bool:
    return bool(_ENV_FILE.fullmatch(name)) and not name.endswith(_NEVER_READ)


def _files(top: Path, paths: set[str]) -> list[str]:
    return sorted(path for path in paths if (top / path).is_file())
