"""Which landed changes a branch has lost. However many there are, a handful of git processes say so.

A commit that is no ancestor of the tip is still there if a commit on the branch names its run and does some
of what it did, or if the branch has since made every change that it made.
"""

import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from dwp.record import notes, statements
from dwp.record.format.encoding import OBJECT_ID
from dwp.record.runs import work_branch
from dwp.record.state import PlanState
from dwp.record.vocabulary import Mark
from dwp_transports.runner.util.git import Git, GitError

MAX_NAMED_PATHS = 500

_TRAILER = re.compile(r"DWP-Delegation: (\S+)")

# A path, and either the id of its content or a line that is added (+) or removed (-) there.
_Fact = tuple[str, str]
_ABSENT = "absent"


class Landing(NamedTuple):
    task: str
    run: str
    commit: str
    branch: str | None  # The first release did not record it.
    work_branch: str
    base: str | None


class Dropped(NamedTuple):
    landing: Landing
    has_work: bool  # whether the commit or the run's branch still exists

    def said_of(self, branch: str) -> str:
        gone = "" if self.has_work else ", and git has discarded its work"
        return f"landed as {self.landing.commit[:12]}, which is no longer on {branch}{gone}"


def landings_of(state: PlanState, task: str) -> list[Landing]:
    """The commits that a task's completion rests on. Whoever else starts the task afresh takes it over."""
    start = state.start(task)
    if start is None or task not in state.contract.task_by_id:
        return []
    since = max(state.undone_seq(task), 0 if statements.is_dwpd(start["actor"]) else start["seq"])
    found, moved = [], state.marks_of(task).get(Mark.MOVED)
    for run in state.runs_of(task):
        mark, commit = run.marks.get(Mark.LANDED), run.landed_commit or ""
        if mark and mark.seq > since and Mark.RELEASED not in run.marks and OBJECT_ID.fullmatch(commit):
            work = work_branch(state.contract.plan, run.id)
            branch = notes.read_branch((moved if moved and moved.seq > mark.seq else mark).note)
            found.append(Landing(task, run.id, commit, branch, work, run.base))
    return found


def are_ancestors(git: Git, commits: Iterable[str], *, of: str) -> bool:
    try:
        return not git("rev-list", "-n1", "--stdin", stdin=_lines([*commits, f"^{of}"]))
    except GitError:  # Git has discarded one of them.
        return False


def find_dropped(git: Git, tip: str, landings: Sequence[Landing]) -> list[Dropped]:
    """Those of `landings` whose change `tip` lacks. Blocks, and raises GitError."""
    if not landings or are_ancestors(git, (each.commit for each in landings), of=tip):
        return []
    names = {name for each in landings for name in (each.commit, f"refs/heads/{each.work_branch}", each.base)}
    asked = list(filter(None, names))
    ids: dict[str | None, str | None] = dict(zip(asked, git.resolve(*asked), strict=True))
    existing = [each.commit for each in landings if ids[each.commit]]
    listing = git("rev-list", "--date-order", "--parents", "--stdin", stdin=_lines([*existing, f"^{tip}"]))
    old = {commit: parents for commit, *parents in map(str.split, listing.splitlines())}

    # Where git has discarded the commit, the run's work shows what the change was.
    shown_by: dict[Landing, str | None] = {}
    stand_ins: dict[str, str] = {}
    for each in reversed(landings):
        work = ids[f"refs/heads/{each.work_branch}"]
        if each.commit in old:
            shown_by[each] = each.commit
        elif not ids[each.commit]:
            shown_by[each] = None
            if work and (base := ids.get(each.base)):
                shown_by[each], stand_ins[work] = work, base

    messages = _new_history(git, tip, old, whole=len(existing) < len(landings))
    changes = _changes(git, [*(f"{work} {base}" for work, base in stand_ins.items()), *old])
    named = _named_by_a_trailer(
        git, messages, {each.run: changes.get(by or "") for each, by in shown_by.items()}
    )
    kept = {by for each, by in shown_by.items() if by and each.run in named}
    if not named.issuperset(each.run for each in shown_by):
        kept |= _made_again(git, tip, changes, old, list(messages), kept)
    return [
        Dropped(each, bool(ids[each.commit] or ids[f"refs/heads/{each.work_branch}"]))
        for each in landings
        if each in shown_by and each.run not in named and shown_by[each] not in kept
    ]


@dataclass
class _FileChange:
    path: str
    before: str
    after: str
    lines: set[str] = field(default_factory=set)

    def telling_lines(self) -> set[str]:
        """A squash hides the removal of a line that it also added, so added lines tell more."""
        return {line for line in self.lines if line[0] == "+"} or self.lines


