"""What a plan has used of its resource envelope, and whether that admits more work. Pure functions."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from dwp.plan.refusal import Refusal
from dwp.record.format.contract import Limit
from dwp.record.format.encoding import JsonObject
from dwp.record.state import PlanState

Family = Literal["money", "tokens", "time", "retries", "dispatches"]

# A run uses these up as it goes. The others are counts, which grow only when something starts.
CONSUMED: frozenset[Family] = frozenset({"money", "tokens", "time"})

_ABILITIES: dict[Family | None, str] = {"money": "meter_spend", "tokens": "meter_tokens"}
_SECONDS = {
    word: seconds
    for words, seconds in [
        ("ms millisecond milliseconds", 0.001),
        ("s sec secs second seconds", 1),
        ("min mins minute minutes", 60),
        ("h hr hrs hour hours", 3600),
        ("d day days", 86_400),
        ("week weeks", 604_800),
    ]
    for word in words.split()
}
_FAMILIES: dict[Family, re.Pattern[str]] = {
    "money": re.compile(r"usd|\$|cost"),
    "tokens": re.compile("token"),
    "time": re.compile(r"hour|wall|elapsed|time(?![a-z])"),
    "retries": re.compile("retr|attempt"),
    "dispatches": re.compile("call|dispatch|invocation"),
}


@dataclass(frozen=True)
class Meters:
    """What the caller knows beyond the journal.

    `live` has totals, by limit id, that are fresher than the journal's; one makes its limit metered.
    The wall clock runs from the first event to `now` (epoch seconds), or to the last event without it.
    """

    abilities: Collection[str] = ()
    live: Mapping[str, float] = field(default_factory=dict)
    now: float | None = None


class LimitHold(NamedTuple):
    limit_id: str
    reason: str
    via_seq: int


@dataclass(frozen=True)
class Row:
    """One limit as it stands. `enforced` is what is in effect; `spent` is None where nothing counts it."""

    limit: Limit
    family: Family | None
    enforced: bool
    spent: float | None
    pending: float
    asserted_latest: float | None

    @property
    def ceiling(self) -> float:
        return _exact(self.limit.limit - self.limit.reserve)

    @property
    def over_ceiling(self) -> bool:
        return self.enforced and _exact((self.spent or 0) + self.pending) > self.ceiling

    @property
    def run_out(self) -> bool:
        used_up = self.spent is not None and self.spent >= self.limit.limit
        return self.enforced and self.family in CONSUMED and used_up

    @property
    def source(self) -> Literal["host", "journal"] | None:
        if self.family is None:
            return None
        return "host" if self.family in _ABILITIES else "journal"

    @property
    def mode(self) -> str:
        if self.limit.enforcement == "advisory":
            return "advisory (declared advisory)"
        if not self.enforced and self.family is None:
            return f"advisory (counter family unknown for unit {self.limit.unit!r})"
        if not self.enforced:
            return f"advisory (host cannot meter: no {_ABILITIES[self.family]} capability)"
        if self.source == "journal":
            return "enforced (journal-computed counter)"
        if self.spent is None:
            return "enforced-pending-only (no observed meter sample yet)"
        return "enforced (observed meter sample)"

    @property
    def excess(self) -> str:
        """Why a row is over its ceiling, in words."""
        limit = self.limit
        reserve = f" ({limit.limit:.10g} less a reserve of {limit.reserve:.10g})" if limit.reserve else ""
        return (
            f"{limit.id}: {self._shown_spent or 0:.10g} spent and {self.pending:.10g} pending "
            f"exceed {self.ceiling:.10g} {limit.unit}{reserve}"
        )

    @property
    def _shown_spent(self) -> float | None:
        return round(self.spent, 4) if self.spent and self.family == "time" else self.spent

    def as_json(self) -> JsonObject:
        """The reference pack's row, in which an advisory limit shows nothing spent."""
        return {
            "limit_id": self.limit.id,
            "unit": self.limit.unit,
            "declared_enforcement": self.limit.enforcement,
            "effective_mode": self.mode,
            "counter_source": self.source,
            "limit": self.limit.limit,
            "reserve": self.limit.reserve,
            "dispatch_ceiling": self.ceiling,
            "spent": self._shown_spent if self.enforced else None,
            "spent_source": "journal" if self.source == "journal" else "host meter",
            "asserted_latest": self.asserted_latest,
            "pending": self.pending,
            "over_ceiling": self.over_ceiling,
            "host_capability": _ABILITIES.get(self.family),
        }


def family(limit: Limit) -> Family | None:
    """The unit's text chooses the counter; the id means nothing."""
    unit = limit.unit.lower().strip()
    named = (name for name, pattern in _FAMILIES.items() if pattern.search(unit))
    # A length of time must stand alone: `cpu seconds` and `requests per day` are no wall clock.
    return next(named, "time" if unit in _SECONDS else None)


def seconds_per_unit(limit: Limit) -> float:
    """For a limit on time. A unit that names no length, such as `wall clock`, is hours."""
    words = re.findall("[a-z]+", limit.unit.lower())
    return next((_SECONDS[word] for word in words if word in _SECONDS), _SECONDS["hours"])


