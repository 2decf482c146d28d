"""What the parent agent is told when it judges invariants, or reviews the whole plan's work."""

import re
from collections.abc import Sequence

from dwp.plan.context.markdown import bullets, document
from dwp.plan.security_review import SECURITY_REVIEW
from dwp.record.evidence.control_pairs import start_fingerprint_of
from dwp.record.format.contract import Invariant
from dwp.record.state import PlanState

REVIEW_SKILL = ".agents/skills/ai-diff-reviewer/SKILL.md"
NO_CHANGE = (
    "If you have made sure that the task needs no change, end your answer with a line that begins"
    " `NO CHANGE NEEDED: ` and gives the reason. Without that line, no change leaves the task to a person."
)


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


def reviewing_instructions(state: PlanState, plan_path: str, *, has_skill: bool) -> str:
    how = (
        f"Follow the review skill in {REVIEW_SKILL}."
        if has_skill
        else "Look for faults and for security risks."
    )
    return (
        f"Review the whole of the plan's work. {_changes(state)} {how} Put right what you may, and write your"
        f" findings, each with its severity and whether it is open, to {plan_path}/{SECURITY_REVIEW}."
        ' If none is both critical and open, write there "No unresolved critical findings."'
        " End your answer with a line that begins `REVIEW: ` and goes on with `clean`, or with"
        " `critical: ` and the worst open finding."
    )


def _changes(state: PlanState) -> str:
    revision = start_fingerprint_of(next(iter(state.of_type("task_start")), None))["revision"]
    known = re.fullmatch("[0-9a-f]+", revision)
    return f"`git diff {revision}` shows all that it has changed." if known else "It has changed nothing yet."