def _new_history(git: Git, tip: str, old: Mapping[str, list[str]], *, whole: bool) -> dict[str, str]:
    """The message of each commit that the branch has had since `old` left it, newest first."""
    forks = {parent for parents in old.values() for parent in parents if parent not in old}
    is_bounded = forks and not whole and all(old.values())
    fork = git.attempt("merge-base", "--octopus", *forks) if is_bounded else None
    span = f"{fork}..{tip}" if fork else tip
    log = git("rev-list", "--date-order", "--no-commit-header", "--format=%x00%H %B", span, "--")
    return {commit: text for commit, _, text in (each.partition(" ") for each in log.split("\0")[1:])}


def _named_by_a_trailer(
    git: Git, messages: Mapping[str, str], wanted: Mapping[str, list[_FileChange] | None]
) -> set[str]:
    """A trailer alone is not enough, because an amendment can keep the message and take the change out."""
    claims = [(run, commit) for commit, text in messages.items() for run in _TRAILER.findall(text)]
    claims = [(run, commit) for run, commit in claims if run in wanted]
    changes = _changes(git, {commit for _, commit in claims})
    touched = {commit: _paths_and_lines(files) for commit, files in changes.items()}
    return {
        run
        for run, commit in claims
        if touched[commit] and (not (files := wanted[run]) or touched[commit] & _paths_and_lines(files))
    }


def _paths_and_lines(files: Iterable[_FileChange]) -> set[str]:
    return {each for file in files for each in (file.path, *file.lines)}


def _made_again(
    git: Git,
    tip: str,
    changes: Mapping[str, list[_FileChange]],
    old: Mapping[str, list[str]],
    new: Sequence[str],
    known: Collection[str],
) -> set[str]:
    """The commits of `changes`, newest first, whose every change was made in `new` after they left it."""
    paths = {file.path for files in changes.values() for file in files}
    can_name = len(paths) <= MAX_NAMED_PATHS and not any(path.startswith('"') for path in paths)
    only = [f":(literal){path}" for path in paths] if can_name else []
    age_of = {commit: age for age, commit in enumerate(new)}
    seen: dict[_Fact, float] = {}
    for commit, files in _changes(git, new, only).items():
        for file in files:
            for fact in (file.after, *file.lines):
                seen.setdefault((file.path, fact), age_of[commit])
    entries = (line.partition("\t") for line in git("ls-tree", "-r", tip, "--", *only).split("\n") if line)
    at_tip = {path: "{0} {2}".format(*entry.split()) for entry, _, path in entries}
    seen |= {(path, at_tip.get(path, _ABSENT)): -1 for path in paths}

    left_at: dict[str, float] = dict(age_of)
    for commit, parents in reversed(list(old.items())):
        left_at[commit] = min((left_at.get(parent, math.inf) for parent in parents), default=math.inf)

    def has(commit: str, file: _FileChange, facts: Collection[str]) -> bool:
        limit = left_at.get(commit, math.inf)
        return bool(facts) and all(seen.get((file.path, fact), math.inf) < limit for fact in facts)

    kept = set()
    for commit, files in changes.items():
        is_whole = (
            has(commit, file, [file.after]) or has(commit, file, file.telling_lines()) for file in files
        )
        if commit in known or all(is_whole):
            kept.add(commit)
            # What a kept commit replaced was changed by later work, so the branch need not show it.
            for file in files:
                replaced = [("-" if line[0] == "+" else "+") + line[1:] for line in file.lines]
                replaced += [file.before] if has(commit, file, [file.after]) else []
                seen |= {(file.path, fact): -1 for fact in replaced}
    return kept


def _changes(git: Git, commits: Collection[str], only: Sequence[str] = ()) -> dict[str, list[_FileChange]]:
    """What each commit changes, in their order. One may be followed by the commit to compare it with."""
    options = ("--stdin", "--always", "--root", "-r", "--raw", "-p", "-U0", "--no-renames", "--no-abbrev")
    output = git("diff-tree", *options, "--", *only, stdin=_lines(commits)) if commits else ""
    changes: dict[str, list[_FileChange]] = {}
    files: list[_FileChange] = []
    patched: Iterator[_FileChange] = iter(files)
    header, lines, in_hunk = "", set[str](), False
    for line in output.split("\n"):
        if OBJECT_ID.fullmatch(line):
            files = changes[line] = []
            patched, header = iter(files), ""
        elif line.startswith(":"):
            entry, _, path = line[1:].partition("\t")
            old_mode, new_mode, before, after, _ = entry.split()
            files.append(_FileChange(path, _content(old_mode, before), _content(new_mode, after)))
        elif line.startswith("diff --git "):
            # Patches come in the order of the entries, and a file that changes its type has two.
            if line != header:
                header, lines = line, next(patched).lines
            in_hunk = False
        elif line.startswith("@@"):
            in_hunk = True
        elif in_hunk and line.startswith(("+", "-")) and (text := line[1:].strip()):
            lines.add(line[0] + text)
    return changes


def _content(mode: str, blob: str) -> str:
    return f"{mode} {blob}" if int(mode) else _ABSENT


def _lines(names: Iterable[str]) -> str:
    return "".join(f"{name}\n" for name in names)
