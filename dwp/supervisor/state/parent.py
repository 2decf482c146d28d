"""The parent agent's own duties: judging invariants that have no command, and the final review."""

import re
from collections.abc import Sequence
from pathlib import Path

from dwp.plan.context.markdown import bullets, document
from dwp.plan.verify import SECURITY_REVIEW
from dwp.record.evidence.control_pairs import start_fingerprint_of
from dwp.record.format.contract import Invariant, Task
from dwp.record.state import PlanState, Run
from dwp.supervisor.settings import Settings
from dwp.supervisor.state import attempts, invariants
from dwp.supervisor.state.inputs import StatusInputs

NO_TASK = ""  # the task of a run that judges
WORKS_ALONE = "the parent agent works only while nothing else of the plan is in flight"
REVIEW_SKILL = ".agents/skills/ai-diff-reviewer/SKILL.md"
JUDGING_TRIES = 3

_VERDICT = re.compile(r"^[\s>*`-]*(INV-[a-z0-9-]+)[*`]*: [*`]*(pass|fail)\b[\s*`:.-]*(.*)", re.MULTILINE)
_REVIEW = re.compile(
    r"^[\s>*`#-]*REVIEW[*`]*:[ *`]+(clean|critical)\b[ *`:.-]*(.*)", re.MULTILINE | re.IGNORECASE
)


def at_work(state: PlanState, in_flight: Sequence[Task]) -> bool:
    return any(run and run.by_parent for run in (attempts.latest(state, task.id) for task in in_flight))


def tries_in_vain(state: PlanState, inputs: StatusInputs) -> list[Run]:
    """The runs that gave no verdict on this tree, through no fault of their account or host."""

    def counts(run: Run) -> bool:
        excused = run.state == "cancelled" and attempts.cause_of(run) != "operator"
        excused |= attempts.cause_of(run) == "crash"
        return bool(run.end) and run.latest["seq"] > inputs.resumed_seq and not excused

    return [run for run in state.runs_of(NO_TASK) if run.launch.get("tree") == inputs.tree and counts(run)]


def gives_up(tries: Sequence[Run]) -> bool:
    return len(tries) >= JUDGING_TRIES or any(attempts.cause_of(run) == "operator" for run in tries)


def unjudged(state: PlanState, settings: Settings, tree: str) -> list[Invariant]:
    prose = (each for each in state.contract.invariants if each.id not in settings.invariants)
    return [each for each in prose if invariants.verdict_on(state, each.id, None, tree) is None]


def judging_brief(state: PlanState, due: Sequence[Invariant], worktree: str) -> str:
    sections = {
        "Objective": f"Judge whether each of these holds in the checkout {worktree}. Change nothing there.",
        "Invariants": bullets(f"{each.id}: {each.statement}" for each in due),
        "The plan": f"Its goal: {state.contract.outcome.statement}\n\n{_changes(state)}",
        "When you finish": (
            "End your answer with one line for each invariant: its id, a colon, a space, and then `pass`,"
            " or `fail: ` and what breaks it. Say `pass` only of what you have checked."
        ),
    }
    return document(f"The invariants of {state.contract.plan}", sections)


def verdicts_in(answer: str) -> dict[str, str]:
    """What the agent says last of each invariant."""
    return {
        name: "pass" if word == "pass" else f"fail: {why or 'no reason was given'}"
        for name, word, why in _VERDICT.findall(answer)
    }


def reviewing_instructions(state: PlanState, plan_path: str, *, has_skill: bool) -> str:
    how = (
        f"Follow the review skill in {REVIEW_SKILL}."
        if has_skill
        else "Look for faults and for security risks."
    )
    return (
        f"Review the whole of the plan's work. {_changes(state)} {how} Put right what you may, and write your"
        f" findings, each with its severity and whether it is open, to {plan_path}/{SECURITY_REVIEW}."
        " End your answer with a line that begins `REVIEW: ` and goes on with `clean`, or with"
        " `critical: ` and the worst open finding."
    )


def review_in(answer: str) -> str | None:
    """The statement to record, if the answer gives a verdict."""
    for verdict, finding in reversed(_REVIEW.findall(answer)):
        return ": ".join(filter(None, ["REVIEW", verdict.lower(), finding.strip("*` ")]))
    return None


def why_unreviewed(state: PlanState, run: Run, folder: Path) -> str | None:
    if not (folder / SECURITY_REVIEW).is_file():
        return f"the review wrote no {SECURITY_REVIEW}"
    if state.review is None or state.review["seq"] < run.launch["seq"]:
        return "the review's answer has no line `REVIEW: clean` or `REVIEW: critical: ...`"
    return None


def _changes(state: PlanState) -> str:
    revision = start_fingerprint_of(next(iter(state.of_type("task_start")), None))["revision"]
    known = re.fullmatch("[0-9a-f]+", revision)
    return f"`git diff {revision}` shows all that it has changed." if known else "It has changed nothing yet."
