"""Target 9: a window of a repository's real history, replayed as tasks that share files."""

import json
import os
import re
import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmarks.figures import Figure, Unmeasured, command, timed
from benchmarks.scratch import write_settings
from tests.support.tools import git

COMMITS = 24
OWN_HISTORY = f"{Path(__file__).parents[1]}@62eebab"
HUNK = re.compile(rb"^@@ -(\d+)(?:,(\d+))? \+\d+(?:,(\d+))? @@", re.MULTILINE)


class Commit(NamedTuple):
    id: str
    files: list[str]
    after: set[str]


class FileHistory:
    """Which commit last touched each gap between two lines. Git cannot merge changes that share a gap."""

    def __init__(self):
        self._gaps = {}
        self._whole = set()
        self._all = set()

    def replace(self, commit):
        """Record a change to the whole file, and return the commits that it depends on."""
        earlier, self._gaps, self._whole, self._all = self._all, {}, {commit}, {commit}
        return earlier

    def edit(self, commit, hunks):
        earlier = set(self._whole)
        for start, removed, added in reversed(hunks):
            first = start - 1 if removed else start
            last = first + removed
            earlier |= {owner for gap, owner in self._gaps.items() if first <= gap <= last}
            before = {gap: owner for gap, owner in self._gaps.items() if gap < first}
            after = {gap + added - removed: owner for gap, owner in self._gaps.items() if gap > last}
            self._gaps = before | dict.fromkeys(range(first, first + added + 1), commit) | after
        self._all.add(commit)
        return earlier


def read_window(repo, last, count):
    """The latest commits on the first-parent line, oldest first, with their textual dependencies."""
    histories, commits = {}, []
    for commit in git(repo, "rev-list", "--first-parent", "--reverse", f"-{count}", last).split():
        diff = ("--literal-pathspecs", "diff", "--no-renames", f"{commit}^", commit)
        fields = git(repo, *diff, "--name-status", "-z").split("\0")[:-1]
        after = set()
        for status, path in zip(fields[::2], fields[1::2], strict=True):
            history = histories.setdefault(path, FileHistory())
            found = HUNK.findall(git(repo, *diff, "-U0", "--", path).encode()) if status == "M" else []
            hunks = [[int(number or 1) for number in hunk] for hunk in found]
            after |= history.edit(commit, hunks) if hunks else history.replace(commit)
        commits.append(Commit(commit, fields[1::2], after - {commit}))
    return commits


def depth_of(commits):
    depths = {}
    for each in commits:
        depths[each.id] = 1 + max((depths[other] for other in each.after), default=0)
    return max(depths.values())


def task_file(commits, overlap):
    lines = [f'overlap = "{overlap}"']
    for each in commits:
        keys = {"title": f"Replay {each.id[:12]}", "check": "true", "may_change_nothing": True}
        keys["after"] = sorted(other[:12] for other in each.after)
        if overlap == "wait" and each.files:
            keys["files"] = each.files
        lines += [f"[tasks.{each.id[:12]}]", *(f"{key} = {json.dumps(value)}" for key, value in keys.items())]
    return "\n".join(lines)


def replay(source, commits, overlap, agent_s):
    """The seconds and the agent runs that it takes to arrive at the real tree."""
    root = Path(tempfile.mkdtemp(dir=Path.home()))
    repo, starts = root / "repo", root / "starts"
    git(root, "init", "-q", repo)
    git(repo, "fetch", "-q", "--update-shallow", source, f"{commits[-1].id}:refs/history")
    git(repo, "reset", "-q", "--hard", f"{commits[0].id}^")
    # After a conflict, the agent makes its change again on the new tip.
    agent = f"echo >> {starts}; sleep {agent_s:g}; git reset --hard main"
    agent += " && git cherry-pick --no-commit -m 1 ${DWP_TASK#T-}"
    os.environ["DWPD_HOME"] = str(root / "state")
    write_settings(
        {
            "agent": {"kind": "script"},
            "commands": {"script": ["sh", "-c", agent]},
            "parent": {},
            "fan_out": len(commits),
            "hosts": {"local": {"ak": "builtin", "slots": len(commits)}},
        }
    )
    (root / "tasks.toml").write_text(task_file(commits, overlap))
    command("dwpd", "create", root / "tasks.toml", "--yes", "--no-review", cwd=repo)
    os.sync()
    seconds = timed(command, "dwpd", "run", cwd=repo)
    if git(repo, "diff", "--stat", "main", "refs/history"):
        raise Unmeasured(f"the branch main of {repo} does not have the real tree")
    return seconds, len(starts.read_text())


def real_history(bench):
    path, _, last = bench.history.rpartition("@")
    if Path(bench.history).is_dir():
        path, last = bench.history, "HEAD"
    source, agent_s = Path(path).resolve(), 10 * bench.scale
    commits = read_window(source, last, COMMITS)
    depth = depth_of(commits)
    for overlap, (longest, most_runs) in {"merge": (1.25, 1.1), "wait": (None, None)}.items():
        seconds, runs = replay(source, commits, overlap, agent_s)
        name = f'{len(commits)} real commits, overlap = "{overlap}"'
        yield Figure(name, seconds / agent_s, "agent-lengths", "their depth", depth, longest)
        yield Figure(name, runs, "agent runs", "tasks", len(commits), most_runs)
