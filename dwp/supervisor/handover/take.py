"""`dwpd adopt`: claim the lead on every host, account for every run, and only then record the new epoch."""

from contextlib import suppress
from pathlib import Path

from anyio.to_thread import run_sync

from dwp.errors import DwpError
from dwp.record import notes, statements
from dwp.record.runs import Run
from dwp.record.vocabulary import Cause, Mark, Role
from dwp.supervisor.capacity.fleet import Fleet
from dwp.supervisor.capacity.lead_check import witnesses
from dwp.supervisor.capacity.placement import ADDON_OF
from dwp.supervisor.daemon import Supervisor
from dwp.supervisor.handover import unpack
from dwp.supervisor.lane import Lane
from dwp.supervisor.launch.record import MAX_RECORDED_PATH
from dwp.supervisor.open_plan.journal_writer import Transaction
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp.supervisor.state import attempts, paths
from dwp.supervisor.state.machine import may_yet_land
from dwp.wording import listed
from dwp_transports.errors import HostError
from dwp_transports.hosts.host import Host
from dwp_transports.hosts.leads import KnownRun, Lead, claim_lead, read_lead

_OR_ABANDON = "or add --abandon if you accept that a task may run twice"


async def adopt_file(supervisor: Supervisor, file: Path, repo: Path, *, abandon: bool) -> Lane:
    folder, branch = await run_sync(unpack.destination, file, repo)
    lane = supervisor.lanes.get(folder)
    if lane and lane.plan.state.why_not_led_by(lane.plan.actor.identity):
        supervisor.lanes.pop(folder).close()  # Its records are about to be replaced.
    elif lane and not lane.plan.state.lead and lane.is_working():
        raise DwpError(f"{folder.name} is at work here", remedy="cancel it first")
    await run_sync(unpack.unpack, file, folder)
    return await adopt(supervisor, folder, branch, force=False, abandon=abandon)


async def adopt(
    supervisor: Supervisor, folder: Path, branch: str | None, *, force: bool, abandon: bool
) -> Lane:
    lane = await (supervisor.set_branch(folder, branch) if branch else supervisor.lane(folder))
    plan, fleet = lane.plan, supervisor.fleet
    await plan.journal.refresh()
    hosts = await _reachable(fleet, abandon=abandon)
    lead = await _next_lead(plan, hosts, force=force)
    if lead:
        lost = await _lost_runs(plan, hosts, abandon=abandon)
        for host, run in await _claim(plan, hosts, lead):
            await _take_over_or_stop(plan, host, run)
        await _fetch_finished_work(plan, hosts)
        away = {host.name for host in witnesses(fleet)} - hosts.keys()

        def record(transaction: Transaction) -> None:
            for run in (each for each in lost if each.end is None):
                why = "its controller was replaced"
                transaction.end_run(
                    run, "cancelled", notes.ending(Cause.ABANDONED, f"outcome unknown; {why}")
                )
                if run.host not in away:
                    transaction.mark(run.id, Mark.GONE, why)
            transaction.ledger.observe(statements.Lead(**lead.model_dump()), actor=plan.actor)

        await plan.journal.write(record)
    if supervisor.resident:
        return await supervisor.set_mode(folder, "driven")
    await run_sync(plan.remember, "driven")
    return lane


async def _reachable(fleet: Fleet, *, abandon: bool) -> dict[str, Host]:
    for host in witnesses(fleet):
        await fleet.settled(host.name)
        if host.state != "up" and not abandon:
            raise DwpError(str(fleet.why_away(host.name)), remedy=f"wait for it, {_OR_ABANDON}")
    return {host.name: host for host in witnesses(fleet) if host.state == "up"}


async def _next_lead(plan: PlanContext, hosts: dict[str, Host], *, force: bool) -> Lead | None:
    """None if this controller has the lead already."""
    state, me = plan.state, plan.actor.identity
    known = [lead for host in hosts.values() if (lead := await read_lead(host, plan.key))]
    later = [each for each in known if each.controller != me and each.epoch > state.epoch]
    if state.lead and state.lead.controller == me and not later:
        return None
    holder = statements.Lead(**later[0].model_dump()) if later else state.lead
    if not force and holder and not holder.is_vacant:
        raise DwpError(holder.in_words(), remedy="hand it over from there")
    # A claim of ours that was cut short is made again, at the same epoch.
    epochs = [each.epoch + (each.controller != me) for each in known]
    return plan.claim(max([state.epoch + 1, *epochs]))


