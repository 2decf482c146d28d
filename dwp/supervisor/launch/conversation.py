"""Whether a run continues its task's conversation, and what it is then told."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from dwp.record.runs import Run
from dwp.record.vocabulary import Cause, Mark
from dwp.supervisor.capacity.placement import Preference
from dwp.supervisor.launch.brief import write_news
from dwp.supervisor.launch.request import RunRequest
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp.supervisor.run_files import results
from dwp.supervisor.state import attempts, paths
from dwp_transports.runner.agents.plain_command import PlainCommand
from dwp_transports.runner.agents.registry import launchable
from dwp_transports.runs import Launch

_NO_AGENT = Cause.NEVER_STARTED, Cause.UNPREPARED, Cause.LAUNCHER, Cause.CRASH


class Conversation(NamedTuple):
    run: Run
    """The last run whose agent was told anything."""
    id: str | None

    @property
    def preference(self) -> Preference | None:
        return Preference(self.run.host, attempts.account_of(self.run)) if self.id else None


class Start(NamedTuple):
    """How a run begins, for the journal."""

    mark: Mark
    detail: str


def latest_conversation(plan: PlanContext, request: RunRequest) -> Conversation | None:
    """None if the run has nothing to continue. Blocks."""
    for earlier in reversed(attempts.of_task(plan.state, request.task_id) if request.role.writes else []):
        if Mark.CANCELLED in earlier.marks:  # Its work is given up, and so is what its agent remembers.
            break
        found = results.conversation_of(plan.folder.path, earlier.id)
        if found or not _heard_nothing(plan, earlier):
            never_had_one = not found and _is_plain(plan, attempts.account_of(earlier).kind)
            return None if never_had_one else Conversation(earlier, found)
    return None


def _is_plain(plan: PlanContext, kind: str) -> bool:
    return isinstance(launchable(plan.settings.commands).get(kind), PlainCommand)


def _heard_nothing(plan: PlanContext, run: Run) -> bool:
    """Whether a run that reported no conversation left the one before it as it was."""
    if run.cause in _NO_AGENT:
        return True
    was_cut_short = run.state == "cancelled" and Mark.RESUMED in run.marks and Mark.AFRESH not in run.marks
    return was_cut_short and not (run.used or {}).get("tokens")


def why_afresh(plan: PlanContext, request: RunRequest, last: Conversation, launch: Launch, host: str) -> str:
    """Empty if, for all that the controller knows, the launch can continue the conversation."""
    account = attempts.account_of(last.run)
    obstacles = {
        "an agent in a pane always starts a new conversation": launch.interactive,
        f"another agent takes over from {last.run.id}": account.kind != launch.kind
        or last.run.role.is_parent_agent != request.role.is_parent_agent,
        f"the command {launch.kind} cannot continue a conversation": _is_plain(plan, launch.kind),
        f"{last.run.id} left no conversation to continue": not last.id,
        f"its conversation is on {last.run.host}": last.run.host != host,
        f"its conversation belongs to the account {account.profile}": account.profile != launch.profile,
    }
    return next((reason for reason, holds in obstacles.items() if holds), "")


def continued(
    plan: PlanContext, request: RunRequest, last: Conversation, launch: Launch, *, worktree: str, handoff: str
) -> Launch:
    """The launch with only what is new as its prompt. Its full brief goes along. Blocks."""
    news = write_news(
        plan,
        request,
        worktree=worktree,
        handoff=handoff,
        told=_told(plan, last.run),
        told_at=last.run.launch["seq"],
    )
    return replace(launch, prompt=news, resume=last.id or "", full_brief=launch.prompt)


def _told(plan: PlanContext, run: Run) -> str:
    """The full brief as the run's conversation knows it. If that is lost, everything counts as new."""
    for file in paths.full_brief_file(run.id), paths.brief_file(run.id):
        with suppress(OSError):
            return (plan.folder.path / file).read_bytes().decode(errors="replace")
    return ""
