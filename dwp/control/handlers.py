"""What the daemon does for each request."""

import base64
from dataclasses import asdict
from pathlib import Path

import anyio
from anyio.to_thread import run_sync

from dwp.control import corrections, messages, wire
from dwp.control.connection import Connection
from dwp.control.wire import Json
from dwp.errors import DwpError
from dwp.record.errors import DelegationRefused
from dwp.record.vocabulary import Role
from dwp.supervisor import operations
from dwp.supervisor.daemon import Supervisor
from dwp.supervisor.lane import Lane
from dwp.supervisor.runs.collect import OPERATOR_STOP
from dwp.supervisor.runs.reading import RunReader
from dwp.supervisor.steering import by_hand
from dwp.supervisor.store import Mode
from dwp.supervisor.views import status
from dwp_transports.lineage import enclosing_run

PROGRESS_WAIT_S = 0.2  # The first release's `dwpd run` prints its news at this pace.
SETTLED_WAIT_S = 5
CANCEL_PATIENCE_S = 45

_LaneRequest = (
    messages.Progress
    | messages.Delegate
    | messages.Wait
    | messages.Cancel
    | messages.Attach
    | messages.Recheck
    | messages.Say
    | messages.Undo
    | messages.Done
    | messages.Retry
)


class Handlers:
    def __init__(self, supervisor: Supervisor, stopping: anyio.Event) -> None:
        self.greeting = {"daemon": status.of_daemon(supervisor), "added_ops": wire.ADDED_OPS}
        self._supervisor = supervisor
        self._feed = supervisor.feed
        self._stopping = stopping

    async def answer(self, request: messages.Request, pid: int, connection: Connection) -> Json:
        supervisor = self._supervisor
        if not isinstance(request, messages.ReadRequest):
            await self._refuse_delegates(request, pid)
        match request:
            case messages.Status():
                return status.from_memory(supervisor)
            case messages.Events():
                return await self._events(request)
            case messages.Stop():
                return await self._stop(cancel=request.cancel)
            case messages.Logs() | messages.Diff():
                return await self._read_run(request)
            case messages.Reload():
                return await supervisor.reload()
            case messages.Drain():
                supervisor.fleet.drain(request.host, undo=request.undo)
                return {"host": request.host, "drained": not request.undo}
            case messages.Gc():
                return await self._gc(request)
            case messages.Doctor():
                return await self._doctor(request)
            case messages.AskPlanner() | messages.TryChecks():
                from dwp.control import planning  # Imported late, so that `dwpd run` starts sooner.

                return await planning.answer(supervisor, request, connection, self._stopping)
            case messages.Handover() | messages.Adopt() | messages.TakeOver():
                return await self._change_lead(request)
            case messages.SetBranch():
                return status.of_lane(await supervisor.set_branch(Path(request.plan), request.branch))
            case messages.SubmitAfter():
                await supervisor.family.put_after(Path(request.plan), list(map(Path, request.after)))
                return status.of_lane(await supervisor.set_mode(Path(request.plan), "driven"))
            case messages.SetMode():
                if request.op == "submit":
                    await supervisor.family.put_after(Path(request.plan), [])
                mode: Mode = "paused" if request.op == "pause" else "driven"
                remember = request.op != "run" or supervisor.resident
                lane = await supervisor.set_mode(Path(request.plan), mode, remember=remember)
                if mode == "paused":
                    await supervisor.family.withdraw(lane)
                return status.of_lane(lane)
        lane = await supervisor.lane(Path(request.plan))
        lane.requests += 1
        try:
            return await self._answer_with(lane, request)
        finally:
            lane.requests -= 1

    async def _answer_with(self, lane: Lane, request: _LaneRequest) -> Json:
        supervisor = self._supervisor
        match request:
            case messages.Progress():
                await self._feed.until(lambda: lane.idle, PROGRESS_WAIT_S)
                entry = status.of_lane(lane) if request.tasks or lane.idle else {"idle": False}
                return entry | {"stall": lane.stall}
            case messages.Delegate():
                role = Role.READER if request.read_only else Role.DELEGATE
                launched = status.of_delegation(
                    lane, await operations.delegate(lane, request.task, role, request.prompt)
                )
                return launched | {"warnings": [*lane.plan.warnings, *lane.plan.budget.advisories()]}
            case messages.Wait():
                return await self._wait(lane, request.id)
            case messages.Cancel(abandon=True):
                abandoned = await operations.abandon(lane, supervisor.fleet, request.id)
                return {"delegations": [status.of_delegation(lane, each) for each in abandoned]}
            case messages.Cancel():
                if request.id is None:
                    await supervisor.set_mode(lane.plan.folder.path, "paused")
                    return {"delegations": await self._cancel_with_children(lane)}
                return {"delegations": await self._cancel(lane, request.id)}
            case messages.Attach():
                return {"argv": await operations.attach(lane, supervisor.fleet, request.id)}
            case messages.Recheck():
                return status.of_delegation(lane, await operations.recheck(lane, request.task))
            case messages.Say():
                return await corrections.say(lane, self._feed, request)
            case messages.Undo():
                return await corrections.undo(lane, self._feed, request)
            case messages.Done():
                word = by_hand.Word(request.authority, request.marker, request.findings, request.since)
                return asdict(await operations.done(lane, request.task, word))
            case messages.Retry():
                await operations.retry(lane, request.task)
                return {"driven": lane.plan.mode == "driven"}

    async def _change_lead(self, request: messages.Handover | messages.Adopt | messages.TakeOver) -> Json:
        from dwp.supervisor.handover import give, take  # Imported late, so that `dwpd run` starts sooner.

        supervisor = self._supervisor
        match request:
            case messages.Handover():
                lane = await give.hand_over(supervisor, Path(request.plan), Path(request.out))
            case messages.Adopt(abandon=abandon):
                lane = await take.adopt_file(
                    supervisor, Path(request.file), Path(request.repo), abandon=abandon
                )
            case messages.TakeOver(abandon=abandon):
                lane = await take.adopt(
                    supervisor, Path(request.plan), request.branch, force=True, abandon=abandon
                )
        plan = lane.plan
        return {
            "plan": str(plan.folder.path),
            "epoch": plan.state.epoch,
            "runs": list(plan.state.open_runs),
            "driven": plan.mode == "driven",
        }

    async def _events(self, request: messages.Events) -> Json:
        plan = request.plan and str(Path(request.plan))
        news = await self._feed.read(request.since, wait_s=request.wait_s, plan=plan)
        changes = [subject._asdict() for subject in news.changes]
        return {"cursor": news.cursor, "changes": changes, "missed": news.missed}

    async def _wait(self, lane: Lane, delegation_id: str) -> Json:
        def is_stuck() -> bool:
            return lane.idle and bool(lane.problem)

        def is_settled() -> bool:
            return operations.is_settled(lane, delegation_id)

        await self._feed.until(lambda: is_settled() or is_stuck() or self._stopping.is_set(), SETTLED_WAIT_S)
        if is_stuck():
            raise DwpError(str(lane.problem))
        return status.of_delegation(lane, delegation_id) | {"settled": is_settled()}

    async def _refuse_delegates(self, request: messages.Request, pid: int) -> None:
        """A delegate may not delegate. One that has cleared its environment is known by its ancestors."""
        delegate = request.sender or await run_sync(enclosing_run, pid)
        if delegate is None:
            return
        reason = (
            f"the request comes from the delegate {delegate[:80]}, and a delegate steers and launches nothing"
        )
        if isinstance(request, messages.Delegate):
            await (await self._supervisor.lane(Path(request.plan))).dispatcher.refuse(request.task, reason)
        raise DelegationRefused(reason)

    async def _stop(self, *, cancel: bool) -> Json:
        cancelled: list[Json] = []
        problems: list[str] = []

        async def cancel_all(lane: Lane) -> None:
            try:
                cancelled.extend(await self._cancel(lane, None))
            except (DwpError, OSError) as error:
                problems.append(str(error))

        if cancel:
            self._supervisor.stop_dispatching()
            async with anyio.create_task_group() as group:
                for lane in self._supervisor.lanes.values():
                    group.start_soon(cancel_all, lane)
        self._stopping.set()
        return {"delegations": cancelled, "warnings": problems}

    async def _cancel_with_children(self, hub: Lane) -> list[Json]:
        below = await self._supervisor.family.withdraw(hub)
        for lane in below:  # All stop at once, however long one takes to record it.
            lane.monitor.stop_all(OPERATOR_STOP)
        return [each for lane in (hub, *below) for each in await self._cancel(lane, None)]

    async def _cancel(self, lane: Lane, delegation_id: str | None) -> list[Json]:
        """Answers once the ends are recorded. On a host that is away, a cancellation stays pending."""

        def is_away(name: str) -> bool:
            return bool(lane.monitor.why_unheard(lane.plan.state.runs[name]))

        def is_over(name: str) -> bool:
            return is_away(name) if name in lane.plan.state.open_runs else not lane.is_landing(name)

        running = [each.id for each in lane.monitor.ours() if delegation_id in (None, each.id)]
        try:
            cancelled = await operations.cancel(lane, delegation_id)
        except (DwpError, OSError) as error:
            if not running:
                raise
            await self._feed.until(
                lambda: all(is_away(each) or not lane.monitor.is_live(each) for each in running),
                CANCEL_PATIENCE_S,
            )
            raise DwpError(f"{', '.join(running)} was stopped, but that is not recorded: {error}") from error
        await self._feed.until(lambda: all(map(is_over, cancelled)), CANCEL_PATIENCE_S)
        return [status.of_delegation(lane, each) for each in cancelled]

    async def _gc(self, request: messages.Gc) -> Json:
        found = await self._supervisor.clean(older_than_days=request.older_than_days, dry_run=request.dry_run)
        return {
            "version": 1,
            "dry_run": request.dry_run,
            "removed": [asdict(each) for each in found if each.reason is None],
            "kept": [asdict(each) for each in found if each.reason is not None],
        }

    async def _doctor(self, request: messages.Doctor) -> Json:
        from dwp.supervisor.doctor import diagnose  # Imported late, so that `dwpd run` starts sooner.

        async def end_at_a_stop() -> None:
            await self._stopping.wait()
            group.cancel_scope.cancel()

        plan = Path(request.plan) if request.plan else None
        async with anyio.create_task_group() as group:
            group.start_soon(end_at_a_stop)
            found = await diagnose(self._supervisor, request.part, Path(request.repo), plan)
            group.cancel_scope.cancel()
            return {"checks": [{"where": where, **asdict(each)} for where in found for each in found[where]]}
        raise DwpError("the daemon was stopped in mid-rehearsal")

    async def _read_run(self, request: messages.Logs | messages.Diff) -> Json:
        # No lane is opened for this: reading a log must not set a landing going.
        supervisor, folder = self._supervisor, Path(request.plan)
        lane = supervisor.lanes.get(folder)
        plan = lane.plan if lane else await supervisor.open(folder)
        reader = RunReader(
            supervisor.home, supervisor.fleet, plan, operations.own_delegation(plan, request.id)
        )
        if isinstance(request, messages.Diff):
            patch = await reader.diff(stat=request.stat)
            return {"data": None if patch is None else base64.b64encode(patch).decode()}
        if request.op == "steps":
            read = await reader.steps(request.offset, skip=request.skip)
            return read._asdict() | {"steps": [step._asdict() for step in read.steps]}
        data, ended = await reader.log(request.offset)
        return {"data": base64.b64encode(data).decode(), "ended": ended}
