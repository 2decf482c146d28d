"""The requests of `dwpd plan`. Their work is in no journal, so it lasts only as long as the connection."""

from collections.abc import Awaitable, Callable
from pathlib import Path

import anyio
from anyio.to_thread import run_sync

from dwp.control import messages
from dwp.control.connection import Connection
from dwp.control.wire import Json
from dwp.supervisor.daemon import Supervisor
from dwp.supervisor.git import Repository
from dwp.supervisor.planning.checks import is_sandboxed, try_checks
from dwp.supervisor.planning.turn import Conversation, Message, PlannerTurn
from dwp.supervisor.settings import load_settings

Request = messages.AskPlanner | messages.TryChecks


async def answer(
    supervisor: Supervisor, request: Request, connection: Connection, stopping: anyio.Event
) -> Json:
    async def cancel_after(event: Callable[[], Awaitable[object]]) -> None:
        await event()
        group.cancel_scope.cancel()

    result: Json = {"interrupted": True}
    async with anyio.create_task_group() as group:
        group.start_soon(cancel_after, connection.closed)
        group.start_soon(cancel_after, stopping.wait)
        result = {"interrupted": False, **await _carry_out(supervisor, request, connection)}
        group.cancel_scope.cancel()
    return result


async def _carry_out(supervisor: Supervisor, request: Request, connection: Connection) -> Json:
    settings, _ = await run_sync(load_settings, Path(request.repo, ".dwp"))
    repo = Repository(Path(request.repo), settings.git_timeout_s)
    await run_sync(repo.check)
    if isinstance(request, messages.TryChecks):
        if request.only_in_a_sandbox and not is_sandboxed(settings, supervisor.fleet):
            return {"checks": None}
        tried = await try_checks(supervisor, repo, settings, request.commands, branch=request.branch)
        return {"checks": [each._asdict() for each in tried]}
    earlier = Conversation(**request.conversation.model_dump()) if request.conversation else None
    turn = PlannerTurn(supervisor, repo, settings, connection.tell)
    verdict = await turn.take(Message(request.brief, request.follow_up, earlier))
    return {"cause": verdict.cause, "detail": verdict.detail, "answer": verdict.answer}
