"""A run's worktree: preparing it, committing the work in it, and releasing it."""

from __future__ import annotations

import os
import re
import shutil
import threading
import time
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from ..run.command_line import agent_env
from ..run.directory import MARKER, RequestRefused, RunDir
from ..run.log import Log
from ..sandbox import confined_call
from ..sandbox.worktree_guard import guard_of
from ..sync import hand_in
from ..util import file_bundle, own_refs
from ..util.git import SHORTAGES, TIMEOUT_S, Git, GitError, GitInterrupted
from ..util.git_files import loose_ref, may_have_ref
from ..util.json_lines import Json
from ..util.processes import Tree
from ..worktree import git_directory, git_worktree, spares, trash
from ..worktree.capture import Captured, capture, index_checksum
from ..worktree.setup import Unprepared, WorktreeInputs, prepare_checkout

TAKEN_OVER = "taken_over"
_RELEASING = "releasing"
_RELEASES_AT_ONCE = 4
_CAPTURE_PAUSES_S = (0.1, 0.5)
_FULL_BELOW_BYTES = 1 << 20
_PLAIN_BRANCH = re.compile(r"[\w-]+(/[\w-]+)*")


def worktree_of(run: RunDir) -> Path:
    """The real path, which is the run's only until its release."""
    return Path((run.read("worktree") or {}).get("path") or run.request()["worktree"])


def with_real_worktree(run: RunDir, request: Json) -> Json:
    """The request with the real path for the link, so that no tool notes a path that ends with the run."""
    return {**request, "worktree": str(worktree_of(run))}


def repo_of(request: Json) -> Git:
    # With the run's marker, so that a dead keeper's git commands are found like its agent.
    env = {MARKER: request["marker"]}
    return Git(
        Path(request["repo"]), env, timeout_s=request.get("git_timeout_s", TIMEOUT_S), guard=guard_of(request)
    )


class StopOrder(threading.Event):
    def __init__(self, run: RunDir) -> None:
        super().__init__()
        self._run = run

    def is_set(self) -> bool:
        return self._run.read("stop") is not None


def take_inputs(run: RunDir, request: Json) -> WorktreeInputs:
    """The lent files may be secrets, so they leave the run's directory at once."""
    described = request["provisions"]
    files = file_bundle.unpack(described["files"], run.bundle.read_bytes() if run.bundle.exists() else b"")
    run.bundle.unlink(missing_ok=True)
    sources = {path: Path(source) for path, source in described["submodules"].items()}
    return WorktreeInputs(**{**described, "files": files, "submodules": sources})


def prepare(run: RunDir, request: Json) -> None:
    repo, link, ref = repo_of(request), Path(request["worktree"]), f"refs/heads/{request['branch']}"
    inputs = take_inputs(run, request)
    if os.path.lexists(link):
        raise FileExistsError(f"{link} is in the way of the worktree")
    if may_have_ref(repo.common_dir(), ref) and repo("for-each-ref", "--count=1", ref):
        raise GitError(f"the branch {request['branch']} exists already")
    if not _PLAIN_BRANCH.fullmatch(request["branch"]) and repo.attempt("check-ref-format", ref) is None:
        raise GitError(f"{request['branch']!r} is not a valid branch name")
    spare = spares.claim(run.path.parents[1], repo)
    path = spare.path if spare else spares.new_path(run.path.parents[1])
    place = {"path": str(path), "vacated_at": spare.released_at if spare else 0}
    run.write("worktree", {**place, "git_dir": None})
    link.symlink_to(path.name)
    try:
        git_dir = _make_ready(run, with_real_worktree(run, request), repo, inputs, spare)
    except GitError as error:
        if repo.commit_at(request["base"]) is None:
            raise GitError(f"{repo.cwd} has no commit {request['base']}") from error
        raise
    if not request["read_only"]:
        git_directory.start_branch(git_dir, request["branch"], request["base"])
    plan = f"{inputs.plan_path}/"
    digests = {n.removeprefix(plan): f.digest for n, f in inputs.files.items() if n.startswith(plan)}
    ready = {"git_dir": str(git_dir), "plan_digests": digests, "index": index_checksum(git_dir)}
    run.write("worktree", {**place, **ready})


def _make_ready(
    run: RunDir, request: Json, repo: Git, inputs: WorktreeInputs, spare: spares.Spare | None
) -> Path:
    """Returns the worktree's git directory. Whatever fails in a spare is tried again in a fresh one."""
    path, base, stop = Path(request["worktree"]), request["base"], StopOrder(run)
    env, log = agent_env(request, os.environ), Log(run.path, request["log_cap"]).add
    git_dir = git_directory.of(path)
    provide = partial(prepare_checkout, repo.within(path), base, inputs, env=env, stop=stop, log=log)

    if spare:
        try:
            spare.install(repo, base)
            provide()
            return git_dir
        except (GitError, OSError, Unprepared) as error:
            if stop.is_set():
                raise
            log(f"[dwpd] making a fresh worktree, as in a used one: {error}\n".encode(errors="replace"))
            Tree(MARKER, request["marker"], root=os.getpid()).end()
            git_worktree.remove(repo, path)
    git_worktree.add(repo, path, base)
    provide()
    return git_dir


