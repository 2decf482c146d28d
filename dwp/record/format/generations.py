"""The generations of the record format. A plan's is read from its contract's `schema`, and never changes."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Generation:
    number: int
    contract_url: str
    journal_url: str
    manifest_url: str
    snapshot_url: str
    ledger_identity: str


def schema_url(document: str, version: int) -> str:
    return f"https://deepworkplan.com/schema/{document}/v{version}.json"


def _generation(number: int, *, manifest: int, snapshot: int) -> Generation:
    return Generation(
        number=number,
        contract_url=schema_url("plan-contract", number),
        journal_url=schema_url("journal-event", number),
        manifest_url=schema_url("plan-manifest", manifest),
        snapshot_url=schema_url("plan-snapshot", snapshot),
        ledger_identity=f"dwp-ledger/{number}.0",
    )


# A document that a generation left unchanged keeps its older URL.
GENERATIONS = {
    6: _generation(6, manifest=6, snapshot=6),
    7: _generation(7, manifest=7, snapshot=6),
    8: _generation(8, manifest=7, snapshot=8),
}

# The generation that brought each event type and contract field that v6 lacks.
EVENTS_SINCE = {"delegation": 7, "blocker": 8}
FIELDS_SINCE = {"parallel_safe": 7, "autonomy": 8}
