"""A run's diff, which `diff.js` fetches in parts. It is no part of the page that is sent on every refresh."""

import hashlib
import os
from functools import lru_cache
from pathlib import Path

from dwp.cli.dwpd.diff import patch_so_far
from dwp.cli.dwpd.web.diffs.colours import coloured
from dwp.cli.dwpd.web.diffs.patch import files_in, parts_of
from dwp.cli.dwpd.web.pages.runs import ask_daemon, run_in
from dwp.cli.dwpd.web.visit import Visit
from dwp.errors import DwpError
from dwp.record.runs import Run
from dwp.record.vocabulary import Mark
from dwp.supervisor.git import Repository
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp.supervisor.views.report import revisions_of

_CHANGED = "This change is no longer the one that was opened. Reload it."


def version_of(plan: PlanContext, run: Run) -> str | None:
    """Names the work that the macro `diff` is to show. None if there is none here."""
    if run.id in plan.state.open_runs:
        return "open"
    return (_landed_version if Mark.LANDED in run.marks else _version_in_git)(plan, run.id)


def _version_in_git(plan: PlanContext, run_id: str) -> str | None:
    revisions = revisions_of(plan, plan.state.runs[run_id])
    return "-".join(revisions) if revisions else None


_landed_version = lru_cache(maxsize=8)(_version_in_git)  # Every drawing asks, and landed work never changes.


def draw(visit: Visit) -> str:
    return draw_patch(visit, _patch(visit, visit.request.query_params.get("version")))


def draw_patch(visit: Visit, patch: str) -> str:
    """Without `part`, the list of files, the first part, and a place for each other part."""
    query = visit.request.query_params
    digest = hashlib.sha256(os.fsencode(patch)).hexdigest()[:16]
    files = files_in(patch)
    parts = parts_of(files)
    if "part" not in query:
        return visit.render("diff_whole.html", files=files, parts=parts, digest=digest, coloured=coloured)
    part = {str(number): part for number, part in enumerate(parts)}.get(query["part"])
    if part is None or query.get("digest") != digest:
        raise DwpError(_CHANGED)
    return visit.render("diff_part.html", part=part, coloured=coloured)


def _patch(visit: Visit, version: str | None) -> str:
    with run_in(visit) as (plan, run):
        if version is None or version != version_of(plan, run):
            raise DwpError(_CHANGED)
    if version != "open":
        return _between_commits(plan.repo.path, version, plan.settings.git_timeout_s)
    if (patch := patch_so_far(ask_daemon, plan.folder.path, run.id, stat=False)) is None:
        raise DwpError(_CHANGED)
    return patch


@lru_cache(maxsize=2)  # Each part asks again, and commits never change.
def _between_commits(repository: Path, version: str, timeout_s: float) -> str:
    """Unlike `git diff`, this heeds none of the user's settings for drawing a diff."""
    commits = version.split("-")
    return Repository(repository, timeout_s).git("diff-tree", "-r", "--find-renames", "-p", *commits, "--")
