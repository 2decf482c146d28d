"""What a controller can ask of a runner. Each request runs in a thread of its own and may block."""

from __future__ import annotations

import os
import re
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from .. import cleanup, pool_worker
from ..agents.variables import known_secrets
from ..herdr.workspace import Workspace
from ..keeper import lifecycle
from ..keeper.fork_server import ForkServer
from ..keeper.resuming import why_afresh
from ..keeper.run_worktree import release_has_begun
from ..network.refusals import refusals_in
from ..run.action import action_of
from ..run.command_line import probe_launcher
from ..run.directory import RequestRefused, RunDir, make_root, note_controller, order_stop
from ..run.last_activity import last_activity
from ..run.log import Log
from ..sandbox import bubblewrap, confined_call
from ..sandbox.worktree_guard import guard_of
from ..sync.replicas import Replicas
from ..unused_worktrees import UnusedWorktrees
from ..util import file_bundle
from ..util.commands import ProbeFailed, probe
from ..util.frames import MAX_PAYLOAD, Frame
from ..util.git import Git, GitError
from ..util.json_lines import Json
from ..worktree import build_folders
from ..worktree.live_diff import diff_so_far
from . import check_handlers
from .leads import Leads

PROBE_CAP = 1 << 20
_COMMIT_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")


class Handlers:
    def __init__(self, root: Path, launcher: Json, fork_server: ForkServer) -> None:
        self._root = root
        self._launcher = launcher
        self._fork_server = fork_server
        self._replicas = replicas = Replicas(root)
        self._leads = Leads(root)
        self._unused_worktrees = UnusedWorktrees(root)
        self._unused_worktrees.start()
        self._handlers: dict[str, Callable[[Json, bytes], Frame]] = {
            "probe": self._probe,
            "read_lead": self._leads.read,
            "claim_lead": self._leads.claim,
            "sweep": lambda header, _: Frame(cleanup.sweep(root, header)),
            "holdings": lambda *_: Frame({"held": len(pool_worker.held_runs(root))}),
            "survey": self._conditions,
            "build_folders": self._build_folders,
            "try_sandbox": _try_sandbox,
            "reserve_pane": self._reserve_pane,
            "focus_pane": self._focus_pane,
            "start": self._start,
            "status": self._status,
            "pulse": self._pulse,
            "wait": self._wait,
            "stop": self._stop,
            "read_log": self._read_log,
            "diff": self._diff,
            "plan_changes": self._plan_changes,
            "release": self._release,
            "list_checks": partial(check_handlers.list_checks, root),
            "read_result": partial(check_handlers.read_result, root),
            "discard_check_worktrees": partial(check_handlers.discard_worktrees, root),
            "list_bases": replicas.list_bases,
            "put_base": replicas.put_base,
            "lacking_lfs": replicas.lacking_lfs,
            "put_lfs": replicas.put_lfs,
            "open_lfs": replicas.open_lfs,
            "snapshot": replicas.snapshot,
            "pack_work": replicas.pack_work,
            "read_pack": replicas.read_pack,
            "drop_pack": replicas.drop_pack,
            "note_retrieved": replicas.note_retrieved,
        }

    def answer(self, request: Frame) -> Frame:
        operation = request.header["op"]
        if operation not in self._handlers:
            raise RequestRefused(f"this runner has no operation {operation!r}")
        with self._leads.guarding(request.header):
            return self._handlers[operation](request.header, request.payload)

    def _run(self, header: Json) -> RunDir:
        return RunDir.of(self._root, header["run"])

    def _probe(self, header: Json, _: bytes) -> Frame:
        argv = header["argv"]
        try:
            if argv[0] == "ak":
                done = probe_launcher(
                    self._launcher,
                    argv[1:],
                    names=header.get("env_names", ()),
                    timeout_s=header["timeout_s"],
                    cap=PROBE_CAP,
                )
            else:
                done = probe(argv, timeout_s=header["timeout_s"], cap=PROBE_CAP)
        except ProbeFailed as error:
            return Frame({"not_run": error.reason})
        facts = {"exit_code": done.exit_code, "timed_out": done.timed_out, "truncated": done.truncated}
        return Frame({**facts, "stdout_size": len(done.stdout)}, done.stdout + done.stderr)

    def _conditions(self, *_: object) -> Frame:
        make_root(self._root)  # It may have been wiped since the link came up.
        free_bytes, is_leaving = shutil.disk_usage(self._root).free, pool_worker.is_leaving(self._root)
        facts = {"free_bytes": free_bytes, "path": os.environ["PATH"], "is_leaving": is_leaving}
        return Frame({**facts, "secret_names": sorted(filter(os.environ.get, known_secrets()))})

    def _build_folders(self, header: Json, _: bytes) -> Frame:
        checkout = Path(header["checkout"] or self._root / "worktrees" / "_")
        return Frame({"shared": list(build_folders.shared(checkout, os.environ))})

    def _reserve_pane(self, header: Json, _: bytes) -> Frame:
        make_root(self._root)
        return Frame({"address": Workspace(self._run(header)).reserve()})

    def _focus_pane(self, header: Json, _: bytes) -> Frame:
        return Frame({"argv": Workspace(self._run(header)).focus()})

    def _start(self, header: Json, payload: bytes) -> Frame:
        run, launch = self._run(header), header["launch"]
        if not _COMMIT_ID.fullmatch(launch["base"]):
            raise RequestRefused(f"the base {launch['base']!r} is not a full commit id")
        note_controller(self._root)
        if not run.path.exists():
            if key := launch.get("repository"):
                submodules = launch.get("replicas", {})
                needed = [(key, launch["base"]), *submodules.values()]
                if header["check_base"] and not all(self._replicas.has(*each) for each in needed):
                    return Frame({"lacks_base": True})
                launch["repo"] = str(self._replicas.path_of(key))
                sources = {path: str(self._replicas.path_of(each[0])) for path, each in submodules.items()}
                launch["provisions"]["submodules"] = sources
            if run.is_check:
                make_root(self._root)  # No survey comes before a check.
            worktree = str(self._root / "worktrees" / run.path.name)
            full_brief = launch.pop("full_brief", "")
            request = {**launch, "worktree": worktree, "launcher": self._launcher}
            lent = sum(size for _, size, _ in launch["provisions"]["files"])
            staged = run.stage(request, payload[lent:], payload[:lent])
            if full_brief:
                staged.full_brief.write_bytes(full_brief.encode())
            try:
                if launch.get("interactive"):
                    Workspace(run).hand_over(staged, self._fork_server.environ)
                else:
                    self._fork_server.spawn(staged)
            finally:
                staged.bundle.unlink(missing_ok=True)  # It is still there only if no keeper took the run.
        if not run.path.exists():
            # A definite no must stay true, so the id is used up.
            fault = "was not waiting in a pane" if launch.get("interactive") else "could not start"
            self._record_never_started(run, f"its keeper {fault}")
            raise RequestRefused(f"the keeper of {run.path.name} {fault}")
        return Frame({})

    def _status(self, header: Json, _: bytes) -> Frame:
        run = self._run(header)
        if not run.path.exists():
            return Frame({"status": None})
        outcome, request = lifecycle.outcome_of(run, wait=False), run.request()
        status = {
            "id": request["id"],
            "state": "ended" if outcome else "running",
            "started_at": request["started_at"],
            "last_activity": last_activity(run, request),
            "outcome": outcome,
        }
        return Frame({"status": status})

    def _pulse(self, header: Json, _: bytes) -> Frame:
        note_controller(self._root)
        pulses = {}
        for run_id, share in header["shares"].items():
            with suppress(RequestRefused):  # An unknown or damaged run must not hide the others.
                pulses[run_id] = _pulse_of(RunDir.of(self._root, run_id), share)
        return Frame({"pulses": pulses})

    def _wait(self, header: Json, _: bytes) -> Frame:
        return Frame({"outcome": lifecycle.outcome_of(self._run(header), wait=True)})

    def _stop(self, header: Json, _: bytes) -> Frame:
        runs = [RunDir.of(self._root, name) for name in header.get("runs") or [header["run"]]]
        for run in runs:
            if not run.path.exists():
                with suppress(OSError):  # It fails again below, once the others are stopped.
                    self._record_never_started(run, header["reason"])
        live = [run for run in runs if not run.written_at("outcome")]
        order_stop(live, header["reason"])
        for run in live:
            lifecycle.outcome_of(run, wait=False)
        return Frame({})

    def _record_never_started(self, run: RunDir, reason: str) -> None:
        make_root(self._root)
        staged, now = run.stage({}), time.time()
        staged.write(
            "outcome", {"ending": "never_started", "detail": reason, "started_at": now, "ended_at": now}
        )
        if staged.publish():
            Workspace(run).close()

    def _read_log(self, header: Json, _: bytes) -> Frame:
        run = self._run(header)
        run.request()
        try:
            with Log(run.path, 0).path.open("rb") as log:
                log.seek(max(header["offset"], 0))
                return Frame({}, log.read(min(max(header["limit"], 0), MAX_PAYLOAD)))
        except FileNotFoundError:
            return Frame({})

    def _diff(self, header: Json, _: bytes) -> Frame:
        run = self._run(header)
        git_dir = (run.read("worktree") or {}).get("git_dir")
        if git_dir is None:  # Its agent has yet to start.
            return Frame({})
        patch = b""
        try:
            if not release_has_begun(run):
                request = run.request()
                text = confined_call.call(
                    diff_so_far,
                    _git_in_worktree(request),
                    Path(git_dir),
                    self._root / "staging",
                    base=request["base"],
                    branch=request["branch"],
                    stat=header["stat"],
                    limit=MAX_PAYLOAD,
                )
                patch = str(text).encode("latin-1", "replace")
        except (GitError, OSError):
            if not run.read("outcome"):
                raise
            return Frame({"released": True})
        if len(patch) == MAX_PAYLOAD:
            raise RequestRefused(f"its changes so far are over {MAX_PAYLOAD >> 20} MiB; use --stat")
        return Frame({"released": release_has_begun(run)}, patch)

    def _plan_changes(self, header: Json, _: bytes) -> Frame:
        run = self._run(header)
        files, lent = {}, {}
        if run.path.exists():
            if lifecycle.outcome_of(run, wait=False) is None:
                raise RequestRefused(f"the run {run.path.name} has not ended")
            request, lent = run.request(), (run.read("worktree") or {}).get("plan_digests", {})
            has_worktree = not release_has_begun(run) and Path(request["worktree"]).exists()
            if place := header.get("folder"):
                files = _withheld_files(request, place) if has_worktree else {}
            elif (plan_path := request.get("provisions", {}).get("plan_path")) and has_worktree:
                folder = file_bundle.inside(Path(request["worktree"]), plan_path)
                paths = (path for path in file_bundle.plan_files(folder) if path.isprintable())
                files = file_bundle.read(folder, (path for path in paths if _differs(folder, path, lent)))
                files.update(_other_records(_git_in_worktree(request), plan_path, run.path.name))
        listing, content = file_bundle.pack(files)
        return Frame({"files": listing, "lent": lent}, content)

    def _release(self, header: Json, _: bytes) -> Frame:
        run = self._run(header)
        self._unused_worktrees.keep_within(header["spare_mib"])
        return Frame({"released": not run.path.exists() or lifecycle.release(run)})