class CaptureInterrupted(RequestRefused):
    """The run has no outcome yet, so whoever next asks for one captures its work again."""


def commit_work(run: RunDir, request: Json) -> Json:
    """What the outcome says of the work. Raises `CaptureInterrupted` while a fault lasts that may pass."""
    for pause_s in _CAPTURE_PAUSES_S:
        with suppress(CaptureInterrupted):
            return _commit_work_once(run, request)
        time.sleep(pause_s)
    try:
        return _commit_work_once(run, request)
    except CaptureInterrupted as error:
        if run.read("stop"):  # A fault that never passes must not keep a run from being cancelled.
            return {"capture_error": str(error)}
        raise CaptureInterrupted(f"the work of {request['id']} is not committed yet: {error}") from error


def _may_pass(error: Exception, folders: tuple[Path, ...]) -> bool:
    if isinstance(error, GitInterrupted) or getattr(error, "errno", None) in SHORTAGES:
        return True
    # Git does not always say why a write failed.
    return any(shutil.disk_usage(each).free < _FULL_BELOW_BYTES for each in folders if each.exists())


def _commit_work_once(run: RunDir, request: Json) -> Json:
    repo, path = repo_of(request), Path(request["worktree"])
    worktree = run.read("worktree")
    if worktree is None:
        return {}
    if worktree["git_dir"] is None:
        # Half made, so no agent ever worked in it.
        with suppress(GitError, OSError):
            git_worktree.remove(repo, path)
            git_worktree.delete(Path(run.request()["worktree"]))
        return {}
    git_dir = Path(worktree["git_dir"])
    is_own = git_dir == git_directory.of(path)  # An earlier version's run has a linked worktree.
    after_crash = (run.path / TAKEN_OVER).exists()
    try:
        if repo.guard:
            repo.guard.tidy(path)
        if is_own:
            git_directory.repair(repo, git_dir, request["branch"], after_crash=after_crash)
        found = confined_call.call(
            capture,
            repo.within(path),
            git_dir,
            base=request["base"],
            branch=request["branch"],
            message=request["message"],
            read_only=request["read_only"],
            named_files=request.get("named_files", ()),
            first_index=None if after_crash else worktree.get("index"),
        )
        captured = Captured.checked(found)
        if is_own and not (request["read_only"] and captured.commit == request["base"]):
            hand_in.hand_in(repo, git_dir, request["branch"], captured.commit, base=request["base"])
    except (GitError, OSError, ValueError) as error:
        problem = f"{error}; the work is kept in {path}"
        if _may_pass(error, (repo.cwd, Path(worktree["git_dir"]))):
            raise CaptureInterrupted(problem) from error
        return {"capture_error": problem}
    work: Json = {"commit": captured.commit, "changed": captured.changed}
    if captured.unsaved_submodules:
        names = ", ".join(map(repr, captured.unsaved_submodules))
        work["capture_error"] = f"work in the submodule {names} exists nowhere else; it is kept in {path}"
    elif captured.unreadable:
        names = ", ".join(map(repr, captured.unreadable[:5]))
        work["capture_error"] = f"there is no permission to read {names}; it is kept in {path}"
    return work


def release_has_begun(run: RunDir) -> bool:
    """If so, its worktree must not be read: a release that was cut short may have deleted part of it."""
    return (run.path / _RELEASING).exists() or bool(run.read("released"))


def release_worktree(run: RunDir, outcome: Json) -> bool:
    """Release an ended run's worktree, unless it holds the only copy of something."""
    request = run.request()
    if outcome.get("capture_error"):
        return False
    if not outcome.get("commit"):
        return True
    repo, commit = Git(Path(request["repo"]), guard=guard_of(request)), outcome["commit"]

    def drop_claim() -> None:
        if (link := Path(request["worktree"])).is_symlink():
            link.unlink()
        if "repository" in request:
            own_refs.delete_branch(repo.common_dir(), request["branch"], commit)
        run.write("released", {"at": time.time()})

    with _release_slots(repo.cwd), run.lock(wait=True):
        if run.read("released"):
            return True
        if commit != request["base"] and not _is_with_the_controller(run, request, repo, commit):
            return False
        with suppress(OSError):  # A full disk must not stop what makes room on it.
            (run.path / _RELEASING).touch()
        root, path, worktree = run.path.parents[1], worktree_of(run), run.read("worktree") or {}
        # Only a keeper that lived to the end has seen all of the run's processes go.
        if "path" in worktree and not (run.path / TAKEN_OVER).exists():
            spares.offer(root, repo, path, drop_claim)
        if not run.read("released"):
            git_worktree.remove(repo, path, partial(trash.put, root))
            drop_claim()
    return True


@cache
def _release_slots(_repository: Path) -> threading.Semaphore:
    """Hundreds of threads at once would spend their time waking each other for the interpreter's lock."""
    return threading.Semaphore(_RELEASES_AT_ONCE)


def _is_with_the_controller(run: RunDir, request: Json, repo: Git, commit: str) -> bool:
    if "repository" in request:
        return run.read("retrieved") == {"commit": commit}
    if loose_ref(repo.common_dir(), f"refs/heads/{request['branch']}") == commit:
        return True
    return bool(repo("for-each-ref", "--count=1", "--contains", commit, "refs/heads"))
