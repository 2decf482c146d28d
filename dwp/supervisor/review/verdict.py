"""A reviewing agent's verdict. It is only that agent's word, so it is recorded as `asserted`."""

import re
from typing import NamedTuple

from dwp.record.runs import Run
from dwp.record.vocabulary import Mark, ReviewVerdict
from dwp.supervisor.open_plan.journal_writer import Transaction

_VERDICT = re.compile(r"[\s*`#]*VERDICT[*`]*:[ *`]+(pass|changes)[\s*`.]*", re.IGNORECASE)


class Opinion(NamedTuple):
    verdict: ReviewVerdict | None
    findings: str


def opinion_in(answer: str) -> Opinion:
    """Only the last line counts, so a verdict that the answer quotes from the change is none."""
    findings, _, last = answer.strip().rpartition("\n")
    found = _VERDICT.fullmatch(last)
    verdict = ReviewVerdict(found[1].lower()) if found else None
    if verdict is None or (verdict is ReviewVerdict.CHANGES and not findings.strip()):
        return Opinion(None, answer.strip())
    return Opinion(verdict, findings.strip())


def record(transaction: Transaction, reviewer: Run, answer: str) -> None:
    """Call it before the run's end is recorded, or a crash could lose the verdict."""
    verdict = opinion_in(answer).verdict
    if verdict and Mark.REVIEWED not in reviewer.marks:
        transaction.mark(reviewer.id, Mark.REVIEWED, verdict)
