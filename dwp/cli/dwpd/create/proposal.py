"""The plan that some tasks would make: proposed, shown, and created once it is approved."""

from dataclasses import dataclass, replace
from pathlib import Path

from dwp.cli.authority import authority_in
from dwp.cli.dwpd.create.preview import preview_of
from dwp.cli.dwpd.create.warnings import warnings_of
from dwp.cli.terminal import complain, say
from dwp.plan.create import create_plan
from dwp.plan.create.draft import Draft, draft_of
from dwp.plan.create.invisible import spelled_out
from dwp.plan.create.task_file import TaskFile
from dwp.plan.create.writing import as_toml
from dwp.plan.origin import generated_task_file, remember_task_file
from dwp.record.files.folder import PlanFolder
from dwp.record.format.encoding import JsonObject, write_atomic
from dwp.record.state import PlanState
from dwp.supervisor.capacity.placement import can_delegate
from dwp.supervisor.git import Repository
from dwp.supervisor.settings import load_settings


@dataclass(frozen=True)
class Proposal:
    file: TaskFile
    draft: Draft
    preview: list[str]  # its lines
    warnings: list[str]

    def with_warnings(self, *warnings: str) -> "Proposal":
        return replace(self, warnings=[*self.warnings, *warnings])

    def as_json(self, folder: PlanFolder | None = None) -> JsonObject:
        """`folder` is the plan, once it is written."""
        draft = self.draft
        tasks = [
            task.model_dump()
            | {"by": draft.worker(task), "reason": draft.why_sequential.get(task.id)}
            | {"instructions": draft.instructions[task.id], "issue": draft.options.of_task(task.id).issue}
            for task in draft.tasks
        ]
        return {
            "version": 1,
            "plan": folder and folder.name,
            "folder": folder and str(folder.path),
            **draft.options.model_dump(include={"overlap", "check", "append_only", "regenerate"}),
            "tasks": tasks,
            "limits": draft.limits,
            "warnings": self.warnings,
        }


def propose(
    file: TaskFile, repo: Repository, *, review: bool, live: PlanState | None = None, in_full: bool = False
) -> Proposal:
    """This prints and writes nothing. `live` is the plan to amend, which gains no review if it has none."""
    settings, warnings = load_settings(repo.path / ".dwp")
    reviews = [task.id for task in live.contract.tasks if live.options.is_final_review(task)] if live else []
    review = review and (live is None or bool(reviews))
    draft = draft_of(file, can_delegate=can_delegate(repo), review=review, reviews=reviews)
    warnings += warnings_of(draft, repo, settings, live)
    preview = preview_of(draft, settings, in_full=in_full)
    return Proposal(file, draft, list(map(spelled_out, preview) if in_full else preview), warnings)


def show(proposal: Proposal, *, as_json: bool = False) -> None:
    """With `as_json`, standard output is left for the caller's document, and only warnings are shown."""
    if not as_json:
        say("\n".join(proposal.preview))
    for warning in proposal.warnings:
        complain(f"warning: {warning}")


def create_approved(proposal: Proposal, repo: Repository, task_file: Path | None = None) -> PlanFolder:
    """Tasks that came from no `task_file` get one in the plan's folder, so that any plan can be amended."""
    folder = create_plan(repo.path / ".dwp" / "plans", proposal.draft, authority=authority_in(repo.path))
    if task_file is None:
        write_atomic(task_file := generated_task_file(folder), as_toml(proposal.file).encode())
    remember_task_file(folder, task_file)
    return folder


def task_file_defaults(repo: Repository) -> JsonObject:
    """The keys that the repository's settings give to tasks that do not say otherwise."""
    return load_settings(repo.path / ".dwp")[0].task_file_defaults
