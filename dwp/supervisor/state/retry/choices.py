"""What a person can do about a task whose last attempt came to nothing, or is held."""

from dwp.plan.create.widen import undeclared, why_never_allowed
from dwp.record.runs import Run
from dwp.record.state import PlanState
from dwp.record.vocabulary import Cause, RejectionKind
from dwp.supervisor.state import attempts, paths
from dwp.supervisor.state.inputs import Choice, StatusInputs
from dwp.supervisor.state.next_commands import Next
from dwp.supervisor.state.retry import retries

MAX_OFFERED_PATHS = 20


def after_a_rejection(run: Run, state: PlanState, inputs: StatusInputs) -> list[Choice]:
    choices = _allow(run, state, inputs)
    if not choices and run.id not in inputs.without_work:
        effect = "if the work was not at fault, remove the cause; this checks it again with no agent"
        choices = [Choice(inputs.command(Next.RECHECK, task=run.task), effect)]
    others = [*_amend(inputs), *_retry(run, state, inputs)]
    # A wider task is the likeliest answer to an undeclared file, and a better one to anything else.
    return [*choices, *others] if run.rejection is RejectionKind.OUT_OF_BOUNDS else [*others, *choices]


def after_an_early_end(run: Run, state: PlanState, inputs: StatusInputs) -> list[Choice]:
    return [*(_retry(run, state, inputs) or _amend(inputs)), *take_work(run, state, inputs)]


def while_held(run: Run, inputs: StatusInputs) -> list[Choice]:
    """Only a person can know that what looks like the machine's fault is the work's after all."""
    recheck, cancel = inputs.command(Next.RECHECK, task=run.task), inputs.command(Next.CANCEL, run=run.id)
    return [
        Choice(recheck, "first remove the cause; this checks the work again with no agent"),
        *_amend(inputs, "if the check itself is wrong, first change it in the task file"),
        Choice(cancel, "if the work is at fault after all, set it aside, so that you can retry the task"),
    ]


def after_an_undo(task: str, inputs: StatusInputs) -> list[Choice]:
    return [Choice(inputs.command(Next.RETRY, task=task), "have an agent do it again"), say(task, inputs)]


def say(
    task: str, inputs: StatusInputs, effect: str = "tell its agent what to do; this spends no retry"
) -> Choice:
    return Choice(inputs.command(Next.SAY, task=task), effect)


def take_work(run: Run, state: PlanState, inputs: StatusInputs) -> list[Choice]:
    if why_no_work(run, inputs):
        return []
    branch = paths.branch_of(state, run.id)
    change = f"{run.base}..{branch}" if run.base else f"{inputs.branch}...{branch}"
    return [Choice(inputs.command(Next.TAKE_WORK, change=change), "bring its work in, to finish it yourself")]


def why_no_work(run: Run, inputs: StatusInputs) -> str | None:
    if attempts.has_unconfirmed_end(run, inputs.identity):
        return f"its work is on {run.host}"
    if run.cause is Cause.CAPTURE:
        return "its branch may lack some of its work"
    return "it left no work" if run.id in inputs.without_work else None


def _allow(run: Run, state: PlanState, inputs: StatusInputs) -> list[Choice]:
    changed = inputs.kept_files.get(run.id, ()) if run.rejection is RejectionKind.OUT_OF_BOUNDS else ()
    outside = undeclared(state, run.task, changed)
    if not 0 < len(outside) <= MAX_OFFERED_PATHS:
        return []
    if any(why_never_allowed(state, run.task, path) for path in changed):
        return []
    command = inputs.command(Next.ALLOW, task=run.task, allowed=[f"--allow={path}" for path in outside])
    return [Choice(command, "accept those files, and check the work again with no agent")]


def _amend(
    inputs: StatusInputs, effect: str = "first change the task in its file; this gives it fresh retries"
) -> list[Choice]:
    if inputs.task_file is None:
        return []
    command = inputs.command(Next.AMEND_TASK_FILE, file=inputs.task_file)
    return [Choice(command, effect)]


def _retry(run: Run, state: PlanState, inputs: StatusInputs) -> list[Choice]:
    """The standard lets nobody pass the caps but by an amendment, so it is not offered once they are met."""
    is_counted = not run.role.is_parent_agent and (run.state == "failed" or run.rejection)
    if is_counted and not retries.has_one_left(state, run.task):
        return []
    return [Choice(inputs.command(Next.RETRY, task=run.task), "have an agent try again")]
