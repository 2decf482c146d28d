"""The pauses after a fault. They are counted from the journal, so they keep growing across restarts."""

from itertools import takewhile

from dwp.record.runs import Run
from dwp.record.state import PlanState
from dwp.record.tally import epoch
from dwp.record.vocabulary import Role
from dwp.supervisor.state.inputs import PlanBlocker, StatusInputs
from dwp.supervisor.state.machine import Fault, Pause, rule_of
from dwp.supervisor.state.next_commands import Next
from dwp.supervisor.state.retry.cooldowns import Cooldown, backoff, soonest_over
from dwp.supervisor.state.run_spec import spec_of
from dwp.wording import local_time

MANY_FAULTS = 10
CRASH_LOOP = 3


def how_it_ended(run: Run) -> str:
    return f"{run.id} {run.state}: {run.end_note or 'no reason was recorded'}"


def pause_after(state: PlanState, inputs: StatusInputs, last: Run, command: str) -> PlanBlocker | None:
    """`command` is what cuts the pause short."""

    def is_a_strike(run: Run) -> bool:
        # Resuming a plan says that the machine is repaired, but only a retry excuses an agent.
        rule = rule_of(run)
        is_recent = rule.fault is Fault.AGENT or run.latest["seq"] > inputs.resumed_seq
        return rule.pause is not Pause.NEVER and is_recent

    runs = [run for run in state.runs_of(last.task) if run.role is not Role.REVIEWER]
    strikes = len(list(takewhile(is_a_strike, reversed(runs))))
    if rule_of(last).pause is Pause.AFTER_MANY:
        strikes -= MANY_FAULTS - 1
    until = (epoch(last.latest["ts"]) or 0) + backoff(inputs.settings.backoff_s, max(strikes, 1))
    if strikes < 1 or until <= inputs.now:
        return None
    reason = f"{how_it_ended(last)}; a daemon tries again at {local_time(until)}"
    return PlanBlocker(reason, command, until=until)


def crash_loop(state: PlanState, inputs: StatusInputs) -> PlanBlocker | None:
    """When one agent after another dies at once, the rest of the queue is not thrown after them."""
    recent = state.ended_runs[-CRASH_LOOP:]
    if len(recent) < CRASH_LOOP or recent[0].latest["seq"] <= inputs.resumed_seq:
        return None
    if all(rule_of(run).pauses_plan for run in recent):
        return pause_after(state, inputs, recent[-1], inputs.command(Next.RUN))
    return None


def cooldown_in_the_way(state: PlanState, inputs: StatusInputs, task: str, role: Role) -> Cooldown | None:
    if not inputs.cooldowns:
        return None
    settings = inputs.settings
    usable = spec_of(settings, state, task, role).accounts
    pinned = settings.of_task(task).host
    return soonest_over(
        inputs.cooldowns, usable, [pinned] if pinned else list(settings.agent_hosts), inputs.now
    )
