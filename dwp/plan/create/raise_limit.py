"""The amendment that raises one limit of any plan, and lifts its hold."""

import math
import re
import time

from dwp.errors import DwpError
from dwp.plan import limits
from dwp.plan.create.draft import LIMITS, budget_of
from dwp.plan.limit_records import recover
from dwp.plan.origin import is_from_a_task_file
from dwp.record.format.encoding import JsonObject, write_atomic
from dwp.record.ledger import Ledger
from dwp.record.rules.amendment_rules import next_revision
from dwp.record.state import PlanState

MAX_AMOUNT = 10**15


def limit_named(state: PlanState, name: str) -> limits.Row:
    """`name` is a limit's id, or its key in a task file."""
    rows = {row.limit.id: row for row in limits.report(state, limits.Meters(now=time.time()))}
    if row := rows.get(name) or rows.get(LIMITS.get(name, ("",))[0]):
        return row
    raise DwpError(f"{state.contract.plan} has no limit {name!r:.80}; it has {', '.join(rows) or 'none'}")


def new_amount(row: limits.Row, wanted: float | None) -> float:
    """By default, the plan gets as much again, on top of what it has used."""
    limit, used = row.limit, (row.spent or 0) + row.pending
    if wanted is None:
        wanted = max(limit.limit, used) + (limit.limit or 1)
        wanted = math.ceil(wanted) if limit.limit >= 1 else round(wanted, 6)
    if not limit.limit <= wanted <= MAX_AMOUNT:
        raise DwpError(
            f"{limit.id} is {limit.limit:,.15g} {limit.unit}, and cannot be raised to {wanted:,.15g}",
            remedy=f"give a higher amount, up to {MAX_AMOUNT:,}",
        )
    if wanted - limit.reserve <= used:
        raise DwpError(
            f"{wanted:,.15g} {limit.unit} is too little: {used + limit.reserve:,.10g} are used or reserved",
            remedy="give a higher amount, or none",
        )
    return int(wanted) if wanted == int(wanted) else wanted


def raise_limit(ledger: Ledger, name: str, wanted: float | None, *, authority: str, marker: str) -> float:
    """Return the new amount. Asked for the same amount again, it finishes what was interrupted."""
    with ledger.locked():
        row, live = limit_named(ledger.state, name), ledger.state.contract.document
        amount, limit_id = new_amount(row, wanted), row.limit.id
        envelope = live["resource_envelope"]
        raised = [each | {"limit": amount} if each["id"] == limit_id else each for each in envelope["limits"]]
        draft = live | {"resource_envelope": envelope | {"limits": raised}}
        reason = f"{limit_id} is raised to {amount:.15g}"
        if next_revision(ledger.state, draft, "the raised limit"):
            _update_readme(ledger, raised)  # First, since the approval cites its digest.
            ledger.amend(draft, authority=authority, reason=reason, marker=marker)
        if any(hold.limit_id == limit_id for hold in limits.holds(ledger.state)):
            recover(ledger, limit_id, reason)
    return amount


def _update_readme(ledger: Ledger, raised: list[JsonObject]) -> None:
    readme = ledger.folder.path / "README.md"
    if is_from_a_task_file(ledger.state.contract) and readme.is_file():
        line = f"The plan stops at {budget_of(raised)}.".encode()
        write_atomic(readme, re.sub(rb"(?m)^The plan stops at .*\.$", lambda _: line, readme.read_bytes()))
