"""Finding out whether another controller has taken a plan over. Only the hosts can tell."""

import time
from contextlib import suppress

import anyio

from dwp.errors import DwpError
from dwp.record import notes, statements
from dwp.record.vocabulary import Cause
from dwp.supervisor.capacity.fleet import FIRST_TRIES, Fleet
from dwp.supervisor.open_plan.journal_writer import Transaction
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp_transports.errors import HostError, HostUnreachable, TransportError
from dwp_transports.hosts.host import Host
from dwp_transports.hosts.leads import Lead, read_lead

# A machine that wakes finds its links broken, and must not act before they are back.
RECONNECT_S = 5
ANSWER_S = 15


def witnesses(fleet: Fleet) -> list[Host]:
    """The hosts that another controller can reach too. A pool's workers belong to one controller."""
    return [host for host in fleet.hosts.values() if not (host.settings.is_local or host.settings.is_pool)]


async def insist_on_lead(plan: PlanContext, fleet: Fleet) -> None:
    await learn_lead(plan, fleet)
    if reason := plan.state.why_not_led_by(plan.actor.identity):
        raise DwpError(reason)


async def learn_lead(plan: PlanContext, fleet: Fleet) -> bool:
    """Record a later lead that a host knows of, and say whether there was one."""
    found = await _first_answer(plan, fleet)
    if found is None or found.epoch <= plan.state.epoch or found.controller == plan.actor.identity:
        return False
    shared = {host.name for host in witnesses(fleet)}
    for run in list(plan.state.open_runs.values()):
        # The new lead cannot reach these, and will launch their tasks again.
        if run.launched_by == plan.actor.identity and run.host not in shared and run.host in fleet.hosts:
            with suppress(TransportError):
                await fleet.host(run.host).stop(run.id, notes.ending(Cause.HANDOVER, "the lead has changed"))

    def record(transaction: Transaction) -> None:
        if found.epoch > transaction.state.epoch:
            transaction.ledger.observe(statements.Lead(**found.model_dump()), actor=plan.actor)

    await plan.journal.write(record)
    return True


async def _first_answer(plan: PlanContext, fleet: Fleet) -> Lead | None:
    """One is enough, because a new lead tells every host before it does anything."""
    answers: list[Lead | None] = []

    async def ask(host: Host) -> None:
        while not _is_away(host):
            try:
                answers.append(await read_lead(host, plan.key))
            except HostUnreachable:
                await anyio.sleep(0.05)
            except HostError:
                return
            else:
                group.cancel_scope.cancel()
                return

    if hosts := witnesses(fleet):
        with anyio.move_on_after(ANSWER_S):
            async with anyio.create_task_group() as group:
                for host in hosts:
                    group.start_soon(ask, host)
    return answers[0] if answers else None


def _is_away(host: Host) -> bool:
    if host.state != "unreachable":
        return False
    return time.time() - host.since > RECONNECT_S if host.has_been_up else host.links_lost >= FIRST_TRIES
