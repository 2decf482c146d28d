"""Finds out why a git filter fails, and what would cure it. Everything here blocks."""

import re
import shlex
from contextlib import suppress

from dwp.supervisor.doctor.diagnosis import Diagnosis, Place, failed
from dwp.supervisor.git import Repository, RepositoryError

_NAMED = re.compile(r"(?:smudge|clean) filter '?([^\s']+)'? failed|the git filter (\S+) of .* is missing")
_NO_PROGRAM = re.compile(r"(\S+): (?:command )?not found|cannot run (\S+): No such file")
_COMMAND_KEYS = r"^filter\..+\.(process|smudge|clean)$"


def diagnose_filter(place: Place, reason: str) -> Diagnosis | None:
    """`reason` is why git failed, on this machine or another. None if no filter is to blame."""
    with suppress(RepositoryError):  # Git itself may be what is broken.
        if name := _name_in(reason, _commands(place.repo)):
            return failed("filter", reason, _remedy(place, name, reason))
    return None


def _commands(repo: Repository) -> dict[str, str]:
    """By their keys in git's settings."""
    entries = repo.paths("config", "--list")
    pairs = (entry.partition("\n")[::2] for entry in entries)
    return {key: command for key, command in pairs if re.match(_COMMAND_KEYS, key)}


def _name_of(key: str) -> str:
    return key.removeprefix("filter.").rpartition(".")[0]


def _name_in(reason: str, commands: dict[str, str]) -> str | None:
    if found := _NAMED.search(reason):
        return found[1] or found[2]
    # If a long-running filter cannot start, git does not name it, but the shell names its program.
    for key, command in commands.items():
        if key.endswith(".process") and command.strip() and f"{command.split()[0]}: " in reason:
            return _name_of(key)
    return None


def _remedy(place: Place, name: str, reason: str) -> str:
    repo, is_local = place.repo, place.is_local
    if found := _NO_PROGRAM.search(reason):
        where = "the PATH that dwpd starts with" if is_local else "that host's PATH"
        return f"install {found[1] or found[2]}, or put it on {where}"
    if name == "lfs":
        if "LFS object is missing" in reason:
            return "run `git lfs fetch` in your checkout, or have the file's author push it"
        return "install git-lfs, and run `git lfs install`" + ("" if is_local else " on that host")
    if not is_local:
        return (
            f"give that host the filter's program and any key, and define filter.{name} in its "
            "~/.gitconfig with commands that work in any folder"
        )
    if not _works_in_the_checkout(repo, name):
        return f"the filter {name} fails in your own checkout too, so unlock or repair it there"
    access = f"add {repo.common_dir} to dwpd.sandbox.read, and " if place.is_sandboxed else ""
    return (
        f"the filter {name} needs something that only your checkout has, such as a key. If agents may read "
        f"its files, {access}have it run there: `{_run_in_the_checkout(repo, name)}`"
    )


def _works_in_the_checkout(repo: Repository, name: str) -> bool:
    try:
        for path in repo.paths("ls-files", "--", f":(attr:filter={name})")[:1]:
            repo.git("cat-file", "--filters", f":0:{path}")
    except RepositoryError:
        return False
    return True


def _run_in_the_checkout(repo: Repository, name: str) -> str:
    """A worktree copies the checkout's settings, but nothing else of its git directory."""
    prefix = f"cd {shlex.quote(str(repo.path))} && unset GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE && "
    return " && ".join(
        shlex.join(["git", "config", key, prefix + command.removeprefix(prefix)])
        for key, command in _commands(repo).items()
        if _name_of(key) == name
    )
