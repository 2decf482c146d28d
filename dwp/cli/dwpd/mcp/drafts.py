"""Saving a task file that the person's agent wrote. Its checks are an agent's commands, so none is run."""

import shlex
from pathlib import Path

from dwp.cli.dwpd.create.proposal import propose, task_file_defaults
from dwp.errors import DwpError
from dwp.plan.create.drafts import SOURCE, drafted_document, invisible_characters, save_new_draft
from dwp.plan.create.task_file import InvalidTaskFile, TaskFile, task_file_from
from dwp.supervisor.capacity.placement import can_delegate
from dwp.supervisor.git import Repository


def save_draft(text: str) -> str:
    """Return the plan's preview, and how the person approves it."""
    repo = Repository.around(Path.cwd())
    proposal = propose(_read(text, repo), repo, review=True)
    path = save_new_draft(repo.path, proposal.draft.title, text.encode())
    commands = [] if can_delegate(repo) else ["dwpd init"]
    commands.append(shlex.join(["dwpd", "create", str(path.relative_to(repo.path))]))
    return "\n".join(
        [
            *proposal.preview,
            *(f"warning: {each}" for each in proposal.warnings),
            "The draft is saved. No plan exists yet, and no check has run.",
            f"Only the person can approve it. Ask them to type this in a terminal, in {repo.path}:",
            *(f"  {each}" for each in commands),
            f"Once they have, `status` lists it as PLAN_<number>_{proposal.draft.slug}. Then call `run`.",
        ]
    )


def _read(text: str, repo: Repository) -> TaskFile:
    try:
        file = task_file_from(task_file_defaults(repo) | drafted_document(text), SOURCE)
        if problems := invisible_characters(file):
            raise InvalidTaskFile(SOURCE, problems)
    except DwpError as error:
        raise DwpError(f"{error}\nNothing was saved. Correct it, and send the whole text again.") from error
    return file
