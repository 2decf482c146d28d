"""Makes a candidate's generated files again, on the merged tree, in place of a conflict."""

from functools import partial

from anyio.to_thread import run_sync

from dwp.record.runs import Run
from dwp.supervisor.gates.check_runner import CouldNotRun, Failed
from dwp.supervisor.gates.plan_checks import PlanChecks
from dwp.supervisor.landing import candidates
from dwp.supervisor.landing.blame.without_work import Blame, Hold
from dwp.supervisor.landing.candidate_checks import log_tail
from dwp.supervisor.landing.candidates import Candidate, Outdated, Rejection
from dwp.supervisor.landing.merging import generated
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp.wording import listed


async def regenerate(
    plan: PlanContext, checks: PlanChecks, run: Run, outdated: Outdated, message: str
) -> Candidate | Rejection | Hold | None:
    """None if the draft must be built again: no ref holds it, so the person's `git gc` may take it."""
    repo, draft, files = plan.repo, outdated.draft, list(outdated.commands)
    commands = list(outdated.commands.values())
    outputs = generated.outputs_of(plan.state.options, commands)
    result = await checks.run(draft.commit, commands, task=run.task, role=run.role, outputs=outputs)
    if not await run_sync(repo.has_commit, draft.commit):
        return None
    last = result.step if isinstance(result, CouldNotRun) else list(result.runs.values())[-1]
    if isinstance(result, CouldNotRun | Failed):
        if hold := await Blame(plan, checks, run, draft).for_checks(result, commands):
            return hold
        problem = f"Making them again on the merged files failed (exit {last.exit_code}):"
        return outdated.rejection(f"{problem}\n{log_tail(last)}")
    tree = await run_sync(repo.patched, draft.commit, result.made) if result.made else draft.tree
    remade = await run_sync(repo.changed, draft.tree, tree)
    if untouched := [path for path in files if path not in remade]:
        problem = f"This left {listed(untouched)} as the branch has it, which would lose your change:"
        return outdated.rejection(f"{problem}\n{log_tail(last)}")
    return await run_sync(
        partial(candidates.of_tree, plan, run, message, tip=draft.tip, work=draft.work, tree=tree)
    )