async def _lost_runs(plan: PlanContext, hosts: dict[str, Host], *, abandon: bool) -> list[Run]:
    """The open runs that cannot be followed from here, such as those on the former lead's own machine."""
    lost = [
        run
        for run in list(plan.state.open_runs.values())
        if statements.is_dwpd(run.launch["actor"])
        and run.launched_by != plan.actor.identity
        and (run.host not in hosts or await hosts[run.host].status(run.id) is None)
    ]
    if lost and not abandon:
        raise DwpError(
            f"no host here knows {listed([f'{run.id} on {run.host}' for run in lost])}",
            remedy=f"give this controller the same hosts under the same names, {_OR_ABANDON}",
        )
    return lost


async def _claim(plan: PlanContext, hosts: dict[str, Host], lead: Lead) -> list[tuple[Host, KnownRun]]:
    """Return the runs that the journal lacks, newest first."""
    unknown = []
    for _, host in sorted(hosts.items()):  # In one order, so that one of two rivals wins everywhere.
        answer = await claim_lead(host, plan.key, lead)
        if answer.lead and answer.lead.controller != lead.controller:
            raise DwpError(statements.Lead(**answer.lead.model_dump()).in_words())
        unknown += [(host, run) for run in answer.runs if run.id not in plan.state.runs]
    return sorted(unknown, key=lambda each: -each[1].started_at)


async def _take_over_or_stop(plan: PlanContext, host: Host, run: KnownRun) -> None:
    origin = run.origin
    has_base = all([await run_sync(plan.repo.has_commit, each) for each in (run.base, origin.tip)])
    if has_base and origin.role in (Role.DELEGATE.name, Role.DRAFTER.name) and not run.interactive:
        with suppress(DwpError):  # The journal refuses a task that is not ready in this copy.
            await plan.journal.write(lambda transaction: _record_launch(transaction, host, run))
    if run.id not in plan.state.runs:
        await host.stop(run.id, notes.ending(Cause.HANDOVER, "the new lead has no record of it"))
        await host.wait(run.id)
        with suppress(HostError):  # The work then stays on the host.
            await host.retrieve(run.id, plan.repo.path, paths.branch_of(plan.state, run.id))


def _record_launch(transaction: Transaction, host: Host, run: KnownRun) -> None:
    state, ledger, actor, origin = transaction.state, transaction.ledger, transaction.actor, run.origin
    task, last = state.contract.task_by_id.get(origin.task), attempts.latest(state, origin.task)
    if task is None or run.id in state.runs or (last and (last.end is None or may_yet_land(last))):
        return
    if state.status(task.id) == "completed" or any(
        state.status(each) != "completed" for each in task.prerequisites
    ):
        return
    if not state.start(task.id):
        ledger.start(task.id, actor=actor, fingerprint={"revision": origin.tip, "dirty": ""})
    fields = {
        "kind": run.kind,
        "profile": run.profile,
        "target": notes.target(host.name),
        "worktree": host.worktree_of(run.id)[-MAX_RECORDED_PATH:],
        "prompt_digest": origin.prompt_digest,
    }
    note = notes.base(origin.tip)
    if origin.role == Role.DRAFTER.name:
        ledger.observe(
            statements.ParentLaunch.of(run.id, Role.DRAFTER, task.id, fields), actor=actor, note=note
        )
        return
    # The former lead detected the addon when it launched the run, and the run itself is the proof.
    addon = ADDON_OF["headless"]
    fields |= {"delegation_id": run.id, "transport": "headless", "via": addon, "note": note}
    ledger.launch(task.id, fields, actor=actor, transports={addon: "headless"}, mark_tree=False)


async def _fetch_finished_work(plan: PlanContext, hosts: dict[str, Host]) -> None:
    """A copy of the plan may come without the branches of the work that waits to land."""
    for run in list(plan.state.runs.values()):
        branch = paths.branch_of(plan.state, run.id)
        if run.host in hosts and may_yet_land(run) and not await run_sync(plan.repo.find, branch):
            with suppress(HostError):
                await hosts[run.host].retrieve(run.id, plan.repo.path, branch)
