"""Taking a person's message for a task's agent.

It is one event in the journal, and all the rest follows from that event: the monitor stops a running agent,
the state machine keeps the work from landing, and the next launch carries the message. So a daemon that dies
either has the message or has not.
"""

import os
from contextlib import nullcontext, suppress
from typing import Literal, NamedTuple

from anyio.to_thread import run_sync

from dwp.errors import DwpError
from dwp.record import notes
from dwp.record.format.contract import Task
from dwp.record.runs import Run
from dwp.record.vocabulary import Mark
from dwp.supervisor.landing import candidate_refs
from dwp.supervisor.lane import Lane
from dwp.supervisor.launch import messages
from dwp.supervisor.open_plan.journal_writer import Transaction
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp.supervisor.operations import task_named
from dwp.supervisor.state import attempts, corrections
from dwp.supervisor.state.admission import why_not_delegable
from dwp.supervisor.state.inputs import StatusInputs
from dwp.supervisor.state.next_commands import Next
from dwp_transports.runner.util.redaction import find_secret

MAX_QUOTED_CHARACTERS = 120


class Said(NamedTuple):
    effect: Literal["interrupts", "sends_back", "follows_up", "first_brief"]
    run: str | None  # The run that it interrupts or sends back.


async def say(lane: Lane, task_id: str, text: str, key: str) -> Said:
    """A second call with the same `key` records nothing."""
    plan = lane.plan
    await plan.journal.refresh()
    task_named(plan, task_id)
    await plan.reload_and_clear_refusals()  # It comes first, so that no error follows a recorded message.
    _check_text(plan, text)
    while not (said := await _record(lane, task_id, text, key)):
        pass
    if said.run:
        lane.stop_landing(said.run)
        with suppress(DwpError, OSError):  # `dwpd gc` removes what is left.
            await run_sync(candidate_refs.release, plan, said.run)
    lane.wake()
    return said


async def _record(lane: Lane, task_id: str, text: str, key: str) -> Said | None:
    """None if another run has been launched meanwhile."""
    plan, seen = lane.plan, attempts.latest(lane.plan.state, task_id)
    # The run's lock settles whether its work lands or is sent back.
    async with lane.lander.run_locks[seen.id] if seen else nullcontext():
        has_landed = seen is not None and await lane.lander.has_moved_branch(seen.id)
        inputs = await plan.inputs()

        def record(transaction: Transaction) -> Said | None:
            state, last = plan.state, attempts.latest(plan.state, task_id)
            if (last and last.id) != (seen and seen.id):
                return None
            is_over = has_landed or (
                last is not None and (Mark.LANDED in last.marks or attempts.was_replaced_by_hand(state, last))
            )
            run = None if is_over or (last and last.launched_by != inputs.identity) else last
            if not any(each.key == key for each in state.messages_of(task_id)):
                _check_task(plan, task_named(plan, task_id), inputs)
                _check_room(plan, task_id, text)
                quoted = plan.one_line(text)
                quoted = quoted[:MAX_QUOTED_CHARACTERS] + "…" * (len(quoted) > MAX_QUOTED_CHARACTERS)
                transaction.ledger.mark(
                    run.id if run else task_id,
                    Mark.SAID,
                    quoted,
                    actor=plan.actor,
                    note=notes.request(key),
                    log=("message", text),
                )
            return _effect(run, is_done=is_over or state.status(task_id) == "completed")

        return await plan.journal.write(record)


def _effect(run: Run | None, *, is_done: bool) -> Said:
    if run:
        return Said("sends_back" if run.end else "interrupts", run.id)
    return Said("follows_up" if is_done else "first_brief", None)


def _check_text(plan: PlanContext, text: str) -> None:
    if not text.strip():
        raise DwpError("the message is empty")
    if "\0" in text or text.encode(errors="replace").decode() != text:
        raise DwpError("the message is not text in UTF-8")
    if messages.size_of([text]) > messages.MAX_MESSAGE_BYTES:
        raise DwpError(
            f"the message is too long; the limit is about {messages.MAX_MESSAGE_BYTES} bytes",
            remedy="move the long text to a file in the repository, and name that",
        )
    if secret := find_secret(text, os.environ, plan.settings.agent.env):
        raise DwpError(f"the message holds a secret ({secret})", remedy="say it without that")


def _check_room(plan: PlanContext, task: str, text: str) -> None:
    waiting = [messages.text_of(plan, each) for each in corrections.unsent(plan.state, task)]
    if messages.size_of([*waiting, text]) > messages.MAX_MESSAGE_BYTES:
        raise DwpError(
            f"the messages that wait for {task} would pass {messages.MAX_MESSAGE_BYTES} bytes",
            remedy="say it once its agent has been given those",
        )


def _check_task(plan: PlanContext, task: Task, inputs: StatusInputs) -> None:
    state, last = plan.state, attempts.latest(plan.state, task.id)
    own = why_not_delegable(task, state, plan.settings)
    if own and not (own.parent_agent_may and plan.settings.parent):
        raise DwpError(f"{task.id} has no agent to tell: {own.reason}")
    if last and not last.end and last.launched_by != inputs.identity:
        raise DwpError(f"{last.id} was launched by {last.launched_by}, not from this state directory")
    if corrections.open_undo(state, task.id):
        raise DwpError(f"{task.id} is being undone", remedy="say it once that is over")
    if dropped := inputs.missing.dropped.get(task.id):
        first = inputs.command(Next.RECHECK if dropped.has_work else Next.RETRY, task=task.id)
        raise DwpError(f"{task.id} {dropped.said_of(plan.branch)}", remedy=f"first run `{first}`")
