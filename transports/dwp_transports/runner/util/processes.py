"""Finding and ending a process tree.

A process group is not a tree: agents start their tools in new sessions. So a process belongs to a tree
if it carries the tree's marker variable, or if its parent or its session's leader belongs.

Describing every process of a host is slow, and hundreds of trees may end at once. So on Linux a tree
scans only if a glance says that it may have members, and a keeper ends its own descendants before that.
"""

from __future__ import annotations

import ctypes
import math
import os
import signal
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

GRACE_S = 2.0
KILL_PATIENCE_S = 30.0
_EXEC_PATIENCE_S = 1.0
_ENVIRON_READS = 5
_CHUNK = 1 << 16
_PR_SET_CHILD_SUBREAPER = 36
if sys.platform == "linux":
    _prctl = ctypes.CDLL(None).prctl  # Looked up once, not in each keeper's own memory.
_keepers_parent: int | None = None


class Process(NamedTuple):
    pid: int
    parent: int
    leader: int
    born: bytes  # Tells a process from a later one with the same pid.
    marker: bytes | None
    cpu_s: float  # Its own, and that of the children which it has waited for.


class Tree:
    """The processes that have `name=value` in their environment or come from `root`, but never the caller."""

    def __init__(self, name: str, value: str, *, root: int | None = None) -> None:
        self._marker = os.fsencode(f"{name}={value}")
        self._root = root
        # A member that has no marker stays a member after its parent's death cuts the link.
        self._seen: set[tuple[int, bytes]] = set()

    def members(self) -> list[int]:
        """The pids that are alive now, each before its children. Zombies are not alive."""
        if sys.platform == "linux" and not self._may_have_members():
            return []
        processes = list(_list_processes({self._marker}))
        pending = [each.pid for each in processes if each.marker or (each.pid, each.born) in self._seen]
        if self._root is not None:
            pending.append(self._root)
        reached = _with_descendants(pending, _children_by_pid(processes))
        alive = [each for each in processes if each.pid in reached]
        self._seen.update((each.pid, each.born) for each in alive)
        return _parents_first(alive)

    def end(
        self, grace_s: float = GRACE_S, *, pause: Callable[[float], object] = time.sleep, rest_s: float = 0
    ) -> None:
        """TERM each member once, rest for `rest_s`, then KILL after `grace_s` until none is left.

        Gives up on a process that is another user's, or that the kernel will not let die.
        """
        if sys.platform == "linux" and self._root == os.getpid():
            _end(_own_descendants, grace_s, pause, rest_s)
            rest_s = 0
            if _has_children():
                pause(0.002)  # The caller may reap meanwhile, and a zombie would cost a scan.
        _end(self.members, grace_s, pause, rest_s)

    def _may_have_members(self) -> bool:
        if self._root == os.getpid() and _has_children():
            return True
        leaders = {self._root, *(pid for pid, _ in self._seen)}
        for pid in _pids() - _other_keepers() - {os.getpid()}:
            with suppress(ProcessLookupError, PermissionError):
                if pid in leaders or os.getsid(pid) in leaders:
                    return True
            if self._marker in _environ_of(pid):
                return True
        return False


def _end(
    find: Callable[[], list[int]], grace_s: float, pause: Callable[[float], object], rest_s: float
) -> None:
    """`find` must put parents first. A script that outlived its command would go on to the next one."""
    kill_at = math.inf  # The grace begins with the signals, however long the first scan takes.
    asked: set[int] = set()
    foreign: set[int] = set()
    pause_s = max(rest_s, 0.002)
    while alive := [pid for pid in find() if pid not in foreign]:
        now = time.monotonic()
        kill_at = min(kill_at, now + grace_s)
        if now >= kill_at + KILL_PATIENCE_S:
            return
        overdue = now >= kill_at
        for pid in alive if overdue else [pid for pid in alive if pid not in asked]:
            try:
                os.kill(pid, signal.SIGKILL if overdue else signal.SIGTERM)
            except PermissionError:
                foreign.add(pid)
            except ProcessLookupError:
                pass
        asked.update(alive)
        pause(0.002 if overdue else pause_s)
        pause_s = min(pause_s * 2, 0.2)


def end_marked(name: str, value: str, *, grace_s: float = GRACE_S) -> None:
    """End every process that was started with `name=value` in its environment, and its descendants."""
    Tree(name, value).end(grace_s)


def cpu_seconds(markers: Collection[str]) -> dict[str, float]:
    """For each `name=value`, the CPU time that its tree has used so far. One scan serves all."""
    processes = list(_list_processes(set(map(os.fsencode, markers))))
    children, used = _children_by_pid(processes), {each.pid: each.cpu_s for each in processes}
    marked = defaultdict(list)
    for process in processes:
        marked[process.marker].append(process.pid)
    return {
        each: sum(used[pid] for pid in _with_descendants(marked[os.fsencode(each)], children))
        for each in markers
    }


def _children_by_pid(processes: Iterable[Process]) -> dict[int, list[int]]:
    children = defaultdict(list)
    for process in processes:
        children[process.parent].append(process.pid)
        children[process.leader].append(process.pid)
    return children


def _with_descendants(roots: Iterable[int], children: dict[int, list[int]]) -> set[int]:
    """The roots and all that come from them, except the caller. Uses up those entries of `children`."""
    pending, reached = list(roots), set()
    while pending:
        reached.add(pid := pending.pop())
        pending += children.pop(pid, [])
    return reached - {os.getpid()}


