"""Whether a plan's resource envelope admits more work."""

from dwp.record.encoding import JsonObject
from dwp.record.state import PlanState


def overspent(state: PlanState, impact: JsonObject | None = None) -> str | None:
    """Name the first enforced limit that what is spent, pending and proposed would exceed."""
    impacts = [
        event.get("resource_impact")
        for event in state.of_type("adaptation")
        if event["decision"] == "authorized"
    ]
    for limit in state.contract.resource_envelope.limits:
        samples = (
            event["value"]
            for event in reversed(state.of_type("resource_sample"))
            if event.get("limit_id") == limit.id and event["trust"] == "observed"
        )
        spent = next(samples, 0)
        pending = sum(each["declared"] for each in [*impacts, impact] if each and each["unit"] == limit.unit)
        if limit.enforcement == "enforced" and spent + pending > limit.limit:
            return f"{limit.id}: {spent:g} spent and {pending:g} pending exceed {limit.limit:g} {limit.unit}"
    return None
