"""A client of Herdr's socket, and the Herdr session that belongs to one host directory."""

from __future__ import annotations

import hashlib
import json
import os
import re
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from ..run.command_line import login_env
from ..run.directory import RequestRefused, RunDir
from ..util.commands import ProbeFailed, locate, probe
from ..util.json_lines import Json

PROTOCOLS = (20, 22)
_PEERS_VERSION = re.compile(rb"^herdr-peers \S+ \(protocol [12]\)", re.MULTILINE)
_CALL_S = 10
_START_S = 20
_CAP = 1 << 22
_CONFIG = """\
# Written by dwpd each time that it starts its Herdr session.
onboarding = false

[session]
# A resumed agent would have no keeper, no deadline and no depth mark.
resume_agents_on_restore = false

[experimental]
# Or `dwpd attach` would fail in a pane of the person's own Herdr.
allow_nested = true

[update]
version_check = false
manifest_check = false
"""


class HerdrError(RequestRefused):
    """A call failed. `code` is Herdr's, or None if it gave no answer and so may have acted."""

    def __init__(self, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.code = code


class Herdr:
    def __init__(self, path: str) -> None:
        self.path = path

    def call(self, method: str, **params: object) -> Json:
        request = json.dumps({"id": "dwpd", "method": method, "params": params})
        try:
            with socket.socket(socket.AF_UNIX) as connection:  # Herdr takes one request from each.
                connection.settimeout(_CALL_S)
                connection.connect(self.path)
                connection.sendall(request.encode() + b"\n")
                with connection.makefile("rb") as stream:
                    answer = json.loads(stream.readline(_CAP))
        except (OSError, ValueError) as error:
            raise HerdrError(f"Herdr did not answer {method}: {error}") from error
        if failure := answer.get("error"):
            raise HerdrError(f"Herdr refused {method}: {failure['message']}", failure["code"])
        return dict(answer["result"])

    def instance(self) -> list[int] | None:
        """What tells this start of the server from any other: each one makes its socket anew."""
        with suppress(OSError):
            status = Path(self.path).stat()
            return [status.st_ino, status.st_mtime_ns]
        return None


def programs_path() -> str:
    """The part of PATH that a peer needs in order to reply."""
    folders = {Path(locate(program, os.environ)).parent for program in ("herdr", "herdr-peers")}
    return os.pathsep.join(entry for entry in dict.fromkeys(os.get_exec_path()) if Path(entry) in folders)


class Session:
    def __init__(self, root: Path) -> None:
        self.name = "dwpd-" + hashlib.sha256(os.fsencode(root)).hexdigest()[:8]
        self._folder = root / "herdr"
        self._config = self._folder / "config.toml"

    def open(self) -> Herdr:
        """Start the server unless it runs. Raises `RequestRefused` if this host is unfit for panes."""
        if not _PEERS_VERSION.search(self._output("herdr-peers", "--version")):
            raise RequestRefused(
                "herdr-peers on this host speaks neither protocol 1 nor 2; install 1.2 or 2.x"
            )
        with RunDir(self._folder).lock(wait=True):
            if not (status := self._status())["running"]:
                self._start(Herdr(status["socket"]))
                status = self._status()
        if status.get("protocol") not in PROTOCOLS:
            raise RequestRefused(
                f"Herdr {status.get('version')} speaks protocol {status.get('protocol')}, not 20 or 22;"
                f" install Herdr 0.8.2 or 0.9, and run `herdr session stop {self.name}`"
            )
        if not status.get("compatible"):
            raise RequestRefused(
                "the herdr command no longer matches the running server, so no reply could be sent;"
                f" once its panes are done, run `herdr session stop {self.name}`"
            )
        return Herdr(status["socket"])

    def become_server(self) -> NoReturn:
        """For a service manager: the server that `open` would start, in the foreground."""
        argv = self._ready_server()
        os.chdir(self._folder)
        os.execve(argv[0], argv, self._env())

    def attach_argv(self) -> list[str]:
        places = [f"{name}={value}" for name, value in self._env().items() if name.endswith("_CONFIG_HOME")]
        program = locate("herdr", os.environ)
        return ["env", *places, f"HERDR_CONFIG_PATH={self._config}", program, "--session", self.name]

    def _env(self) -> dict[str, str]:
        # Every pane inherits this, a person's own shells too. Nor may it hold the runner's marker.
        return {**login_env(os.environ), "HERDR_CONFIG_PATH": str(self._config)}

    def _output(self, *argv: str) -> bytes:
        try:
            return probe(argv, env=self._env(), timeout_s=_CALL_S, cap=_CAP).stdout
        except ProbeFailed as error:
            raise RequestRefused(
                f"an interactive run needs herdr and herdr-peers: {error.reason};"
                " install it on this host, or add its folder to the host's `path`"
            ) from error

    def _status(self) -> Json:
        with suppress(ValueError):
            status = json.loads(self._output("herdr", "--session", self.name, "status", "server", "--json"))
            if isinstance(status, dict) and {"running", "socket"} <= status.keys():
                return status
        raise RequestRefused(
            f"`herdr --session {self.name} status server --json` gave no status; run it to see why"
            " (dwpd needs Herdr 0.8.2 or 0.9, and a HOME short enough for a socket's path)"
        )

    def _ready_server(self) -> list[str]:
        self._config.write_text(_CONFIG, encoding="ascii")
        return [locate("herdr", os.environ), "--session", self.name, "server"]

    def _start(self, herdr: Herdr) -> None:
        log = self._folder / "server.log"
        with log.open("wb") as output:
            # Through a shell that leaves at once, so that the server is in no process tree of ours.
            subprocess.run(
                ["sh", "-c", '"$@" &', "sh", *self._ready_server()],
                cwd=self._folder,
                env=self._env(),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                check=False,
            )
        give_up = time.monotonic() + _START_S
        while time.monotonic() < give_up:
            with suppress(HerdrError):
                herdr.call("ping")
                return
            time.sleep(0.02)
        raise RequestRefused(f"Herdr did not start within {_START_S} s; see {log}")