def _parents_first(processes: Iterable[Process]) -> list[int]:
    parents = {each.pid: each.parent for each in processes}

    def depth(pid: int) -> int:
        ancestors = set()  # A pid that was reused during the scan can make a cycle.
        while (pid := parents[pid]) in parents and pid not in ancestors:
            ancestors.add(pid)
        return len(ancestors)

    return sorted(parents, key=depth)


def become_keepers_parent() -> None:
    """Say that every child of this process is a keeper, so that none needs to look at the others."""
    global _keepers_parent
    _keepers_parent = os.getpid()


def _other_keepers() -> set[int]:
    parent = os.getppid()
    return set(_children_of(parent, str(parent))) if parent == _keepers_parent else set()


def adopt_orphans() -> None:
    """Become the parent of every descendant that loses its own. macOS has no way to."""
    if sys.platform == "linux":
        _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def reap_children(but: int = 0) -> bool:
    """Collect children that have ended, which seem alive until then. True if any child is left."""
    if sys.platform == "linux":
        with suppress(ChildProcessError):
            while (
                child := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            ) and child.si_pid != but:
                os.waitpid(child.si_pid, 0)
            return True
    return False


def leave_session() -> None:
    """Get out of reach of a terminal and of whoever closes it. A session's leader has nothing to leave."""
    with suppress(PermissionError):
        os.setsid()


def _has_children() -> bool:
    with suppress(ChildProcessError):
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        return True
    return False


def _own_descendants() -> list[int]:
    """The live ones, parents first. The kernel's lists may miss a child, so a scan has the last word."""
    pending, found = [os.getpid()], []
    while pending:
        if _stat_if_alive(pid := pending.pop()):
            found.append(pid)
            with suppress(OSError):
                for thread in os.listdir(f"/proc/{pid}/task"):  # noqa: PTH208
                    pending += _children_of(pid, thread)
    return [pid for pid in dict.fromkeys(found) if pid != os.getpid()]


def _children_of(pid: int, thread: str) -> Iterator[int]:
    return map(int, _read_proc(pid, f"task/{thread}/children").split())


def _pids() -> set[int]:
    return set(map(int, filter(str.isdigit, os.listdir("/proc"))))  # noqa: PTH208 - paths cost more than this


def _stat_if_alive(pid: int) -> list[bytes]:
    # The command name, in brackets, may itself hold spaces and brackets.
    fields = _read_proc(pid, "stat").rpartition(b")")[2].split()
    # A process whose main thread has left shows as a zombie while its other threads run.
    return fields if fields and (fields[0] not in b"ZX" or int(fields[17]) > 1) else []


def _list_from_proc(markers: set[bytes]) -> Iterator[Process]:
    ticks_per_s = os.sysconf("SC_CLK_TCK")
    for pid in _pids():
        if fields := _stat_if_alive(pid):
            marker = min(markers.intersection(_environ_of(pid).split(b"\0")), default=None)
            cpu_s = sum(map(int, fields[11:15])) / ticks_per_s
            yield Process(pid, int(fields[1]), int(fields[3]), fields[19], marker, cpu_s)


def _environ_of(pid: int) -> bytes:
    """The file reads as empty while the process starts another program, so it may take several reads."""
    for _ in range(_ENVIRON_READS):
        if (environ := _read_proc(pid, "environ")) or not _has_environ_after_exec(pid):
            break
    return environ


def _has_environ_after_exec(pid: int) -> bool:
    """Wait for an exec that is under way. Kernel threads and other users' processes show no environment."""
    give_up_at = time.monotonic() + _EXEC_PATIENCE_S
    while (fields := _stat_if_alive(pid)) and time.monotonic() < give_up_at:
        state, memory_size, code_start = fields[0], fields[20], fields[23]
        environ_start, environ_end = fields[47:49]
        is_loading = state in b"RD" and memory_size != b"0" and code_start == b"0"
        if not is_loading:
            return environ_start != environ_end
        time.sleep(0.001)
    return False


def _read_proc(pid: int, name: str) -> bytes:
    """Empty if it is gone or another user's. A file object would double the cost."""
    content = b""
    try:
        descriptor = os.open(f"/proc/{pid}/{name}", os.O_RDONLY)
        try:
            while chunk := os.read(descriptor, _CHUNK):
                content += chunk
                if name == "environ" and len(chunk) < _CHUNK:
                    break  # Unlike the others, it fills every read but the last.
        finally:
            os.close(descriptor)
    except OSError:
        return b""
    return content


def _list_from_ps(markers: set[bytes]) -> Iterator[Process]:
    # The ps of macOS does not show session ids, so the group's leader stands in for the session's.
    argv = ["/bin/ps", "-axESww", "-o", "pid=,ppid=,pgid=,stat=,time=,lstart=,command="]
    with subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, env={"LC_ALL": "C"}) as ps:
        listing, _ = ps.communicate()
    for line in listing.splitlines():
        pid, parent, group, state, used, *rest = line.split()
        if int(pid) != ps.pid and not state.startswith(b"Z"):
            marker = next((each for each in markers if b" " + each + b" " in line + b" "), None)
            cpu_s = sum(float(part) * 60**place for place, part in enumerate(reversed(used.split(b":"))))
            yield Process(int(pid), int(parent), int(group), b" ".join(rest[:5]), marker, cpu_s)


_list_processes = _list_from_proc if sys.platform == "linux" else _list_from_ps
