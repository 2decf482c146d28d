"""Bubblewrap's command line, and why it cannot start on a host."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ..util.commands import ProbeFailed, locate
from . import layout

_OR_TURN_OFF = "or set dwpd.sandbox.enabled to false"
_APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_TRIAL_TIMEOUT_S = 30


class NoSandbox(OSError):
    """The sandbox cannot start. The message has the cause and the remedy."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(f"the sandbox cannot start: {cause}; {remedy}")
        self.cause = cause
        self.remedy = remedy


def command(options: Sequence[str], argv: Sequence[str], *, private_network: bool) -> list[str]:
    if sys.platform != "linux":
        raise NoSandbox("macOS has no sandbox", f"use a Linux host, {_OR_TURN_OFF}")
    try:
        program = locate("bwrap", os.environ)
    except ProbeFailed as error:
        raise NoSandbox(error.reason, f"install the package bubblewrap, {_OR_TURN_OFF}") from error
    return [
        *(program, "--unshare-all", *([] if private_network else ["--share-net"]), "--cap-drop", "ALL"),
        *("--dev", "/dev", "--dir", "/tmp", "--dir", "/var/tmp"),
        *options,
        *("--proc", "/proc", "--"),
        *argv,
    ]


def try_out(*, private_network: bool) -> None:
    """Raises `NoSandbox` unless a sandbox starts on this host."""
    argv = command(layout.of_system().arguments(), ["/bin/sh", "-c", ":"], private_network=private_network)
    try:
        done = subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TRIAL_TIMEOUT_S, check=False
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise NoSandbox("bwrap does not run", f"install bubblewrap again, {_OR_TURN_OFF}") from error
    if done.returncode:
        said = " ".join(done.stderr.decode(errors="replace").split())[:120] or f"exit {done.returncode}"
        raise NoSandbox(said, _remedy(said))


def _remedy(said: str) -> str:
    is_apparmor = "RTM_NEWADDR" in said or "uid map" in said
    with suppress(OSError):
        is_apparmor = is_apparmor or _APPARMOR_SWITCH.read_text().strip() == "1"
    if is_apparmor:
        return (
            "on Ubuntu 24.04, install apparmor-profiles and load its profile bwrap-userns-restrict,"
            " or run `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`"
        )
    return f"allow user namespaces on this host (Docker forbids them by default), {_OR_TURN_OFF}"
