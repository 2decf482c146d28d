"""The built-in launcher's `run`, done by the keeper itself, which saves a Python process for each agent."""

from __future__ import annotations

import json
import os
import signal
import subprocess

from ..agents.launcher import CANCELLED, Launch, Refused, parse, signal_group
from ..sandbox import commands as sandbox
from ..util.json_lines import Json
from ..util.processes import Tree
from .command_line import agent_env, builtin_run_words
from .directory import RunDir
from .launcher_process import LauncherMonitor
from .meter import Meter
from .watchdog import Watchdog


def headless_monitor(run: RunDir, request: Json, meter: Meter) -> LauncherMonitor:
    """A sandbox needs the launcher inside it, as a program."""
    words = None if sandbox.is_on(request) else builtin_run_words(request)
    return AgentMonitor(run, request, meter, words) if words else LauncherMonitor(run, request, meter)


class AgentMonitor(LauncherMonitor):
    """Its child is the agent, and it reports what the launcher would have."""

    def __init__(self, run: RunDir, request: Json, meter: Meter, words: list[str]) -> None:
        super().__init__(run, request, meter)
        self._words = words
        self._launch = Launch()
        self._watchdog: Watchdog | None = None
        self._final_result: tuple[int, bytes] | None = None

    def run_to_end(self, tree: Tree) -> Json:
        try:
            ending = super().run_to_end(tree)
        except Refused as refusal:
            exit_code, envelope = self._finish(self._launch.refused(refusal))
            text = self._log.mask(envelope).decode()
            ending = {"ending": "exited", "exit_code": exit_code, "envelope": text, "final_events": []}
        if self._watchdog:
            self._watchdog.dismiss()
        return ending

    def _spawn(self) -> subprocess.Popen[bytes]:
        env = agent_env(self._request, os.environ)
        request = parse(self._words, env, self._run.prompt.read_bytes)
        for number in signal.SIGINT, signal.SIGTERM:  # The agent would go on ignoring what the login does.
            signal.signal(number, signal.SIG_DFL)
        self._watchdog = Watchdog(self._run, self._request["marker"])
        # Like a launcher, it holds the run's lock until it has the marker.
        agent = self._launch.start(request, env, stderr=subprocess.PIPE, close_fds=False)
        self._watchdog.set_agent(agent.pid)
        assert agent.stdout and agent.stderr
        self._readers[agent.stderr.fileno()] = self._record_output
        self._readers[agent.stdout.fileno()] = self._record_stdout
        return agent

    def _record_stdout(self, chunk: bytes) -> None:
        self._launch.add(chunk)
        self._record_output(chunk)

    def _note_exit(self, launcher: subprocess.Popen[bytes], status: int) -> None:
        super()._note_exit(launcher, status)
        signal_group(launcher, signal.SIGKILL)
        if self._watchdog:
            self._watchdog.set_agent(None)  # Another process may get its pid now.

    def _result(self, ending: Json, launcher: subprocess.Popen[bytes]) -> tuple[int | None, bytes]:
        if self._final_result is None and launcher.returncode is not None:
            cut_short = None if ending["ending"] == "exited" else CANCELLED
            self._final_result = self._finish(self._launch.ended(launcher.returncode, cut_short))
        return self._final_result or (None, b"")

    def _finish(self, envelope: Json) -> tuple[int, bytes]:
        if "error" in envelope:
            self._record_output(f"ak: {envelope['error']}\n".encode(errors="backslashreplace"))
        return envelope["exit"], f"{json.dumps(envelope)}\n".encode()
