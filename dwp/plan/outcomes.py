"""A plan's outcome as documents: its closure, and the receipt that is recomputed from its records."""

import os

from dwp.plan.closure import closure
from dwp.record.evidence.fingerprints import file_digest
from dwp.record.format.encoding import JsonObject, pretty, sha256_hex
from dwp.record.ledger import Ledger
from dwp.record.state import PlanState

RECEIPT_SCHEMA = "https://deepworkplan.com/schema/verification-receipt/v6.json"


def closure_report(state: PlanState) -> JsonObject:
    entries, review = closure(state), None
    if state.review:
        seq, verdict = state.review
        review = {"state": verdict.state, "finding": verdict.finding, "seq": seq}
    review_blocks = state.review is not None and state.review.verdict.blocks
    return {
        "criteria": [entry.as_json() for entry in entries],
        "review": review,
        "review_blocks": review_blocks,
        "plan_blocked": review_blocks or any(entry.blocked for entry in entries),
    }


def receipt(ledger: Ledger, evaluator: str) -> JsonObject:
    """It has no clock, so the same records give the same bytes."""
    state, entries = ledger.state, closure(ledger.state)

    def digest(name: str) -> str | None:
        return file_digest(path) if (path := ledger.folder.path / name).exists() else None

    satisfied, blocked = sum(each.satisfied for each in entries), sum(each.blocked for each in entries)
    document = {
        "schema": RECEIPT_SCHEMA,
        "plan": state.contract.plan,
        "contract_id": state.contract.id,
        "rendered_from": {
            "journal_sha256": digest("journal.ndjson"),
            "snapshot": digest("state.json"),
            "last_seq": state.last_seq,
        },
        "evaluator": _evaluator(evaluator),
        "closure": closure_report(state),
        "totals": {
            "criteria": len(entries),
            "satisfied": satisfied,
            "open": len(entries) - satisfied - blocked,
            "blocked": blocked,
        },
    }
    return document | {"receipt_sha256": sha256_hex(pretty(document).removesuffix(b"\n"))}


def _evaluator(requested: str) -> JsonObject:
    has_fresh = os.environ.get("DWP_FRESH_EVALUATOR", "").lower() not in ("", "0", "no", "false")
    used = requested if has_fresh else "local"
    return {
        "requested": requested,
        "used": used,
        "fallback": None if used == requested else "DWP_FRESH_EVALUATOR declares no fresh evaluator",
        "caveat": "Evaluating in a fresh context does not show that the evaluator is independent.",
    }
