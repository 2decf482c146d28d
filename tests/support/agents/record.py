"""Record what the real agent CLIs print against a scripted model, into tests/fixtures/agents.

    .ci/agent-clis claude codex opencode
    sudo unshare --net .venv/bin/python -m tests.support.agents.record [CASE ...]

It needs root for one case, and a network namespace so that a CLI can reach nothing but the model.
"""

import os
import socket
import subprocess
import sys
import time
from dataclasses import dataclass, field

from dwp_transports.runner.agents import registry
from dwp_transports.runner.agents.adapter import Turn
from tests.support.agents.clis import CLIS
from tests.support.agents.recordings import Recording
from tests.support.agents.user import agent_user
from tests.support.scripted_model import Answer, Disconnect, Error, Shell
from tests.support.tools import run, until

PROMPT = "Add hello.txt and commit it"
EDIT = Shell("echo hello > hello.txt && git add hello.txt && git commit -qm 'Add hello.txt'")
WORK = [EDIT, Answer("Done: added hello.txt")]
HANG = [Shell("touch hanging; sleep 300")]
BAD_KEY = Error(401, {"type": "authentication_error", "message": "invalid key"})
TOO_MANY = Error(429, {"type": "rate_limit_error"})
RETRY_SOON = Error(429, TOO_MANY.error, {"retry-after": 1})
SUBSCRIPTION = {"ANTHROPIC_API_KEY": None, "CLAUDE_CODE_OAUTH_TOKEN": "dummy"}
DAY_S = 86_400
NOW = int(time.time())


@dataclass(frozen=True)
class Case:
    """The model gives `replies` in turn, and repeats the last. A variable that is None is unset.

    The command line is the adapter's, unless `argv` gives another.
    """

    replies: list
    ask: bool = False
    argv: list[str] | None = None
    variables: dict = field(default_factory=dict)
    as_root: bool = False
    max_usd: str = ""


def late_on(days, *, after):
    """23:59 UTC, so many days later. A fixed hour keeps the words for a reset alike in each recording."""
    return (after // DAY_S + days + 1) * DAY_S - 60


def claude_limit(window, resets_at):
    headers = {"status": "rejected", "reset": resets_at, "representative-claim": window}
    headers = {f"anthropic-ratelimit-unified-{name}": value for name, value in headers.items()}
    return Case([EDIT, Error(429, TOO_MANY.error, headers)], variables=SUBSCRIPTION)


def codex_limit(resets_at):
    spent = {"type": "usage_limit_reached", "plan_type": "plus", "resets_at": resets_at}
    return Case([EDIT, Error(429, spent)])


CASES = {
    "claude-success": Case(WORK),
    "claude-ask-denied": Case(WORK, ask=True),
    "claude-usage-limit": claude_limit("five_hour", late_on(0, after=NOW)),
    "claude-usage-limit-weekly": claude_limit("seven_day", late_on(3, after=NOW)),
    "claude-429": Case([EDIT, TOO_MANY]),
    "claude-401": Case([BAD_KEY]),
    "claude-not-logged-in": Case(WORK, variables={"ANTHROPIC_API_KEY": None}),
    "claude-root-refused": Case(WORK, as_root=True),
    "claude-over-budget": Case([EDIT], max_usd="0.0001"),
    "claude-sigterm": Case(HANG),
    "codex-success": Case(WORK),
    "codex-reconnect-then-success": Case([Disconnect(), *WORK]),
    "codex-read-only": Case(WORK, argv=["codex", "exec", "--json", PROMPT, "--sandbox", "read-only"]),
    "codex-workspace-write": Case(WORK, ask=True),
    "codex-usage-limit": codex_limit(late_on(0, after=NOW)),
    "codex-usage-limit-weekly": codex_limit(late_on(3, after=NOW)),
    "codex-quota": Case([Error(429, {"type": "insufficient_quota", "code": "insufficient_quota"})]),
    "codex-429": Case([EDIT, TOO_MANY]),
    "codex-429-retry-after": Case([EDIT, RETRY_SOON]),
    "codex-401": Case([BAD_KEY]),
    "codex-sigterm": Case(HANG),
    "opencode-success": Case(WORK),
    "opencode-denied": Case(
        WORK, ask=True, variables={"OPENCODE_PERMISSION": '{"edit": "deny", "bash": "deny"}'}
    ),
    "opencode-429": Case([EDIT, RETRY_SOON]),
    "opencode-401": Case([BAD_KEY]),
    "opencode-sigterm": Case(HANG),
}


def command_line(name):
    case, adapter = CASES[name], registry.CLIS[name.partition("-")[0]]
    return case.argv or adapter.headless_argv(Turn(PROMPT, case.ask, max_usd=case.max_usd))


def record(name):
    case, kind = CASES[name], name.partition("-")[0]
    replies = iter(case.replies)
    argv = command_line(name)
    with agent_user(CLIS[kind], lambda *_: next(replies, case.replies[-1])) as user:
        variables = user.variables | {"TZ": "UTC"} | case.variables
        user.variables = {key: value for key, value in variables.items() if value is not None}
        version = run(*user.prefix(), kind, "--version", cwd=user.home, expect=0).stdout.strip()
        status, *streams = run_in_a_worktree(user, argv, case)
    stdout, stderr = (scrub(text, user) for text in streams)
    return Recording(version, argv, status, int(time.time()), user.model.tokens_served(), stderr, stdout)


def run_in_a_worktree(user, argv, case):
    prepare = "git init -q repo; cd repo; git commit -qm Begin --allow-empty; git worktree add -q ../worktree"
    run(*user.prefix(), "sh", "-ec", prepare, cwd=user.home, expect=0)
    worktree, stdout, stderr = user.home / "worktree", user.folder / "stdout", user.folder / "stderr"
    with stdout.open("w") as out, stderr.open("w") as err:
        command = [*user.prefix(as_root=case.as_root), *argv]
        cli = subprocess.Popen(command, cwd=worktree, stdin=subprocess.DEVNULL, stdout=out, stderr=err)
    if case.replies is HANG:
        until((worktree / "hanging").exists)
        cli.terminate()
    return cli.wait(timeout=300), stdout.read_text(), stderr.read_text()


def scrub(text, user):
    text = text.replace(str(user.folder), "/scratch")
    return text.replace(user.model.url, "http://127.0.0.1:PORT")


def main(names):
    if os.getuid() or [name for _, name in socket.if_nameindex()] != ["lo"] or set(names) - CASES.keys():
        sys.exit(f"{__doc__}\nThe cases are: {', '.join(CASES)}")
    run("ip", "link", "set", "lo", "up", expect=0)
    for name in names or CASES:
        (recording := record(name)).save(name)
        print(f"{name}: exit {recording.exit}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
