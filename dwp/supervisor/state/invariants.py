"""Which verdicts on a plan's invariants still speak for a given tree.

`configured` holds the commands of the settings. The parent judges any invariant that has none.
"""

from collections.abc import Mapping

from dwp.plan.schedule import invariant_state
from dwp.record.format.contract import Invariant
from dwp.record.notes import Stamp, read_stamp
from dwp.record.state import Evaluation, PlanState
from dwp.record.vocabulary import Mark

Passes = Mapping[str, Evaluation]


def is_stamped(evaluation: Evaluation) -> bool:
    return read_stamp(evaluation.event) is not None


def verdict_on(state: PlanState, invariant: str, command: str | None, tree: str) -> Evaluation | None:
    latest = state.evaluations.get(invariant)
    if latest is None:
        return None
    if stamp := read_stamp(latest.event):
        return latest if stamp == Stamp.of(tree, command) else None
    # This is somebody else's word. It never stands in for a command, unless it is bad news.
    current = invariant_state(state, invariant) != "stale" and latest.seq > state.latest_mark_seq(Mark.LANDED)
    return latest if current and not (command and latest.passed) else None


def commands(state: PlanState, configured: Mapping[str, str]) -> dict[str, str]:
    return {each.id: configured[each.id] for each in state.contract.invariants if each.id in configured}


def commands_due(
    state: PlanState, configured: Mapping[str, str], tree: str, since_seq: int
) -> dict[str, str]:
    """The commands that have yet to run on `tree`. One that failed before `since_seq` is run again."""

    def has_run(name: str, command: str) -> bool:
        verdict = verdict_on(state, name, command, tree)
        return verdict is not None and (verdict.passed or verdict.seq > since_seq or not is_stamped(verdict))

    return {name: each for name, each in commands(state, configured).items() if not has_run(name, each)}


def without_a_verdict(state: PlanState, configured: Mapping[str, str], tree: str) -> list[Invariant]:
    """Those that the parent has yet to judge on `tree`."""
    prose = (each for each in state.contract.invariants if each.id not in configured)
    return [each for each in prose if verdict_on(state, each.id, None, tree) is None]


def passes_on(state: PlanState, configured: Mapping[str, str], tree: str) -> Passes | None:
    """Every invariant's passing verdict on `tree`, or None if any has none."""
    names = [invariant.id for invariant in state.contract.invariants]
    verdicts = {name: verdict_on(state, name, configured.get(name), tree) for name in names}
    passes = {name: verdict for name, verdict in verdicts.items() if verdict and verdict.passed}
    return passes if len(passes) == len(names) else None
