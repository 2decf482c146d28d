"""Writing that a limit is exhausted or recovered, and that a reservation is settled."""

from dwp.errors import DwpError
from dwp.record import statements
from dwp.record.format.encoding import JsonObject
from dwp.record.format.events import Actor
from dwp.record.ledger import Ledger

# The reference pack's own name, so that it takes our records for its own and does not repeat them.
_ACTOR = Actor("helper", "dwp resources.py")


def exhaust(ledger: Ledger, limit_id: str, detail: str = "") -> JsonObject:
    """Hold dispatch until `recover`, if the contract declares the limit enforced."""
    return _record_limit(ledger, "exhausted", limit_id, _one_line(detail))


def recover(ledger: Ledger, limit_id: str, detail: str = "") -> JsonObject:
    return _record_limit(ledger, "recovered", limit_id, _one_line(detail))


def settle(ledger: Ledger, key: str, disposition: str, detail: str = "") -> JsonObject:
    """Settle the reservation `seq-<n>`, which the authorised adaptation at that `seq` made."""
    if disposition not in ("released", "committed"):
        raise DwpError(f"{disposition!r} is no disposition", remedy="give `released` or `committed`")
    detail = _one_line(detail)
    with ledger.locked():
        tally = ledger.state.tally
        if key not in tally.reservations:
            unsettled = [each for each in tally.reservations if each not in tally.settlements]
            raise DwpError(
                f"{key!r} is no reservation",
                remedy="give seq-<n> for an authorised adaptation that declared an impact "
                f"(unsettled: {', '.join(unsettled) or 'none'})",
            )
        earlier = tally.settlements.get(key, ())
        if other := next((record for record in earlier if record.word != disposition), None):
            raise DwpError(
                f"{key} was {other.word} at seq {other.seq}, so it cannot be {disposition}",
                remedy="a reservation settles once",
            )
        repeated = next((record.event for record in earlier if record.detail == detail), None)
        return repeated or ledger.observe(statements.Settlement(key, disposition, detail), actor=_ACTOR)


def _record_limit(ledger: Ledger, word: str, limit_id: str, detail: str) -> JsonObject:
    with ledger.locked():
        declared = [limit.id for limit in ledger.state.contract.resource_envelope.limits]
        if limit_id not in declared:
            raise DwpError(
                f"the contract declares no limit {limit_id!r}", remedy=f"give one of {', '.join(declared)}"
            )
        # Only the latest record can be repeated: after a recovery, the same exhaustion is a new one.
        latest = ledger.state.tally.limit_records.get(limit_id)
        if latest and (latest.word, latest.detail) == (word, detail):
            return latest.event
        return ledger.observe(statements.LimitChange(limit_id, word, detail), actor=_ACTOR)


def _one_line(detail: str) -> str:
    """The reference pack does not recognise a record that has a line break."""
    return " ".join(detail.split())
