"""Putting an alert into words, and handing it to one entry of the setting `notify`."""

import json
import os
import signal
import sys
import tempfile
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from subprocess import DEVNULL

import anyio

from dwp.errors import DwpError
from dwp.record.format.encoding import JsonObject
from dwp.supervisor.alerts import apprise_command
from dwp.supervisor.alerts.rules import Alert
from dwp.wording import listed
from dwp_transports.runner.util import own_tokens
from dwp_transports.runner.util.redaction import redact

VERSION = 1
TIMEOUT_S = 20
MAX_CHARACTERS = 1000

Notifier = str | list[str]

_HEADLINES = {
    "needs_person": "needs a person",
    "limit_exhausted": "has exhausted a limit",
    "host_lost": "is lost",
    "plan_finished": "is finished",
}


def why_unusable(notifier: Notifier) -> DwpError | None:
    """The error's message is worded to follow the notifier's name."""
    if isinstance(notifier, str) and not find_spec("apprise"):
        problem = "is a URL, but Apprise is not installed, so it gets no alerts"
        return DwpError(problem, remedy="install dwpd[notify]")
    return None


def message(alert: Alert) -> JsonObject:
    plan = _one_line(Path(alert.folder).name) if alert.folder else None
    reason, command = _one_line(alert.reason), _one_line(alert.next) if alert.next else None
    body = f"{listed(list(alert.tasks))}: {reason}" if alert.tasks else reason
    return {
        "version": VERSION,
        "kind": alert.kind,
        "title": f"dwpd: {plan or f'host {alert.host}'} {_HEADLINES[alert.kind]}",
        "body": f"{body}\nnext: {command}" if command else body,
        "plan": plan,
        "folder": alert.folder,
        "host": alert.host,
        "tasks": alert.tasks,
        "reason": reason,
        "next": command,
    }


async def deliver(notifier: Notifier, alert: JsonObject) -> None:
    """An error never quotes the notifier: a URL is a secret, and an argument may be one."""
    env = own_tokens.environment_without()
    env |= {f"DWPD_ALERT_{field.upper()}": alert[field] for field in ("kind", "title", "body")}
    if isinstance(notifier, list):
        status = await _run(notifier, env, alert)
    else:
        argv = [sys.executable, "-P", "-m", apprise_command.__name__]
        status = await _run(argv, env | {"DWPD_ALERT_URL": notifier}, alert)
        if status == apprise_command.UNKNOWN_URL:
            raise DwpError("Apprise does not understand the URL", remedy="correct it")
    if status:
        raise DwpError(f"it exited with status {status}", remedy="try it by hand to see why")


async def _run(argv: list[str], env: dict[str, str], alert: JsonObject) -> int:
    try:
        # A pipe would block us on a command that never reads it.
        with tempfile.TemporaryFile() as stdin:
            stdin.write(f"{json.dumps(alert)}\n".encode())
            stdin.seek(0)
            process = await anyio.open_process(
                argv, stdin=stdin, stdout=DEVNULL, stderr=DEVNULL, env=env, start_new_session=True
            )
    except (OSError, ValueError) as error:
        why = error.strerror if isinstance(error, OSError) else "an argument is not valid text"
        raise DwpError(f"it could not be started: {why}", remedy="correct the command") from None
    async with process:
        try:
            with anyio.move_on_after(TIMEOUT_S):
                return await process.wait()
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
    raise DwpError(f"it took more than {TIMEOUT_S} s, and was ended")


def _one_line(text: str) -> str:
    """A reason may quote an agent or a host, and an alert leaves the machine."""
    text = redact(text, os.environ)
    printable = "".join(char if char.isprintable() else " " for char in text[:MAX_CHARACTERS])
    return printable + ("…" if len(text) > MAX_CHARACTERS else "")
