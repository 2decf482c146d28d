"""What a person needs in order to review work: the document that `dwpd review --json` prints."""

from dwp.record.format.encoding import JsonObject
from dwp.record.runs import Run
from dwp.record.vocabulary import Mark
from dwp.supervisor.landing.proof import read_proof
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp.supervisor.review.change import read_diff
from dwp.supervisor.review.verdict import opinion_in
from dwp.supervisor.run_files.results import answer_of
from dwp.supervisor.state import attempts
from dwp.supervisor.state.review import reviews
from dwp.supervisor.state.review.agent_reviews import Stage, reviewers_of, why_stuck

VERSION = 1


def waiting(plan: PlanContext) -> list[Run]:
    """The runs that a person can approve now, in the contract's order."""
    runs = (attempts.latest(plan.state, task.id) for task in plan.state.contract.tasks)
    return [run for run in runs if run and reviews.may_be_approved(plan.state, run)]


def document(plan: PlanContext, runs: list[Run]) -> JsonObject:
    """Blocks."""
    return {"version": VERSION, "plan": plan.folder.name, "reviews": [entry(plan, run) for run in runs]}


def entry(plan: PlanContext, run: Run) -> JsonObject:
    """`change` and `diff` come from one record, so an approval of the one is of the other. Blocks."""
    was_checked = Mark.AWAITING in run.marks
    proof = read_proof(plan, run.id) if was_checked else None
    checks = proof.runs.items() if proof else ()
    flaky = [f"`{command}` passed only when it was run again" for command in (proof.flaky if proof else ())]
    stuck = reviews.waiting_at(plan.state, run.task, Stage.STUCK)
    return {
        "task": run.task,
        "title": plan.state.contract.task_by_id[run.task].title,
        "run": run.id,
        "change": reviews.change_of(run),
        "summary": answer_of(plan.folder.path, run.id),
        "checks": [{"command": command, "exit_code": each.exit_code} for command, each in checks],
        "warnings": [*filter(None, [run.warning, why_stuck(plan.state, run) if stuck else None]), *flaky],
        "agent_review": _agent_review(plan, run),
        "signs": [
            {"criterion": name, "statement": plan.state.contract.criterion_by_id[name].statement}
            for name in attempts.unsigned(plan.state, run)
        ],
        "diff": read_diff(plan.folder, run) if was_checked else "",
    }


def _agent_review(plan: PlanContext, run: Run) -> JsonObject | None:
    if not (reviewers := reviewers_of(plan.state, run)):
        return None
    last = reviewers[-1]
    findings = opinion_in(answer_of(plan.folder.path, last.id)).findings
    return {"run": last.id, "agent": last.launch.get("kind"), "verdict": last.verdict, "findings": findings}
