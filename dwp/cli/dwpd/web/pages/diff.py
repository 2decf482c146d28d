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
from dwp.supervisor.git import Repository
from dwp.supervisor.plan_context import PlanContext
from dwp.supervisor.views.report import revisions_of

_CHANGED = "This change is no longer the one that was opened. Reload it."


def version_of(plan: PlanContext, run: Run) -> str | None:
    """Names the work that the macro `diff` is to show. None if there is none here."""
    if run.id in plan.state.open_runs:
        return "open"
    revisions = revisions_of(plan, run)
    return "-".join(revisions) if revisions else None


def draw(visit: Visit) -> str:
    """Without `part`, the list of files, the first part, and a place for each other part."""
    query = visit.request.query_params
    patch = _patch(*run_in(visit), query.get("version"))
    digest = hashlib.sha256(os.fsencode(patch)).hexdigest()[:16]
    files = files_in(patch)
    parts = parts_of(files)
    if "part" not in query:
        return visit.render("diff_whole.html", files=files, parts=parts, digest=digest, coloured=coloured)
    part = {str(number): part for number, part in enumerate(parts)}.get(query["part"])
    if part is None or query.get("digest") != digest:
        raise DwpError(_CHANGED)
    return visit.render("diff_part.html", part=part, coloured=coloured)


def _patch(plan: PlanContext, run: Run, version: str | None) -> str:
    if version is None or version != version_of(plan, run):
        raise DwpError(_CHANGED)
    if run.id not in plan.state.open_runs:
        return _between_commits(plan.repo.path, version, plan.settings.git_timeout_s)
    if (patch := patch_so_far(ask_daemon, plan.folder.path, run.id, stat=False)) is None:
        raise DwpError(_CHANGED)
    return patch


@lru_cache(maxsize=2)  # Each part asks again, and commits never change.
def _between_commits(repository: Path, version: str, timeout_s: float) -> str:
    """Unlike `git diff`, this heeds none of the user's settings for drawing a diff."""
    commits = version.split("-")
    return Repository(repository, timeout_s).git("diff-tree", "-r", "--find-renames", "-p", *commits, "--")
