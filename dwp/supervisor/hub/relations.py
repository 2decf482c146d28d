"""Where the plans stand that one plan depends on. It reads their records alone, so it needs no daemon."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Literal

from dwp.errors import DwpError
from dwp.plan.closure import closure
from dwp.plan.verify import verify
from dwp.record.files.folder import PlanFolder
from dwp.record.ledger import Ledger
from dwp.record.state import PlanState
from dwp.supervisor.hub import order
from dwp.supervisor.hub.children import DRAFT, Child, Hub, child_tasks, read_hub
from dwp.supervisor.state import attempts
from dwp.supervisor.state.inputs import ChildStatus, PlanBlocker
from dwp.supervisor.state.next_commands import Next
from dwp.supervisor.store import Store

Stage = Literal["missing", "unapproved", "open", "complete", "unreadable"]


@dataclass(frozen=True)
class Progress:
    stage: Stage
    done: int = 0
    tasks: int = 0
    problem: str = ""


def progress_of(folder: Path, identity: str) -> Progress:
    """`identity` is this daemon's. Blocks."""
    if not (folder / "contract.json").exists():
        return Progress("unapproved" if (folder / DRAFT).exists() else "missing")
    try:
        files = (path.stat() for path in [folder, *sorted(folder.glob("journal.ndjson"))])
        return _progress(folder, identity, tuple((each.st_mtime_ns, each.st_size) for each in files))
    except (DwpError, OSError) as error:
        return Progress("unreadable", problem=str(error))


@lru_cache(maxsize=256)
def _progress(folder: Path, identity: str, _changed_at: object) -> Progress:
    state = Ledger(PlanFolder(folder)).state
    tasks = state.contract.tasks
    done = sum(state.status(task.id) == "completed" for task in tasks)
    is_complete = (
        done == len(tasks)
        and not attempts.in_flight(state, identity)
        and all(entry.satisfied for entry in closure(state))
        and not (state.review and state.review.verdict.blocks)
    )
    stage: Stage = "unapproved" if not state.approved else "complete" if is_complete else "open"
    return Progress(stage, done, len(tasks))


class Relations:
    """All of its methods block."""

    def __init__(self, folder: PlanFolder, store: Store, identity: str) -> None:
        self.failed_checks: dict[str, str] = {}
        """Why a task did not complete although its child has. Running the hub again forgets it."""
        self._folder = folder
        self._store = store
        self._identity = identity
        self._tasks: tuple[str, dict[str, tuple[str, str]]] = "", {}

    def hub(self, state: PlanState) -> Hub:
        if self._tasks[0] != state.contract.id:
            self._tasks = state.contract.id, child_tasks(self._folder.path, state.contract)
        return read_hub(self._folder, self._tasks[1])

    def awaited(self, plan_identity: str | None) -> list[Path]:
        return order.awaited(self._store.home, self._folder.path, plan_identity)

    def unfinished(self, plan_identity: str | None) -> Iterator[tuple[Path, Progress]]:
        """The plans that this one was submitted after, and that are not complete."""
        for folder in self.awaited(plan_identity):
            if (progress := progress_of(folder, self._identity)).stage != "complete":
                yield folder, progress

    def blocker(self, plan_identity: str | None) -> PlanBlocker | None:
        for folder, progress in self.unfinished(plan_identity):
            name, known = self._store.selector_of(folder), self._store.plans().get(folder)
            if progress.stage in ("missing", "unreadable"):
                reason = f"it waits for {name}, which is gone or cannot be read; submit it without --after"
                return PlanBlocker(reason, self._command(Next.SUBMIT, self._folder.path))
            command = self._command(Next.SUBMIT, folder)
            if known and known.mode == "driven":
                return PlanBlocker(f"after the plan {name}", command, waits_for="plan")
            return PlanBlocker(f"it waits for {name}, which is not submitted or is paused", command)
        return None

    def children(self, state: PlanState) -> dict[str, ChildStatus]:
        """For each task that executes a child, where it stands once its prerequisites are complete."""
        hub = self.hub(state)
        return {task: self._status(state, task, child, hub) for task, child in hub.executes.items()}

    def tree(self, state: PlanState) -> Iterator[dict[str, object]]:
        hub = self.hub(state)
        for child in hub.children.values():
            progress = progress_of(child.folder, self._identity)
            yield {
                "plan": child.plan,
                "folder": str(child.folder),
                "repository": child.place,
                "stage": progress.stage,
                "done": progress.done,
                "tasks": progress.tasks,
                "after": [hub.children[each].plan for each in child.after if each in hub.children],
            }

    def _command(self, kind: Next, folder: Path) -> str:
        return kind.spelt(plan=self._store.selector_of(folder))

    def _status(self, state: PlanState, task: str, child: Child | None, hub: Hub) -> ChildStatus:
        again = self._command(Next.RUN, self._folder.path)
        if child is None:
            reason = "its repository has no row in the table of child plans; first add one to README.md"
            return ChildStatus(None, "needs_parent", reason, again)
        folder, name = child.folder, f"{child.plan} in {child.place}"
        if state.status(task) == "completed" and attempts.is_on_branch(state, task):
            return ChildStatus(folder, "completed", "")
        progress = progress_of(folder, self._identity)
        match progress.stage:
            case "missing":
                return ChildStatus(folder, "needs_parent", f"{name} has no contract; first create it", again)
            case "unreadable":
                return ChildStatus(folder, "needs_parent", f"{name}: {progress.problem}", again)
            case "unapproved":
                contract = next(path for path in (folder / "contract.json", folder / DRAFT) if path.exists())
                approve = Next.MATERIALIZE.spelt(folder=folder, contract=contract)
                return ChildStatus(
                    folder, "needs_parent", f"{name} needs your approval; read it first", approve
                )
            case "complete":
                failures = (each.message for each in verify(PlanFolder(folder)) if each.level == "failure")
                if failure := next(failures, None):
                    return ChildStatus(folder, "needs_parent", f"{name} does not verify: {failure}", again)
                if task in self.failed_checks:
                    return ChildStatus(folder, "needs_parent", self.failed_checks[task], again)
                return ChildStatus(folder, "landing", f"{name} verifies", step="close_child")
        if _waits_for_itself(child, hub):
            reason = f"{name} waits for itself; first correct `Depends On` in README.md"
            return ChildStatus(folder, "needs_parent", reason, again)
        for other in filter(None, map(hub.children.get, child.after)):
            if progress_of(other.folder, self._identity).stage != "complete":
                return ChildStatus(folder, "waiting", f"after the plan {other.plan}")
        return ChildStatus(folder, "running", f"{name} runs as a plan of its own", step="run_child")


def _waits_for_itself(child: Child, hub: Hub) -> bool:
    reached, due = set[Child](), [child]
    while due:
        found = set(filter(None, map(hub.children.get, due.pop().after))) - reached
        reached |= found
        due += found
    return child in reached
