"""What the end of a run means.

A run `failed` when the fault is the agent's, and is `cancelled` when it lies elsewhere, so that the task
may be launched again. Only exit statuses and structured events decide. The agent's answer never does:
an agent that works on a rate limiter will write "429" and "usage limit" in it.
"""

import json
import math
from dataclasses import dataclass
from typing import Any, Literal

from dwp_transports.runner.agents import launcher
from dwp_transports.runner.agents.adapter import Result
from dwp_transports.runner.agents.registry import read_result
from dwp_transports.runner.util.json_lines import text_of
from dwp_transports.runs import Outcome

State = Literal["completed", "failed", "cancelled"]
Cause = Literal[
    "",
    "agent",
    "crash",
    "timeout",
    "wrote",
    "capture",
    "stopped",
    "limit",
    "keeper",
    "unprepared",
    "never_started",
    "usage_limit",
    "login",
    "launcher",
    "herdr",
    "pane",
]

AGENT_FAULTS: frozenset[Cause] = frozenset({"agent", "crash", "timeout", "wrote", "capture"})
MAX_DETAIL_CHARACTERS = 400
CRASH_WITHIN_S = 5


@dataclass(frozen=True)
class Verdict:
    state: State
    cause: Cause
    detail: str
    """One line for a person. For a stopped run, the reason given for the stop."""
    answer: str
    """What the agent said last. It is data, and proves nothing."""
    resets_at: float | None = None
    """When a spent account may be used again, if the agent's CLI said: epoch seconds, by the host's clock."""


def classify(outcome: Outcome, *, read_only: bool) -> Verdict:
    envelope = _read_envelope(outcome.envelope)
    last_event = outcome.final_events[-1] if outcome.final_events else {}
    cli, result = read_result(last_event) or (None, None)
    cause, detail = _explain(outcome, envelope, result, read_only=read_only)
    state: State = "completed" if not cause else "failed" if cause in AGENT_FAULTS else "cancelled"
    resets_at = None
    if cli and cause == "usage_limit":
        resets_at = cli.reset_time(last_event, after=outcome.ended_at, utc_offset_s=outcome.utc_offset_s)
    return Verdict(state, cause, _one_line(detail), text_of(envelope.get("result_text")), resets_at)


def _explain(
    outcome: Outcome, envelope: dict[str, Any], result: Result | None, *, read_only: bool
) -> tuple[Cause, str]:
    match outcome.ending:
        case "stopped" | "unprepared":
            return outcome.ending, outcome.detail
        case "allowance":
            return "limit", outcome.detail or "it reached its allowance"
        case "never_started":
            return "never_started", outcome.detail or "the host never started it"
        case "lost":
            return "keeper", "its keeper died, so how the agent ended is unknown"
        case "herdr_stopped":
            return "herdr", outcome.detail or "Herdr was stopped or restarted, which ends every pane"
        case "pane_closed":
            return "pane", outcome.detail or "its pane was closed"
    if outcome.capture_error is not None:
        return "capture", f"its work could not be captured: {outcome.capture_error}"
    if read_only and outcome.changed:
        return "wrote", "a read-only delegate changed its checkout"
    if outcome.ending == "replied":
        return "", ""
    if outcome.ending == "unanswered":
        return "agent", f"{_exit_in_words('the agent', outcome.exit_code)} and sent no reply"
    if outcome.ending == "deadline" or outcome.exit_code == launcher.TIMED_OUT:
        if limit := _unresolved_limit(result):
            return "usage_limit", limit
        return "timeout", "it ran past its timeout"
    if outcome.exit_code not in (launcher.OK, launcher.FAILED) or not envelope:
        return "launcher", outcome.detail or _launcher_problem(outcome.exit_code, envelope)

    agent_exit = envelope.get("cli_exit")
    if (outcome.exit_code == launcher.OK or agent_exit == 0) and (limit := _unresolved_limit(result)):
        return "usage_limit", limit
    # `ak` exits 1 on any error that the CLI reported, even one that it recovered from.
    if outcome.exit_code == launcher.OK or (agent_exit == 0 and result and result.clears_errors):
        return "", ""
    # After a failure that it was still retrying, the CLI may have gone on and ended for another reason.
    cause: Cause
    cause, reported = (result.cause, result.message) if result and not result.may_recover else ("agent", "")
    if cause == "agent" and agent_exit != 0 and _did_nothing(outcome, envelope):
        cause = "crash"
    return cause, reported or _exit_in_words("the agent", agent_exit)


def _did_nothing(outcome: Outcome, envelope: dict[str, Any]) -> bool:
    # The launcher's own figure leaves out the time that the worktree took to prepare and capture.
    lasted_s = envelope.get("duration_s")
    if not isinstance(lasted_s, int | float):
        lasted_s = outcome.ended_at - outcome.started_at if outcome.ended_at else math.inf
    return lasted_s <= CRASH_WITHIN_S and not outcome.changed and not outcome.usage.tokens


def _unresolved_limit(result: Result | None) -> str | None:
    """The words of a limit, if that is the last event of a run that exited 0 or never ended."""
    if result and result.cause == "usage_limit":
        return result.message or "it reported a usage limit"
    return None


def _launcher_problem(status: int | None, envelope: dict[str, Any]) -> str:
    error = text_of(envelope.get("error"))
    if error.endswith("Argument list too long"):
        return f"{error}; ak passes the prompt as one argument, limit {launcher.MAX_ARGUMENT_BYTES:,} bytes"
    if status == launcher.CANCELLED:
        return "the launcher was cancelled by a signal from outside dwpd"
    ended = _exit_in_words("the launcher", status)
    return error or (ended if envelope else f"{ended} and gave no envelope of interface {launcher.INTERFACE}")


def _exit_in_words(who: str, status: object) -> str:
    if not isinstance(status, int):
        return f"{who} ended with no exit status"
    return f"{who} was killed by signal {-status}" if status < 0 else f"{who} exited with status {status}"


def _read_envelope(stdout: str) -> dict[str, Any]:
    """The envelope is the last line: `ak` sources the user's env file first, which may print."""
    try:
        envelope = json.loads(stdout.rstrip().rpartition("\n")[2])
    except (ValueError, RecursionError):
        return {}
    return envelope if isinstance(envelope, dict) and envelope.get("interface") == launcher.INTERFACE else {}


def _one_line(text: str) -> str:
    printable = "".join(char if char.isprintable() else " " for char in text[:MAX_DETAIL_CHARACTERS])
    return printable.strip() + ("…" if len(text) > MAX_DETAIL_CHARACTERS else "")