def _try_sandbox(header: Json, _: bytes) -> Frame:
    try:
        bubblewrap.try_out(private_network=header["private_network"])
    except bubblewrap.NoSandbox as error:
        return Frame({"cause": error.cause, "remedy": error.remedy})
    return Frame({})


def _git_in_worktree(request: Json) -> Git:
    return Git(Path(request["worktree"]), guard=guard_of(request, is_live=True))


def _other_records(git: Git, plan_path: str, run_id: str) -> dict[str, file_bundle.File]:
    """What else was written under `.dwp`, where no commit may hold it, named as results of the plan."""
    if not os.path.lexists(git.cwd / ".dwp"):
        return {}
    worktree, written = git.cwd, git.records("ls-files", "-z", "--others", "--", ".dwp")
    paths = (
        path
        for path in written
        if path.isprintable()
        and _is_inside(worktree, path)
        and not (path.startswith(f"{plan_path}/") and file_bundle.is_plan_file(path[len(plan_path) + 1 :]))
    )
    files = file_bundle.read(worktree, paths).items()
    return {f"analysis_results/written/{run_id}/{path.removeprefix('.dwp/')}": file for path, file in files}


def _withheld_files(request: Json, place: str) -> dict[str, file_bundle.File]:
    worktree = Path(request["worktree"])
    if place not in request.get("provisions", {}).get("withheld", ()) or not _is_inside(worktree, place):
        return {}
    folder = worktree / place
    paths = (str(Path(top, name).relative_to(folder)) for top, _, names in os.walk(folder) for name in names)
    return file_bundle.read(
        folder, (each for each in paths if each.isprintable() and _is_inside(folder, each))
    )


def _is_inside(worktree: Path, path: str) -> bool:
    with suppress(OSError):
        return bool(file_bundle.inside(worktree, path))
    return False


def _differs(folder: Path, path: str, digests: Json) -> bool:
    return path not in digests or file_bundle.read(folder, [path])[path].digest != digests[path]


def _pulse_of(run: RunDir, share: Json) -> Json:
    request, outcome = run.request(), run.read("outcome")
    if not outcome and share != run.share(request):
        with suppress(OSError):  # On a full disk, usage must still be heard.
            run.write("share", share)
            run.wake_keeper()
    usage = (outcome or run.read("usage") or {}).get("usage", {})
    blocked = None if outcome else (run.read("pane") or {}).get("blocked")
    action = None if outcome else action_of(run)
    return {
        "last_activity": last_activity(run, request),
        "usage": usage,
        "blocked": blocked,
        "afresh": why_afresh(run),
        "action": action,
        "refused_hosts": refusals_in(run.path),
    }
