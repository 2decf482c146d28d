"""The amendment that lets a task change files that it did not declare."""

import posixpath
from collections.abc import Sequence
from typing import NamedTuple

from dwp.errors import DwpError
from dwp.record.format.encoding import JsonObject
from dwp.record.format.surfaces import covers
from dwp.record.rules.contract_rules import first_collisions
from dwp.record.state import PlanState


class Widening(NamedTuple):
    draft: JsonObject
    paths: list[str]  # those that the task could not change before
    no_longer_parallel: list[str]


def why_never_allowed(state: PlanState, task: str, path: str) -> str | None:
    top = path.partition("/")[0].lower()
    if top in ("", "..") or not path.strip("*/."):
        return "name a file or a folder from the top of the repository"
    if top in (".dwp", ".git"):
        return "no agent may change the records of dwpd or of git"
    return "it is protected" if covers(state.options.protected(task), path) else None


def undeclared(state: PlanState, task: str, paths: Sequence[str]) -> list[str]:
    surface, scope = state.contract.task_by_id[task].touched_surface, state.contract.scope.allowed_paths
    return [path for path in paths if not (covers(surface, path) and covers(scope, path))]


def widening(state: PlanState, task: str, paths: Sequence[str]) -> Widening:
    """A final review may change whatever a task could, so it is widened too."""
    live, paths = state.contract, list(dict.fromkeys(map(posixpath.normpath, paths)))
    for path in paths:
        if why := why_never_allowed(state, task, path):
            raise DwpError(f"{task} cannot be allowed {path!r:.200}: {why}")
    paths = undeclared(state, task, paths)
    widened = {task, *(each.id for each in live.tasks if state.options.is_final_review(each))}
    tasks = [
        each.model_copy(update={"touched_surface": _with(each.touched_surface, paths)})
        if each.id in widened
        else each
        for each in live.tasks
    ]
    colliding = first_collisions(tasks).keys() - (first_collisions(live.tasks).keys() - widened)
    clashing = {each.id for each in tasks if each.parallel_safe and each.id in colliding}
    entries = [
        entry
        | ({"touched_surface": each.touched_surface} if each.id in widened else {})
        | ({"parallel_safe": False} if each.id in clashing else {})
        for entry, each in zip(live.document["tasks"], tasks, strict=True)
    ]
    scope = live.document["scope"] | {"allowed_paths": _with(live.scope.allowed_paths, paths)}
    return Widening(live.document | {"scope": scope, "tasks": entries}, paths, sorted(clashing))


def _with(surface: Sequence[str], paths: Sequence[str]) -> list[str]:
    return [*surface, *(path for path in paths if not covers(surface, path))]
