"""Where `dwpd create` takes its tasks from: a task file, a checklist or a forge's issues."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from dwp.cli.dwpd.create.issues import read_issues
from dwp.cli.dwpd.create.proposal import Proposal, propose, task_file_defaults
from dwp.errors import DwpError
from dwp.plan.create.drafts import is_a_draft
from dwp.plan.create.sources.checklist import is_a_checklist, read_checklist
from dwp.plan.create.sources.items import LastRead, Source, merged
from dwp.plan.create.task_file import read_task_file, task_file_from
from dwp.plan.origin import generated_task_file, task_file_of
from dwp.record.files.catalogue import list_plans
from dwp.record.files.folder import PlanFolder
from dwp.record.format.encoding import JsonObject
from dwp.record.format.options import Land
from dwp.record.ledger import Ledger
from dwp.record.state import PlanState
from dwp.supervisor.git import Repository
from dwp.wording import listed


@dataclass(frozen=True)
class Request:
    file: Path | None
    label: str | None
    checks: list[str] | None
    land: Land | None
    review: bool

    @property
    def keys(self) -> JsonObject:
        """What the flags put at the top of a task file."""
        return {key: value for key, value in (("check", self.checks), ("land", self.land)) if value}


class Reading(NamedTuple):
    proposal: Proposal
    task_file: Path | None  # With None, dwpd writes one in the plan's folder.
    items: LastRead | None = None  # what the plan is to remember of a checklist or of issues


def read_new_plan(request: Request, repo: Repository) -> Reading:
    path = request.file or Path("tasks.toml")
    if (
        request.label is None
        and not (request.file or request.keys or path.exists())
        and Path("TODO.md").exists()
    ):
        raise DwpError(
            f"there is no {path}", remedy="to make a plan of your checklist: `dwpd create TODO.md`"
        )
    if not (source := _source(request, path, repo)):
        return _from_task_file(request, path, repo)
    top = {"title": source.title} | ({"goal": source.goal} if source.goal else {})
    source = replace(source, warnings=[*source.warnings, *_planned_before(source, repo)])
    return _from_source(request, source, task_file_defaults(repo) | top, LastRead(), repo)


def read_amendment(request: Request, ledger: Ledger) -> Reading:
    folder, repo = ledger.folder, Repository(ledger.folder.repo_root)
    own = _own_task_file(folder)
    is_generated = own.resolve() == generated_task_file(folder).resolve()
    path = request.file or own
    if request.file:
        _refuse_another_plans(request.file, own, folder)
    elif is_generated and (checklist := LastRead.of(folder).checklist):
        path = repo.path / checklist
        if request.label is None and not path.is_file():
            raise DwpError(
                f"cannot find the checklist {path}", remedy=f"name it where it is now, or name {own}"
            )
    if not (source := _source(request, path, repo)):
        return _from_task_file(request, path, repo, ledger.state)
    if not is_generated:
        raise DwpError(
            f"{folder.name} takes its tasks from {own}",
            remedy=f"edit that, or make a new plan of {source.name}",
        )
    document = read_task_file(own, task_file_defaults(repo)).model_dump(exclude_unset=True, exclude_none=True)
    return _from_source(request, source, document, LastRead.of(folder), repo, ledger.state)


def _source(request: Request, path: Path, repo: Repository) -> Source | None:
    if request.label is not None:
        return read_issues(request.label, repo)
    return read_checklist(path, repo.path) if is_a_checklist(path) else None


def _planned_before(source: Source, repo: Repository) -> Iterator[str]:
    """dwpd ticks no item and closes no issue, so a second plan would have their work done again."""
    titles = [item.title for item in source.items if not item.is_done]
    for path in reversed(list_plans(repo.path / ".dwp" / "plans")):
        with suppress(DwpError):
            last = LastRead.of(PlanFolder(path))
            known = {task.get("title") for task in last.tasks.values()}
            again = [repr(each) for each in titles if each in known]
            if again and last.checklist == source.checklist:
                remedy = f"to plan only what is new, add --amend {path.name}"
                yield f"{path.name} already has {listed(again, 3)}; {remedy}"
                return


def _from_task_file(request: Request, path: Path, repo: Repository, live: PlanState | None = None) -> Reading:
    if key := next(iter(request.keys), None):
        raise DwpError(
            f"--{key} is for a checklist or for --issues", remedy=f"write `{key}` at the top of {path}"
        )
    defaults, is_an_agents = task_file_defaults(repo), is_a_draft(repo.path, path)
    file = read_task_file(path, defaults)
    proposal = propose(file, repo, review=request.review, live=live, in_full=is_an_agents)
    left_out = [f"`{each}`" for each in defaults["check"] if each.strip() not in file.check]
    if is_an_agents and left_out:
        proposal = proposal.with_warnings(f"this draft leaves out the default check {listed(left_out)}")
    return Reading(proposal, path)


def _from_source(
    request: Request,
    source: Source,
    document: JsonObject,
    last: LastRead,
    repo: Repository,
    live: PlanState | None = None,
) -> Reading:
    """`document` is the task file so far."""
    status = {task.id: live.status(task.id) for task in live.contract.tasks} if live else {}
    begun = {task for task, each in status.items() if each != "pending"}
    tasks, read, withdrawn = merged(source, document.get("tasks", {}), last, begun)
    if not (tasks or source.items):  # A checklist with no items was refused when it was read.
        raise DwpError(f"no open issue has {source.name}", remedy="check how the forge spells it")
    if not tasks:
        raise DwpError(
            "; ".join([f"{source.name} has nothing left to do", *source.warnings[:1]]),
            remedy="a plan needs an open item, such as `- [ ] Add a search box`",
        )
    document = document | request.keys | {"tasks": tasks}
    if not (live or document.get("check")):
        raise DwpError(
            "these tasks have no check, and the repository has no default",
            remedy="add `--check COMMAND`, such as your test suite, or let `dwpd init` find one",
        )
    file = task_file_from(document, source.name)
    proposal = propose(file, repo, review=request.review, live=live, in_full=True)
    warnings = list(source.warnings)
    if unfinished := [task for task in withdrawn if status[task] != "completed"]:
        warnings.append(
            f"the plan keeps {listed(unfinished)}, on which work has begun;"
            " to drop a task, delete it from tasks.toml in the plan's folder"
        )
    return Reading(proposal.with_warnings(*warnings), None, read)


def _own_task_file(folder: PlanFolder) -> Path:
    """Outside the plan's repository, a file of the folder that we are in is likely another plan's."""
    usual = Path("tasks.toml")
    return task_file_of(folder, usual if _is_at_home(folder) and usual.exists() else None)


def _refuse_another_plans(named: Path, own: Path, folder: PlanFolder) -> None:
    home = folder.repo_root.resolve()
    other = _repository_of(named.resolve()) if named.resolve() != own.resolve() else None
    if other not in (None, home) and not _is_at_home(folder):
        raise DwpError(
            f"{named} belongs to {other}, and {folder.name} to {home}",
            remedy=f"leave the file out, to use {own}; or give this command in the plan's repository",
        )


def _is_at_home(folder: PlanFolder) -> bool:
    return _repository_of(Path.cwd()) == folder.repo_root.resolve()


def _repository_of(path: Path) -> Path | None:
    return next((each for each in (path, *path.parents) if (each / ".git").exists()), None)
