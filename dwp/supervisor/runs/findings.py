"""What the parent agent's answer says of the invariants, of a task that needs no change, or of the plan."""

import re
from collections.abc import Mapping

from dwp.record.format.events import Actor
from dwp.record.notes import Stamp
from dwp.record.runs import Run
from dwp.record.statements import InvariantResult, Review
from dwp.record.vocabulary import Mark, Role
from dwp.supervisor.open_plan.journal_writer import Transaction
from dwp.supervisor.state import invariants

_VERDICT = re.compile(r"^[\s>*`-]*(INV-[a-z0-9-]+)[*`]*: [*`]*(pass|fail)\b[\s*`:.-]*(.*)", re.MULTILINE)
_REVIEW = re.compile(
    r"^[\s>*`#-]*REVIEW[*`]*:[ *`]+(clean|critical)\b[ *`:.-]*(.*)", re.MULTILINE | re.IGNORECASE
)
_NO_CHANGE = re.compile(r"^[\s>*`#-]*NO CHANGE NEEDED[*`]*:[ *`]*(.*)", re.MULTILINE)


def record(transaction: Transaction, run: Run, answer: str, commands: Mapping[str, str]) -> None:
    """The findings are only the agent's word, so they are recorded as `asserted`."""
    agent = Actor("agent", f"{run.launch['kind']} as the parent, in {run.id}")
    state, ledger = transaction.state, transaction.ledger
    if run.role is Role.JUDGE:
        tree, verdicts = run.launch["tree"], verdicts_in(answer)
        for each in invariants.without_a_verdict(state, commands, tree):
            if verdict := verdicts.get(each.id):
                ledger.observe(
                    transaction.one_line(str(verdict)), actor=agent, note=str(Stamp.of(tree, None))
                )
        return
    if reasons := _NO_CHANGE.findall(answer):
        transaction.mark(run.id, Mark.APPROVED, f"by the parent agent: {reasons[-1]}")
    task, review = state.contract.task_by_id.get(run.task), review_in(answer)
    if task and state.options.is_final_review(task) and review:
        ledger.observe(transaction.one_line(str(review)), actor=agent)


def verdicts_in(answer: str) -> dict[str, InvariantResult]:
    """What the agent says last of each invariant."""
    return {
        name: InvariantResult(name, word == "pass", "" if word == "pass" else why or "no reason was given")
        for name, word, why in _VERDICT.findall(answer)
    }


def review_in(answer: str) -> Review | None:
    found = _REVIEW.findall(answer)
    return Review(found[-1][0].lower(), found[-1][1].strip("*` ")) if found else None
