"""What a task's conflicts so far mean for it."""

from itertools import takewhile

from dwp.record.runs import Run
from dwp.record.state import PlanState
from dwp.supervisor.state.machine import AttemptState, Follow, rule_of, state_of

# With a first run and two retries, this stays within the default budget of ten launches a task.
MAX_CONFLICTS = 6


def lost_races(state: PlanState, task: str) -> list[Run]:
    """The task's runs that ended in a conflict, latest first, since it last landed or was released."""

    def is_in_this_series(run: Run) -> bool:
        return state_of(run) not in (AttemptState.RELEASED, AttemptState.LANDED)

    series = takewhile(is_in_this_series, reversed(state.runs_of(task)))
    return [run for run in series if rule_of(run).follow is Follow.RESOLVE]
