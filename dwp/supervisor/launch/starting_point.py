"""What a task's next run starts from, and what it is told of the runs before it."""

from dwp.record.runs import Run
from dwp.record.vocabulary import Cause, Mark, RejectionKind
from dwp.supervisor.landing import candidates
from dwp.supervisor.landing.merging import generated, shared_history
from dwp.supervisor.launch.what_landed import what_landed
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp.supervisor.state import attempts, paths, pulls
from dwp.wording import listed


def starting_point(plan: PlanContext, task: str, tip: str, *, heard_by: str = "") -> tuple[str, str]:
    """The commit to work from, and what the brief should say of the earlier work in it.

    What came before the run `heard_by` is left out, since its conversation has been told that. The
    commit is then of no use. Blocks.
    """
    base, said = None, []
    has_heard = False
    for earlier in reversed(attempts.of_task(plan.state, task)):
        if has_heard:
            break
        has_heard = earlier.id == heard_by
        undone = plan.state.undone_seq(task)
        if attempts.was_replaced_by_hand(plan.state, earlier) and undone < attempts.done_by_hand_seq(
            plan.state, task
        ):
            said.append(
                "A person has completed this task by hand. What you change now lands as a new commit."
            )
            break
        if earlier.launch["seq"] < undone:
            said.append("A person has undone the work that this task had landed, so it is no longer there.")
            break
        if Mark.LANDED in earlier.marks and not said:
            said.append("Earlier work on this task has landed. What you change now lands as a new commit.")
        if Mark.LANDED in earlier.marks or Mark.CANCELLED in earlier.marks:
            break
        if unchanged := earlier.marks.get(Mark.UNCHANGED):
            said.append(
                f"An earlier agent changed nothing. Its last words were: {unchanged.detail or 'none'}"
            )
            break
        is_usable = earlier.role.writes and Mark.FETCHED not in earlier.marks
        work = plan.repo.find(paths.branch_of(plan.state, earlier.id)) if is_usable else None
        if work is None:
            if has_heard and earlier.rejection:
                said.append(_why_rejected(plan, earlier))
            elif has_heard and earlier.state != "completed" and earlier.cause is not Cause.MESSAGE:
                said.append(f"Your last turn ended early: {earlier.end_note or earlier.state}")
            continue
        if base is None:
            base = _resumed(plan, earlier, tip=tip, work=work)
            said.append("Your worktree holds the work of an earlier attempt at this task. Go on from it.")
            if not earlier.rejection and earlier.state != "completed":
                said.append(f"It ended early: {earlier.end_note or earlier.state}")
            marked = candidates.marked(plan.repo, tip, base)
            if marked and earlier.rejection is not RejectionKind.CONFLICT:
                said.append(
                    "The branch has moved, and that work conflicts with it. Resolve the conflict markers in"
                    f" {plan.one_line(listed(marked, most=30))}, and keep what both sides meant to do."
                )
            if (options := plan.state.options).regenerate:
                said.append(generated.advice(options, marked))
        if earlier.rejection:
            said.append(_why_rejected(plan, earlier))
            if earlier.rejection is RejectionKind.CONFLICT:
                said.append(what_landed(plan, earlier, tip=tip, start=base))
            break
    return base or tip, "\n\n".join(filter(None, said))


def _resumed(plan: PlanContext, earlier: Run, *, tip: str, work: str) -> str:
    """With an open pull request, it also has all that people have pushed there."""
    head = shared_history.head_of(plan, earlier.task)
    if head and pulls.was_pushed(earlier):
        return shared_history.join(plan, head, tip).commit
    own = candidates.resume_from(plan, earlier, tip=tip, work=work)
    return shared_history.join(plan, own, head).commit if head else own


def _why_rejected(plan: PlanContext, run: Run) -> str:
    try:
        return (plan.folder.path / paths.rejection_file(run.id)).read_text(encoding="utf-8")
    except FileNotFoundError:
        return f"It was rejected: {run.marks[Mark.REJECTED].detail}."
