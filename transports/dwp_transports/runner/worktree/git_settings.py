"""Copying a repository's settings and hooks, so that no write to the copy leads back to the original."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from pathlib import Path
from typing import NamedTuple

from ..util.git import Git
from ..util.git_files import read_or_empty

# These describe the original's own files, or name places in it.
_NOT_COPIED = re.compile(
    r"include(if)?\..*|extensions\.(?!partialclone).*|maintenance\..*|index\.sparse|lfs\.storage"
    r"|core\.(bare|worktree|repositoryformatversion|hookspath|fsmonitor|sparsecheckout.*)"
)
# A collection would only trip over what the lender has dropped.
_FIXED = {"core.bare": "false", "gc.auto": "0", "maintenance.auto": "false"}
_REMOTE_URL = re.compile(r"(remote\..+)\.(?:push)?url")
_REWRITE = re.compile(r"url\.(.*)\.(?:push)?insteadof")
_NETWORK_URL = re.compile(r"(?!file:)[^/]+:")
_REFUSE_PUSH = "echo 'dwpd: a worktree cannot push to a repository on this machine' >&2; false"


class _Entry(NamedTuple):
    scope: str
    origin: str
    key: str
    value: str


def copy(repo: Git, git_dir: Path, *, is_sha256: bool) -> None:
    """Give `git_dir` the settings and hooks that hold in `repo`, with every include resolved."""
    entries = _read(repo)
    latest = {entry.key: entry.value for entry in entries}
    own = {"core.repositoryformatversion": "1", **_FIXED, **_push_refusals(entries)}
    if is_sha256:
        own["extensions.objectformat"] = "sha256"
    if storage := latest.get("lfs.storage"):  # LFS finds only the usual place by itself.
        own["lfs.storage"] = str(repo.common_dir() / storage)
    (git_dir / "hooks").mkdir()
    if (hooks := latest.get("core.hookspath")) is None:
        _copy_hooks(repo.common_dir() / "hooks", git_dir / "hooks", is_shared=False)
    elif hooks.startswith(("/", "~")) or os.path.normpath(hooks).split("/")[0] in ("..", ".git"):
        _copy_hooks(repo.cwd / os.path.expanduser(hooks), git_dir / "hooks", is_shared=True)  # noqa: PTH111
        own["core.hookspath"] = str(git_dir / "hooks")
    else:
        own["core.hookspath"] = hooks  # Each worktree has that folder for itself.
    copied = [(key, value) for _, _, key, value in _particular(entries) if key not in own]
    pairs = [*(pair for pair in copied if not _NOT_COPIED.fullmatch(pair[0])), *own.items()]
    (git_dir / "config").write_bytes(os.fsencode("".join(_format(*pair) for pair in pairs)))


def surely_heeds_modes(git_dir: Path) -> bool:
    """Whether the copy still has `core.fileMode` on, and nothing that could overrule that."""
    text = os.fsdecode(read_or_empty(git_dir / "config")).lower()
    rest = text.replace(_format("core.filemode", "true"), "")
    return rest != text and not any(word in rest for word in ("filemode", "[include", "worktreeconfig"))


def _read(repo: Git) -> list[_Entry]:
    fields = repo.records("config", "--list", "-z", "--show-scope", "--show-origin")
    entries = []
    for scope, origin, setting in zip(fields[::3], fields[1::3], fields[2::3]):
        key, has_value, value = setting.partition("\n")
        if scope != "command":
            entries.append(_Entry(scope, origin, key, value if has_value else "true"))
    return entries


def _particular(entries: list[_Entry]) -> list[_Entry]:
    """The repository's own settings, and those that the user may include only for its folder."""
    own = ("local", "worktree")
    conditions = [each for each in entries if each.key.startswith("includeif.") and each.scope not in own]
    scopes, files = {each.scope for each in conditions}, {each.origin for each in conditions[:1]}
    included = {each.key for each in entries if each.scope in scopes and each.origin not in files}
    return [each for each in entries if each.scope in own or each.key in included]


def _push_refusals(entries: list[_Entry]) -> dict[str, str]:
    """A remote on this machine may be the repository itself, or another of its owner's."""
    rewrites = [(each.value, found[1]) for each in entries if (found := _REWRITE.fullmatch(each.key))]
    refusals = {}
    for _, _, key, url in entries:
        if remote := _REMOTE_URL.fullmatch(key):
            urls = [new + url.removeprefix(old) for old, new in rewrites if url.startswith(old)] or [url]
            if not all(map(_NETWORK_URL.match, urls)):
                refusals[f"{remote[1]}.receivepack"] = _REFUSE_PUSH
    return refusals


def _format(key: str, value: str) -> str:
    section, _, rest = key.partition(".")
    subsection, has_subsection, name = rest.rpartition(".")
    header = f"{section} {_quoted(subsection)}" if has_subsection else section
    return f"[{header}]\n\t{name} = {_quoted(value)}\n"


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def _copy_hooks(source: Path, target: Path, *, is_shared: bool) -> None:
    """No link is kept, since a write would pass through it. A shared folder may hold much besides hooks."""
    for hook in source.iterdir() if source.is_dir() else ():
        if hook.suffix == ".sample" or not os.access(hook, os.R_OK):
            continue
        if hook.is_dir():
            if not is_shared:
                shutil.copytree(hook, target / hook.name, ignore_dangling_symlinks=True)
        elif not hook.suffix and os.access(hook, os.X_OK) and _needs_its_place(hook, is_shared):
            (target / hook.name).touch(0o700)
            (target / hook.name).write_bytes(os.fsencode(f'#!/bin/sh\nexec {shlex.quote(str(hook))} "$@"\n'))
        elif hook.is_file():
            shutil.copy(hook, target / hook.name)


def _needs_its_place(hook: Path, is_shared: bool) -> bool:
    """Whether it may look for files around its own path. LFS refuses a hook that is not its own text."""
    text = hook.read_bytes()
    return hook.is_symlink() or b"/.." in text or (is_shared and b"git lfs " not in text)
