"""What a plan has cost, as four separate figures. None is estimated, or converted from another."""

from collections.abc import Callable, Sequence
from pathlib import Path

from dwp.record.format.encoding import JsonObject, pretty
from dwp.record.state import PlanState


def accounting(state: PlanState, manifest: JsonObject, bundles: Sequence[str] = ()) -> JsonObject:
    """`bundles` are paths of other instruction files, measured beside the `manifest`."""
    return {
        "instruction_bytes": _instruction_bytes(manifest, bundles),
        "provider_tokens": _sampled(state, "tokens", lambda sample: _unit(sample) == "tokens"),
        "cost_usd": _sampled(state, "USD", _is_usd),
        "wall_clock_hours": _wall_clock(state),
        "never": "no figure is estimated, or converted from another",
    }


def _instruction_bytes(manifest: JsonObject, bundles: Sequence[str]) -> JsonObject:
    sizes = {name: Path(name).stat().st_size if Path(name).is_file() else None for name in bundles}
    missing = {name: "there is no such file" for name, size in sizes.items() if size is None}
    # The manifest's size is without its final line feed.
    measured = sizes | {"manifest_json": len(pretty(manifest)) - 1}
    return {"source": "measured", "bytes": measured, **({"missing": missing} if missing else {})}


def _sampled(state: PlanState, unit: str, counts: Callable[[JsonObject], bool]) -> JsonObject:
    """Samples are running totals, so the latest one is the figure."""
    samples = [sample for sample in state.of_type("resource_sample") if counts(sample)]
    if observed := [sample for sample in samples if sample["trust"] == "observed"]:
        return {name: observed[-1].get(name) for name in ("value", "source", "seq")}
    if samples:
        return _missing(f"no sample in {unit} was observed; the latest is {samples[-1]['trust']}")
    return _missing(f"no meter has recorded a sample in {unit}")


def _unit(sample: JsonObject) -> str:
    return str(sample.get("unit")).lower()


def _is_usd(sample: JsonObject) -> bool:
    return _unit(sample) in ("usd", "$") or sample.get("limit_id") == "spend_usd"


def _wall_clock(state: PlanState) -> JsonObject:
    if len(state.events) < 2 or state.tally.span is None:
        return _missing("a span needs two events with valid times")
    first, last = state.tally.span
    return {"value": round((last - first) / 3600, 3), "source": "recorded event ts span"}


def _missing(reason: str) -> JsonObject:
    return {"value": None, "status": "missing", "reason": reason}
