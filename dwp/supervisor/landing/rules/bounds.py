"""What a candidate may not change, and what it may not add. Everything here blocks."""

import posixpath
from collections.abc import Sequence
from typing import NamedTuple

from dwp.record.format.encoding import MIB
from dwp.record.format.surfaces import covers
from dwp.supervisor.git import Change
from dwp.supervisor.interrupted_git import RepeatingGit
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp.wording import listed
from dwp_transports.runner.util.git import GITLINK, Git

LINK = "120000"


class Breach(NamedTuple):
    reason: str
    advice: str


def breach(plan: PlanContext, task: str, changed: Sequence[Change], *, tip: str, tree: str) -> Breach | None:
    """The first rule that the change from `tip` to `tree` breaks."""
    paths, git = [each.path for each in changed], RepeatingGit(plan.repo.path, timeout_s=plan.repo.timeout_s)
    restore = f"Restore these files to what they are in commit {tip}:"
    protected, most = plan.state.options.protected(task), plan.settings.max_file_mib
    if found := [path for path in paths if covers(protected, path)]:
        return _naming(found, "it changes protected files", restore)
    if found := [path for path in paths if not _may_change(plan, task, path)]:
        return _naming(found, "it changes files outside those allowed for the task", restore)
    if found := _new_files_over(git, changed, most * MIB):
        return _naming(found, f"it adds files over max_file_mib ({most:g} MiB)", "Remove these files:")
    if found := [each.path for each in changed if each.mode == LINK and _leads_out(git, tree, each)]:
        advice = "Remove these links, or give them relative targets among the repository's files:"
        return _naming(found, "it adds links that leave the repository", advice)
    return None


def _naming(paths: Sequence[str], reason: str, advice: str) -> Breach:
    return Breach(f"{reason}: {listed(paths)}", "\n".join([advice, *paths[:200]]))


def _may_change(plan: PlanContext, task: str, path: str) -> bool:
    contract = plan.state.contract
    # Case is ignored, because on macOS `.DWP/` is the same folder.
    records = path.partition("/")[0].lower() == ".dwp"
    surface = contract.task_by_id[task].touched_surface
    return not records and covers(surface, path) and covers(contract.scope.allowed_paths, path)


def _new_files_over(git: Git, changed: Sequence[Change], most_bytes: float) -> list[str]:
    moved = {each.old_blob for each in changed}
    new = [
        each for each in changed if each.status in "AT" and each.mode != GITLINK and each.blob not in moved
    ]
    if not new:
        return []
    sizes = git("cat-file", "--batch-check=%(objectsize)", stdin="".join(f"{each.blob}\n" for each in new))
    return [each.path for each, size in zip(new, sizes.split(), strict=True) if int(size) > most_bytes]


def _leads_out(git: Git, tree: str, link: Change) -> bool:
    target = posixpath.join(posixpath.dirname(link.path), git("cat-file", "blob", link.blob))
    if posixpath.normpath(target).partition("/")[0].lower() in ("", "..", ".git"):
        return True
    # It may also leave by way of other links.
    followed = git("cat-file", "--batch-check", "--follow-symlinks", "-z", stdin=f"{tree}:{link.path}\0")
    return followed.startswith("symlink ")