def observed(state: PlanState, limit_id: str) -> float | None:
    """The latest observed sample. Samples are running totals, and are never summed."""
    return _value(state.tally.observed.get(limit_id))


def spent_elsewhere(state: PlanState, limit_id: str) -> float:
    """The latest observed sample that is not dwpd's, or 0."""
    return _value(state.tally.observed_elsewhere.get(limit_id)) or 0


def report(state: PlanState, meters: Meters) -> list[Row]:
    return [_row(state, meters, limit) for limit in state.contract.resource_envelope.limits]


def holds(state: PlanState) -> list[LimitHold]:
    """Limits declared enforced whose last record says `exhausted`, the most recent first."""
    found = [
        LimitHold(limit.id, record.detail, record.seq)
        for limit in state.contract.resource_envelope.limits
        if limit.enforcement == "enforced"
        and (record := state.tally.limit_records.get(limit.id))
        and record.word == "exhausted"
    ]
    return sorted(found, key=lambda hold: hold.via_seq, reverse=True)


def admission(
    state: PlanState,
    meters: Meters,
    *,
    impact: JsonObject | None = None,
    launch: bool = False,
    retry: bool = False,
    is_counted: bool = False,
) -> Refusal | None:
    """Whether the envelope has room for a proposal, which may declare an impact, launch, or retry.

    A launch `is_counted` among the dispatches already if its task has just been selected.
    """
    if held := holds(state):
        limit_id, reason, seq = held[0]
        return Refusal("limit-held", f"{limit_id} is exhausted since seq {seq}" + (reason and f": {reason}"))
    for row in report(state, meters):
        proposed = impact["declared"] if impact and impact["unit"] == row.limit.unit else 0
        if launch and not is_counted and row.family == "dispatches":
            proposed += 1
        if retry and row.family == "retries":
            proposed += 1 + len(state.tally.unrun_retries)
        if (after := replace(row, pending=_exact(row.pending + proposed))).over_ceiling:
            return Refusal("envelope-exceeded", after.excess)
        if launch and row.run_out:
            limit = row.limit
            return Refusal("envelope-exceeded", f"{limit.id}: all {limit.limit:.10g} {limit.unit} are spent")
    return None


def in_the_way(state: PlanState, meters: Meters) -> str:
    """The id of the limit for which `admission` has refused a launch."""
    if held := holds(state):
        return held[0].limit_id
    launched = (
        replace(row, pending=row.pending + (row.family == "dispatches")) for row in report(state, meters)
    )
    return next(row.limit.id for row in launched if row.over_ceiling or row.run_out)


def _row(state: PlanState, meters: Meters, limit: Limit) -> Row:
    kind = family(limit)
    spent: float | None
    if limit.id in meters.live:
        metered, spent = True, meters.live[limit.id]
    elif kind in _ABILITIES:
        metered = _ABILITIES[kind] in meters.abilities or limit.id in state.tally.metered_by_dwpd
        spent = observed(state, limit.id)
    else:
        metered, spent = kind is not None, _counted(state, limit, meters.now)
    return Row(
        limit,
        kind,
        enforced=metered and limit.enforcement == "enforced",
        spent=spent,
        pending=_pending(state, limit),
        asserted_latest=_value(state.tally.asserted.get(limit.id)),
    )


def _counted(state: PlanState, limit: Limit, now: float | None) -> float | None:
    match family(limit):
        case "dispatches":
            return float(state.tally.dispatches)
        case "retries":
            return float(state.tally.retries)
        case "time" if state.tally.span:
            first, last = state.tally.span
            # A clock that was set back does not give time back.
            return (max(last, now or last) - first) / seconds_per_unit(limit)
        case "time":
            return 0.0
        case _:
            return None


def _pending(state: PlanState, limit: Limit) -> float:
    amounts = (
        reservation.amount
        for key, reservation in state.tally.reservations.items()
        if reservation.unit == limit.unit and _is_pending(state, limit, key)
    )
    return _exact(sum(amounts, 0.0))


def _is_pending(state: PlanState, limit: Limit, key: str) -> bool:
    settlements = state.tally.settlements.get(key)
    if not settlements:
        tasks = state.tally.reservations[key].tasks
        declared = (task for task in tasks if task in state.contract.task_by_id)
        return not tasks or any(state.status(task) != "completed" for task in declared)
    # If another writer left both dispositions, the one that costs more stands.
    committed = next((record.seq for record in settlements if record.word == "committed"), None)
    if committed is None or family(limit) in ("time", "retries", "dispatches"):
        return False  # The journal's own counts are never behind, so they include it already.
    sample = state.tally.observed.get(limit.id)
    return sample is None or sample["seq"] < committed


def _value(sample: JsonObject | None) -> float | None:
    return sample["value"] if sample else None


def _exact(amount: float) -> float:
    """Drop binary noise: 0.1 spent and 0.2 pending fit a limit of 0.3."""
    return round(amount, 9)
