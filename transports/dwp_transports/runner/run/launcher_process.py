"""Watching over one launcher until it exits, reaches a limit or is stopped. Sleeps when it can."""

from __future__ import annotations

import json
import os
import select
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ..agents.registry import read_result, steps_in
from ..sandbox import commands as sandbox
from ..util.commands import Capped, ProbeFailed
from ..util.json_lines import Json
from ..util.processes import Tree
from ..util.redaction import redact
from .action import Action
from .command_line import agent_env, max_usd, run_command
from .directory import RunDir
from .limits import overrun, safe_for_s
from .log import FinalEvents, Log
from .meter import Meter

ENVELOPE_CAP = 1 << 20
CANNOT_START = 127
_CHUNK = 1 << 16
_LONGEST_SLEEP_S = 3600
_DRAIN_S = 1
_SIGNALLING_ONE_S = 0.001
_LONGEST_REST_S = 1


class _ContinuedLog(Log):
    """A log that goes on after what set-up wrote to it."""

    def __init__(self, folder: Path, cap: int) -> None:
        super().__init__(folder, cap)
        ends = [int(part.suffix[1:]) + part.stat().st_size for part in self._parts()]
        self._size = max([*ends, self.path.stat().st_size if self.path.exists() else 0])


class LauncherMonitor:
    """Lives in a keeper's main thread, since it takes over SIGCHLD and reaps every child."""

    def __init__(self, run: RunDir, request: Json, meter: Meter) -> None:
        self._run = run
        self._request = request
        self._meter = meter
        self._share: Json = {}
        self._log = _ContinuedLog(run.path, request["log_cap"])
        self._events = FinalEvents()
        self._environ = dict(os.environ)
        self._action = Action(run, self._redacted)
        self._has_printed_json = False
        meter.on_session_event = self._record_session_event
        self._envelope = Capped(ENVELOPE_CAP)
        self._readers: dict[int, Callable[[bytes], object]] = {}
        self._launcher: subprocess.Popen[bytes] | None = None
        self._stop: Json | None = None

    def run_to_end(self, tree: Tree) -> Json:
        """Run the agent, end `tree`, and say how it went."""
        self._listen()
        if self._stop:
            return {"ending": "stopped", "detail": self._stop["reason"]}
        try:
            launcher = self._launcher = self._spawn()
        except (ProbeFailed, OSError, ValueError) as error:
            detail = f"the launcher could not start: {error}"
            return {"ending": "exited", "exit_code": CANNOT_START, "detail": detail}
        ending = self._await_ending(launcher)
        # Ending the tree can take seconds, and the true outcome must survive our death during them.
        # A stop's own document says as much, so its signal waits for no disk.
        if ending["ending"] != "stopped":
            with suppress(OSError):
                self._run.write("ending", self._report(ending, launcher))
        # If many are stopped at once, our scans and git commands must not delay the others' signals.
        rest_s = min(self._run.count_stopped_together() * _SIGNALLING_ONE_S, _LONGEST_REST_S)
        tree.end(pause=self._pump_for, rest_s=rest_s)
        self._meter.look_now()
        return self._report(ending, launcher)

    def _listen(self) -> None:
        woken, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        self._readers[woken] = lambda _: self._reap()
        # Opened before the first look, so that no stop falls between the two.
        self._readers[os.open(self._run.wake_fifo, os.O_RDWR)] = lambda _: self._take_orders()
        self._take_orders()

    def _spawn(self) -> subprocess.Popen[bytes]:
        env = agent_env(self._request, os.environ)
        with self._run.prompt.open("rb") as prompt:
            launcher = subprocess.Popen(
                sandbox.wrap(self._request, run_command(self._request), env, is_agent=True),
                cwd=self._request["worktree"],
                env=env,
                stdin=prompt,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
                # Ours all close on exec. So the child holds the run's lock until it has the marker.
                close_fds=False,
            )
        assert launcher.stdout and launcher.stderr
        self._readers[launcher.stdout.fileno()] = self._envelope.add
        self._readers[launcher.stderr.fileno()] = self._record_output
        return launcher

    def _await_ending(self, launcher: subprocess.Popen[bytes]) -> Json:
        deadline = time.monotonic() + self._request["timeout_s"]
        began = time.monotonic() - max(time.time() - self._request["started_at"], 0)
        while launcher.returncode is None:
            allowance = {} if self._share.get("lifted") else self._request["allowance"]
            if self._stop:
                return {"ending": "stopped", "detail": self._stop["reason"]}
            if (left_s := deadline - time.monotonic()) <= 0:
                return {"ending": "deadline"}
            ending, next_look_s = self._look()
            if ending:
                return ending
            next_look_s = min(next_look_s, self._meter.look())
            used = {**self._meter.usage, "seconds": time.monotonic() - began}
            silent_s = time.time() - self._run.controller_heard_at()
            if reason := overrun(used, allowance, self._share, silent_s=silent_s):
                return {"ending": "allowance", "detail": reason}
            safe_s = safe_for_s(used, allowance, self._share, silent_s=silent_s)
            self._pump(min(left_s, next_look_s, safe_s, _LONGEST_SLEEP_S))
        return {"ending": "exited"}

    def _look(self) -> tuple[Json | None, float]:
        """An ending other than an exit or a limit, and the seconds until it is time to look again."""
        return None, _LONGEST_SLEEP_S

    def _report(self, ending: Json, launcher: subprocess.Popen[bytes]) -> Json:
        if launcher.poll() is not None:
            give_up = time.monotonic() + _DRAIN_S
            while self._pump(0) and time.monotonic() < give_up:
                pass
        exit_code, envelope = self._result(ending, launcher)
        if ending["ending"] == "exited" and self._stopped_itself():
            amount = self._request["allowance"]["cost_usd"]
            ending = {"ending": "allowance", "detail": f"it reached its allowance of {amount:g} USD"}
        return {
            **ending,
            "exit_code": exit_code,
            "envelope": self._log.mask(envelope).decode(errors="replace"),
            "final_events": self._events.so_far(),
        }

    def _result(self, ending: Json, launcher: subprocess.Popen[bytes]) -> tuple[int | None, bytes]:
        """The launcher's exit status and what it printed, so far."""
        return launcher.returncode, bytes(self._envelope)

    def _stopped_itself(self) -> bool:
        """Whether the CLI ended at the budget that we gave it. One from elsewhere is not the plan's limit."""
        readings = filter(None, map(read_result, self._events.so_far()[-1:]))
        return any(result.over_budget for _, result in readings) and bool(max_usd(self._request))

    def _pump(self, timeout_s: float) -> bool:
        """Handle what is ready within `timeout_s`; False if nothing was."""
        ready, _, _ = select.select(list(self._readers), [], [], timeout_s)
        for descriptor in ready:
            if chunk := os.read(descriptor, _CHUNK):
                self._readers[descriptor](chunk)
            else:
                del self._readers[descriptor]
        return bool(ready)

    def _pump_for(self, duration_s: float) -> None:
        until = time.monotonic() + duration_s
        while (left_s := until - time.monotonic()) > 0:
            self._pump(left_s)

    def _record_output(self, chunk: bytes) -> None:
        self._action.add(chunk)
        if chunk.startswith(b"{") and not self._has_printed_json:
            self._meter.look_now()  # If this is the result, what led to it must come first in the log.
            self._has_printed_json = True
        self._log.add(chunk)
        self._events.add(self._log.mask(chunk))
        self._meter.add(chunk)

    def _record_session_event(self, event: Json) -> None:
        """Under `ak`, Claude Code prints nothing before its result, so its session stands in for a stream."""
        if self._action.streams or self._has_printed_json:
            return
        self._action.note(steps_in(event))
        if not self._request.get("interactive"):
            self._log.add(f"{json.dumps(event)}\n".encode())

    def _redacted(self, text: str) -> str:
        masked = self._log.mask(text.encode()).decode(errors="replace")
        return redact(masked, self._environ, self._request["env_names"])

    def _take_orders(self) -> None:
        self._stop = self._run.read("stop")
        if not self._stop:
            self._share = self._run.share(self._request)

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                if self._launcher and child[0] == self._launcher.pid:
                    self._note_exit(self._launcher, child[1])

    def _note_exit(self, launcher: subprocess.Popen[bytes], status: int) -> None:
        launcher.returncode = os.waitstatus_to_exitcode(status)
