"""Where `git add --all` would drop some of an agent's work, or add a change that nobody made."""

from __future__ import annotations

import os
import stat
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..util.git import Git
from .excluded_files import ExcludedFiles, restore
from .git_settings import surely_heeds_modes

_ABSENT, _PLAIN, _EXECUTABLE = "000000", "100644", "100755"
_SNIFFED_BYTES = 8000  # Git looks this far for a sign that a file is binary.


class _Difference(NamedTuple):
    old_mode: str
    new_mode: str
    old_blob: str
    new_blob: str


def grant_access(path: Path) -> bool:
    """Let its owner read a file or enter a folder. Git records neither right. False if it stays shut."""
    with suppress(OSError):
        mode = path.lstat().st_mode
        if stat.S_ISDIR(mode):
            needed, bits = os.R_OK | os.X_OK, stat.S_IRUSR | stat.S_IXUSR
        elif stat.S_ISREG(mode):
            needed, bits = os.R_OK, stat.S_IRUSR
        else:
            return True
        if not os.access(path, needed):
            path.chmod(stat.S_IMODE(mode) | bits)
        return os.access(path, needed)
    return False


def make_readable(git: Git) -> list[str]:
    """Open all that can be opened. Returns the rest, such as another user's files, unless it is ignored."""
    shut = []
    for parent, folders, files in os.walk(git.cwd):
        paths = (Path(parent, name) for name in (*folders, *files))
        shut += [path.relative_to(git.cwd) for path in paths if not grant_access(path)]
    asked = "".join(f"./{path}\0" for path in shut)
    ignored = git("check-ignore", "-z", "--stdin", stdin=asked, allow=[1]).split("\0") if shut else []
    return sorted(str(path) for path in shut if f"./{path}" not in ignored)


def staged_changes(git: Git, base: str) -> dict[str, _Difference]:
    return _differences(git, "diff-index", "--cached", "--ignore-submodules=none", base, "--")


def correct_index(
    git: Git, git_dir: Path, base: str, staged: Mapping[str, _Difference], named: Sequence[str] = ()
) -> bool:
    """Put right an index that has the changes `staged`. Returns whether it still differs from `base`."""
    excluded, since_ns = ExcludedFiles.load(git_dir), ExcludedFiles.saved_at_ns(git_dir)
    taken = {path for path, change in staged.items() if change.new_mode != _ABSENT}
    if _add_named_files(git, [path for path in named if path not in taken], since_ns):
        staged = staged_changes(git, base)
    # Take back what only line-ending rules changed, and stage the modes that git was told to overlook.
    entries = {
        path: (change.new_mode, change.old_blob)
        for path, change in staged.items()
        if {change.old_mode, change.new_mode} <= {_PLAIN, _EXECUTABLE} and is_only_converted(git, base, path)
    }
    for path, mode, blob in () if surely_heeds_modes(git_dir) else _overlooked_modes(git, staged, since_ns):
        entries[path] = mode, entries[path][1] if path in entries else blob
    if entries:
        lines = "".join(f"{mode} {blob}\t{path}\0" for path, (mode, blob) in entries.items())
        git("update-index", "-z", "--index-info", stdin=lines)
    if has_lent := any(map(excluded.is_lent, [*staged, *entries])):
        restore(git, base, excluded.lent)
    return bool(staged_changes(git, base) if entries or has_lent else staged)


def _add_named_files(git: Git, named: Sequence[str], since_ns: int) -> bool:
    """Stage the ignored files among `named`, unless the set-up or an earlier run left them. False if none."""
    written = [
        f":(literal){path}"
        for path in map(os.path.normpath, named)
        if path.split("/")[0] not in ("", "..", ".dwp") and _is_touched_file(git.cwd / path, since_ns)
    ]
    if written and (
        hidden := git("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--", *written)
    ):
        git("update-index", "--add", "-z", "--stdin", stdin=hidden)
        return True
    return False


def is_only_converted(git: Git, commit: str, path: str) -> bool:
    """Whether a file with CRLF is as a checkout of `commit` writes it, though git may call it modified.

    Git does so if the file was committed before a rule made it text.
    """
    file = git.cwd / path
    if file.is_symlink() or not file.is_file() or not os.access(file, os.R_OK):
        return False
    with file.open("rb") as stream:
        start = stream.read(_SNIFFED_BYTES)
        if b"\0" in start or b"\r\n" not in (content := start + stream.read()):
            return False
    with tempfile.TemporaryFile() as original:
        # It exits with 128, and writes nothing, if the commit has no such file.
        git("cat-file", "--filters", f"{commit}:{path}", stdout=original, allow=[128])
        original.seek(0)
        return original.read() == content


def _overlooked_modes(
    git: Git, staged: Mapping[str, _Difference], since_ns: int
) -> Iterator[tuple[str, str, str]]:
    """Each path with its mode on disk and its staged blob, in a repository with `core.fileMode=false`."""
    if git("config", "--type=bool", "--default=true", "core.fileMode") == "true":
        return
    attentive = Git(git.cwd, git.env, (*git.settings, "core.fileMode=true"), git.timeout_s)
    unstaged = _differences(attentive, "diff-files", "--ignore-submodules")
    if not unstaged or not _keeps_modes(git.cwd.resolve().parent):
        return
    for path, change in unstaged.items():
        was = staged[path].old_mode if path in staged else change.old_mode
        # A mode that the agent staged itself, with `update-index --chmod`, stands.
        is_staged = (was == _EXECUTABLE) != (change.old_mode == _EXECUTABLE)
        differs = {change.old_mode, change.new_mode} == {_PLAIN, _EXECUTABLE}
        if differs and not is_staged and _is_touched_file(git.cwd / path, since_ns):
            yield path, change.new_mode, change.old_blob


def _differences(git: Git, command: str, *arguments: str) -> dict[str, _Difference]:
    records = git.records(command, "-z", "--raw", *arguments)
    return {path: _Difference(*line[1:].split()[:4]) for line, path in zip(records[::2], records[1::2])}


def _keeps_modes(folder: Path) -> bool:
    """Some file systems call every file executable, or none."""
    with suppress(PermissionError), tempfile.TemporaryFile(dir=folder) as probe:
        before = os.fstat(probe.fileno()).st_mode
        os.fchmod(probe.fileno(), stat.S_IRWXU)
        return bool(os.fstat(probe.fileno()).st_mode & ~before & stat.S_IXUSR)
    return False


def _is_touched_file(file: Path, since_ns: int) -> bool:
    with suppress(OSError, ValueError):
        facts = file.lstat()
        return not stat.S_ISDIR(facts.st_mode) and facts.st_ctime_ns > since_ns
    return False
