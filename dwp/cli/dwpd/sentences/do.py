"""`dwpd do`: make a plan of one task, run it, and show what came of it."""

import json
import shlex
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from dwp.cli.dwpd import display
from dwp.cli.dwpd.arguments import NEEDS_A_PERSON
from dwp.cli.dwpd.create.proposal import create_approved, propose, task_file_defaults
from dwp.cli.dwpd.init.advice import keys_that_agents_lack
from dwp.cli.dwpd.run import conclude, run_until_idle
from dwp.cli.dwpd.sentences.start import set_up_first, unseen_changes
from dwp.cli.dwpd.sentences.typed import from_the_top, typed_text
from dwp.cli.terminal import complain, say
from dwp.control.session import refuse_delegates
from dwp.errors import DwpError
from dwp.home import state_directory
from dwp.plan.create.sentence import entry_for
from dwp.plan.create.task_file import MAX_MESSAGE_CHARACTERS, TaskFile, task_file_from
from dwp.plan.create.writing import name_for
from dwp.record.format.encoding import JsonObject
from dwp.record.vocabulary import THE_BRANCH, Cause, Mark
from dwp.supervisor.git import Repository
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp.supervisor.run_files.results import answer_of
from dwp.supervisor.state import attempts
from dwp.supervisor.store import Store
from dwp.wording import listed


class Outcome(NamedTuple):
    task: str
    commit: str | None
    files: list[str]
    answer: str  # the agent's last words


def do(
    text: str, *, check: Sequence[str], files: Sequence[str], keys: JsonObject, yes: bool, as_json: bool
) -> int:
    """`keys` are those of the top of a task file that the flags give."""
    refuse_delegates()
    repo = Repository.around(Path.cwd())
    entry = entry_for(typed_text(text)) | ({"files": from_the_top(files, repo.path)} if files else {})
    _check_start(repo, keys.get("branch"))
    if not set_up_first(repo, yes=yes, as_json=as_json, check=check):
        return NEEDS_A_PERSON
    defaults = task_file_defaults(repo)
    proposal = propose(_task_file(entry, check, defaults | keys), repo, review=False)
    if check and (skipped := [f"`{each}`" for each in defaults["check"] if each not in check]):
        complain(f"warning: --check takes the place of the default, so {listed(skipped)} will not be run")
    for warning in [*proposal.warnings, *unseen_changes(repo)]:
        complain(f"warning: {warning}")
    folder, (task,) = create_approved(proposal, repo).path, proposal.draft.tasks

    console = display.new_console()
    console.quiet, began = as_json, time.monotonic()
    if not as_json:
        say("\n".join([f"{folder.name}: {task.title}", *(f"  check  {x.check}" for x in task.gate_intent)]))
    status = run_until_idle(folder, console)
    plan = PlanContext(folder, Store(state_directory()))
    outcome = _outcome(plan, task.id)
    if as_json:
        say(json.dumps({"version": 1, **outcome._asdict(), "plan": status}, indent=2))
    else:
        say("\n".join(_account(plan, outcome)))
    return conclude(status, console, began=began)


def _check_start(repo: Repository, branch: str | None) -> None:
    """Refuse now what would leave a plan that cannot run."""
    repo.head()
    if branch is not None:
        repo.is_new_branch(branch)
    elif repo.current_branch() is None:
        raise DwpError(
            f"{repo.path} has a detached HEAD", remedy="check out the branch to land on, or pass --branch"
        )


def _task_file(entry: JsonObject, check: Sequence[str], top: JsonObject) -> TaskFile:
    if entry["title"].endswith("…"):  # The history would otherwise hold only half a sentence.
        message = f"{entry['title']}\n\n{entry.get('instructions', '')}"
        entry = entry | {"commit_message": message[:MAX_MESSAGE_CHARACTERS]}
    if check:  # It is the task's own, since it may well fail until the work is done.
        entry, top = entry | {"check": list(check)}, top | {"check": []}
    elif not top["check"]:
        raise DwpError(
            "no check is known for this repository, and work lands only once it passes one",
            remedy='let `dwpd init` find one, or add --check "COMMAND"',
        )
    return task_file_from(top | {"overlap": "merge", "tasks": {name_for(entry["title"]): entry}}, "dwpd do")


def _outcome(plan: PlanContext, task: str) -> Outcome:
    if (run := attempts.latest(plan.state, task)) is None:
        return Outcome(task, None, [], "")
    commit = run.landed_commit
    files = plan.repo.changed(f"{commit}^", commit) if commit else []
    # An agent that could not log in said nothing, and its answer is only its CLI's raw events.
    answer = "" if run.cause is Cause.LOGIN else answer_of(plan.folder.path, run.id)
    return Outcome(task, commit, files, answer)


def _account(plan: PlanContext, outcome: Outcome) -> Iterator[str]:
    if answer := outcome.answer.strip():
        yield "\nThe agent said:"
        yield from (f"  | {line}" for line in answer.splitlines())
    if outcome.commit:
        shown = ("--stat", "--format=%h %s", "--no-color", "--no-show-signature")
        yield "\n" + plan.repo.git("show", *shown, outcome.commit, "--").replace("\n\n", "\n", 1)
    elif Mark.BROKEN in plan.state.marks_of(THE_BRANCH) and not plan.state.runs:
        flags = shlex.join(word for each in plan.state.options.check for word in ("--check", each))
        yield f"\nThe check fails already. If the task is to put that right, give it again with: {flags}"
    elif (run := attempts.latest(plan.state, outcome.task)) and run.cause is Cause.LOGIN:
        yield from (f"\n{line}" for line in keys_that_agents_lack(plan.settings))
    yield ""
