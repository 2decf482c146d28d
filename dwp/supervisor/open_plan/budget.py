"""dwpd's own meters: what a plan's agents have used, whether that ends them, and the record of both."""

import math
import time
from collections.abc import Sequence

from dwp.plan import limit_records, limits
from dwp.plan.limits import Meters, Row
from dwp.record import notes
from dwp.record.format.encoding import MIB, pretty, read_json, write_atomic
from dwp.record.format.events import Actor
from dwp.record.ledger import Ledger
from dwp.record.tally import is_dwpds
from dwp.record.vocabulary import Cause, Mark
from dwp.supervisor.settings import Settings
from dwp.supervisor.state import paths
from dwp.supervisor.state.run_spec import all_specs
from dwp.wording import listed
from dwp_transports.runner.agents.registry import meters_of
from dwp_transports.runs import Allowance, Usage

SAMPLE_EVERY_S = 10
_NOTHING = Usage()
_FIGURES = {"tokens": "tokens", "money": "cost_usd"}  # a family of limits, and the field of Usage for it


class Budget:
    """A run's usage is a running total that replaces the one before, so nothing is ever counted twice."""

    def __init__(self, ledger: Ledger, actor: Actor, settings: Settings) -> None:
        self.settings = settings
        self._ledger = ledger
        self._kinds: tuple[str, Settings, list[str]] | None = None
        self._actor = actor
        self._adapter = Actor("host_adapter", actor.identity)
        self._sampled_at = -math.inf
        self.usage = self._restore()

    def _restore(self) -> dict[str, Usage]:
        """Ended runs have theirs in the journal, and open ones in the evidence of the last sample."""
        state = self._ledger.state
        usage = {}
        last = next(filter(is_dwpds, reversed(state.of_type("resource_sample"))), None)
        if last and (path := self._ledger.folder.path / last["evidence_path"]).exists():
            evidence = read_json(path, limit=16 * MIB)
            assert isinstance(evidence, dict)
            usage = {name: Usage.model_validate(figures) for name, figures in evidence["runs"].items()}
        for run in state.runs.values():
            if run.used is not None:
                usage[run.id] = Usage.model_validate(run.used)
        return usage

    def update_usage(self, run_id: str, usage: Usage) -> None:
        if usage == _NOTHING:
            return
        known = self.usage.get(run_id, _NOTHING)
        # Answers can arrive out of order, and a figure that has gone missing was still spent.
        figures = {
            name: max(filter(_known, (getattr(known, name), getattr(usage, name))), default=None)
            for name in _FIGURES.values()
        }
        if any(map(_known, figures.values())):
            self.usage[run_id] = Usage.model_validate(figures)

    @property
    def kinds(self) -> list[str]:
        """Of every agent that may run. A limit is enforced only if all of them report on it."""
        state, settings = self._ledger.state, self.settings
        # It is asked at every launch, and a plan may have thousands of tasks.
        if self._kinds is None or self._kinds[:2] != (state.contract.id, settings):
            specs = all_specs(settings, state)
            kinds = {kind for spec in specs for kind in (spec.kind, *dict(spec.accounts))}
            self._kinds = state.contract.id, settings, sorted(kinds)
        return self._kinds[2]

    @property
    def abilities(self) -> frozenset[str]:
        if not self._ledger.state.contract.grants("host_adapter_metering"):
            return frozenset({"meter_wall_clock"})
        return frozenset.intersection(*map(meters_of, self.kinds)) | {"meter_wall_clock"}

    def meters(self) -> Meters:
        return Meters(self.abilities, self._totals(), now=time.time())

    def _totals(self) -> dict[str, float]:
        """For each limit that our agents have reported on: their sum, and what other meters have seen."""
        state, totals = self._ledger.state, {}
        if not state.contract.grants("host_adapter_metering"):
            return {}
        usage = list(self.usage.values())  # The event loop may add to it while a thread records it.
        for limit in state.contract.resource_envelope.limits:
            field = _FIGURES.get(limits.family(limit) or "")
            if field and (figures := list(filter(_known, (getattr(each, field) for each in usage)))):
                totals[limit.id] = round(sum(figures) + limits.spent_elsewhere(state, limit.id), 9)
        return totals

    def rows(self) -> list[Row]:
        return limits.report(self._ledger.state, self.meters())

    def advisories(self) -> list[str]:
        """Limits that the contract wants enforced, and that nothing here can meter."""
        granted = self._ledger.state.contract.grants("host_adapter_metering")
        lacking = (
            f"{' or '.join(self.kinds)} does not report it"
            if granted
            else "host_adapter_metering is not granted"
        )
        return [
            f"the limit {row.limit.id} cannot be enforced and is advisory: "
            + (lacking if row.family else f"nothing counts {row.limit.unit!r}")
            for row in self.rows()
            if row.limit.enforcement == "enforced" and not row.enforced
        ]

    def halt(self) -> str | None:
        """Why every run must end now, as the reason for a stop. A spent count only stops new launches."""
        held = {hold.limit_id for hold in limits.holds(self._ledger.state)}
        out = (
            row
            for row in self.rows()
            if row.run_out or (row.limit.id in held and row.family in limits.CONSUMED)
        )
        return next((notes.ending(Cause.LIMIT, f"{row.limit.id} is exhausted") for row in out), None)

    def allowance(self) -> Allowance:
        """All that is left. A run that uses this much by itself ends without being told."""
        left: dict[str, float] = {}
        for row in self.rows():
            if row.enforced and row.family in limits.CONSUMED:
                amount = max(row.limit.limit - (row.spent or 0), 0)
                if row.family == "time":
                    amount *= limits.seconds_per_unit(row.limit)
                field = _FIGURES.get(row.family, "seconds")
                left[field] = min(amount, left.get(field, math.inf))
        return Allowance(**left)

    def shares(self, runs: Sequence[str], *, among: int = 1) -> list[Allowance]:
        """The totals at which each run stops if it loses its controller: they add up to the limit."""
        left, among = self.allowance(), max(among, len(runs))

        def share(used: Usage) -> Allowance:
            figures = {
                field: getattr(left, field) for field in _FIGURES.values() if _known(getattr(left, field))
            }
            return Allowance(
                **{field: (getattr(used, field) or 0) + each / among for field, each in figures.items()}
            )

        of_unused = share(_NOTHING)
        return [share(self.usage[run]) if run in self.usage else of_unused for run in runs]

    def is_metering(self) -> bool:
        """Whether a limit hangs on what the agents report, so that it must be heard promptly."""
        return any(row.enforced and row.family in _FIGURES for row in self.rows())

    def is_due(self) -> bool:
        """Whether `record` has something to write that should not wait for a run's end."""
        overdue = time.monotonic() - self._sampled_at >= SAMPLE_EVERY_S
        return bool(self._newly_out() or (overdue and self._unsampled()))

    def record_final_usage(self, run_id: str) -> None:
        """Record an ended run's usage for good. Call it under the plan's lock, like `record`."""
        usage = self.usage.get(run_id)
        used = self._ledger.state.runs[run_id].used
        # An abandoned run whose host returns may have used more since.
        if usage and (used is None or Usage.model_validate(used) != usage):
            figures = notes.figures(usage.model_dump(exclude_none=True))
            self._ledger.mark(run_id, Mark.USED, figures, actor=self._actor)
        self.record()

    def record(self) -> None:
        """Append the running totals that have changed, and then any exhaustion."""
        ledger = self._ledger
        units = {limit.id: limit.unit for limit in ledger.state.contract.resource_envelope.limits}
        if unsampled := self._unsampled():
            evidence = self._write_evidence()
            for limit, total in unsampled.items():
                sample = {
                    "source": f"dwpd: {', '.join(self.kinds)}",
                    "limit_id": limit,
                    "value": total,
                    "unit": units[limit],
                }
                ledger.append(
                    "resource_sample", sample, actor=self._adapter, trust="observed", evidence_path=evidence
                )
            self._sampled_at = time.monotonic()
        for row in self._newly_out():
            writers = [each for each in ledger.state.open_runs.values() if each.role.writes]
            kept = listed([paths.branch_of(ledger.state, each.id) for each in writers])
            spent = f"{row.spent:g} of {row.limit.limit:g} {row.limit.unit} spent"
            limit_records.exhaust(
                ledger, row.limit.id, f"{spent}; incomplete work is on {kept}" if kept else spent
            )

    def _unsampled(self) -> dict[str, float]:
        state = self._ledger.state
        return {
            limit: total for limit, total in self._totals().items() if limits.observed(state, limit) != total
        }

    def _newly_out(self) -> list[Row]:
        held = {hold.limit_id for hold in limits.holds(self._ledger.state)}
        return [row for row in self.rows() if row.run_out and row.limit.id not in held]

    def _write_evidence(self) -> str:
        state = self._ledger.state
        runs = {name: self.usage[name].model_dump() for name in state.open_runs if name in self.usage}
        evidence = {"version": 1, "runs": runs, "earlier_runs": "in the journal's `used` observations"}
        relative = f"analysis_results/meters/{state.last_seq + 1:06}.json"
        path = self._ledger.folder.path / relative
        self._ledger.folder.make_subfolder(path.parent)
        write_atomic(path, pretty(evidence))
        return relative


def _known(figure: float | None) -> bool:
    return figure is not None
