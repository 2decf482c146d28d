"""Watching over an agent in a pane: ask it once, and wait for its one reply. No key is ever sent."""

from __future__ import annotations

import os
import re
import shlex
import signal
import subprocess
import termios
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..run.command_line import agent_env, launcher_argv, pane_arguments
from ..run.directory import RunDir
from ..run.launcher_process import LauncherMonitor
from ..run.meter import Meter
from ..sandbox import commands as sandbox
from ..util.json_lines import Json
from ..util.processes import leave_session
from . import messages, sandboxed_peers
from .client import Herdr, HerdrError
from .inbox import Pastes
from .replies import Replies
from .workspace import Workspace, address, find, prompt, screen_of

_LOOK_EVERY_S = 0.25
_STILL_S = 1.0
_STILL_IN_LINE_MODE_S = 10.0
_RESTLESS_S = 15.0
_UNKNOWN_S = 6.0  # Herdr reads no screen in an agent's first 3 s. 0.9 may never say more.
_LAST_OUTPUT_S = 0.5
_MAX_QUESTION = 2000
_PATIENCE_S = 30.0
_HERDR_KINDS = re.compile(
    "pi|claude|codex|gemini|cursor|devin|antigravity|cline|opencode|copilot|kimi|kiro|droid|amp|grok|qwen"
)
_PLAIN_KIND = "codex"  # Its rules take any [y/n] question for a dialog.
# Herdr calls a dialog that it does not know idle, and the Enter that ends the ask would answer it.
_DIALOG = re.compile(
    r"^\W*[>\u203a\u276f\u25cf]\s*1\.\s|\b(press )?enter (to )?(continue|confirm)"
    r"|\[y/n\]|do you (want to|trust)",
    re.IGNORECASE | re.MULTILINE,
)
_HOW_TO_REPLY = """\
You are in the Herdr pane {pane}. Nobody reads your screen: only your one reply ends this task, and your \
processes are stopped when it arrives. So finish the work first, and reply even if you failed.
1. Give this whole message, unchanged, on standard input to: {command} check --pane {pane}
2. Do the work.
3. Give a short answer on standard input to: {command} reply {asker} {id} - --pane {pane}"""


class Terminal(NamedTuple):
    env: dict[str, str]
    """What Herdr tells a process about its pane."""
    hangup: int
    """A pipe that ends when the pane does."""


class PaneMonitor(LauncherMonitor):
    def __init__(self, run: RunDir, request: Json, meter: Meter, *, terminal: Terminal) -> None:
        super().__init__(run, request, meter)
        self._workspace = Workspace(run)
        self._record = self._workspace.record()
        self._herdr = Herdr(self._record["socket"])
        self._hangup = terminal.hangup
        self._readers[terminal.hangup] = lambda _: None
        known = _HERDR_KINDS.fullmatch(request["kind"].partition("-")[0])
        self._env = {
            "HERDR_AGENT": known[0] if known else _PLAIN_KIND,
            **agent_env(request, os.environ),
            **terminal.env,
            "HERDR_PEERS_SCOPE": f"local:{self._record['peer']['workspace_id']}",
        }
        self._peers_path: str = self._record["path"]
        self._lent: list[Path] = []
        if sandbox.is_on(request):
            self._reply_without_herdr()
        self._replies = Replies(run, self._log, self._env)
        self._asked = False
        self._blocked: str | None = None
        self._screen = ""
        self._reads_lines = True
        self._looked_at = 0.0
        self._began_at = self._changed_at = self._busy_at = time.monotonic()

    def _reply_without_herdr(self) -> None:
        folder, pastes = self._run.path / "peers", Pastes()

        def take(chunk: bytes) -> None:
            for message in pastes.add(chunk):
                self._workspace.spool.put(message.decode(errors="replace"))

        self._readers[sandboxed_peers.install(folder)] = take
        self._peers_path = str(folder)
        self._env["PATH"] = os.pathsep.join([self._peers_path, *os.get_exec_path(self._env)])
        self._lent = [folder, self._brief_file()]

    def _brief_file(self) -> Path:
        file = self._run.path / "brief.md"
        if not file.exists():
            os.link(self._run.prompt, file)
        return file

    def _spawn(self) -> subprocess.Popen[bytes]:
        try:
            argv = [*launcher_argv(self._request["launcher"]), *pane_arguments(self._request)]
            return subprocess.Popen(
                sandbox.wrap(self._request, argv, self._env, is_agent=True, also_read=self._lent),
                cwd=self._request["worktree"],
                env=self._env,
                stderr=1,
                preexec_fn=_take_the_foreground,
                close_fds=False,  # As for a headless agent.
            )
        finally:
            leave_session()

    def _look(self) -> tuple[Json | None, float]:
        self._replies.collect()
        if self._replies.answer is not None:
            return {"ending": "replied"}, 0
        if self._hangup not in self._readers:
            return self._pane_gone(), 0
        if time.monotonic() >= self._looked_at + _LOOK_EVERY_S:
            self._looked_at = time.monotonic()
            with suppress(HerdrError):  # No answer is not an end: the terminal says when that comes.
                panes = self._herdr.call("pane.list")["panes"]
                pane = find(panes, self._record["peer"])
                if pane and not find(panes, self._record["inbox"]):
                    return {**self._pane_gone(), "detail": "its inbox has ended, so no reply could arrive"}, 0
                if pane:
                    self._observe(pane)
        return None, _LOOK_EVERY_S

    def _await_ending(self, launcher: subprocess.Popen[bytes]) -> Json:
        ending = super()._await_ending(launcher)
        if ending["ending"] == "exited":
            # A reply may be on its way still, and an agent can die of a closing pane before we hear of that.
            self._pump_for(_LAST_OUTPUT_S)
            ending = {"ending": "unanswered"} if self._hangup in self._readers else self._pane_gone()
        self._replies.collect()
        self._replies.closed = True
        if self._replies.answer is not None:
            ending = {"ending": "replied"}
            with suppress(OSError):
                self._run.write("ending", self._report(ending, launcher))
            self._pump_for(_LAST_OUTPUT_S)  # herdr-peers keeps its own record only after it has delivered.
        with suppress(HerdrError):
            if pane := find(self._herdr.call("pane.list")["panes"], self._record["peer"]):
                self._screen = screen_of(self._herdr, pane["pane_id"]) or self._screen
        self._replies.note("the pane last showed", self._screen)
        return ending

    def _report(self, ending: Json, launcher: subprocess.Popen[bytes]) -> Json:
        self._replies.collect()
        return {**super()._report(ending, launcher), **(self._replies.ending() or {})}

    def _pane_gone(self) -> Json:
        with suppress(HerdrError):
            self._herdr.call("pane.list")
            if self._herdr.instance() == self._record["instance"]:
                return {"ending": "pane_closed"}
        return {"ending": "herdr_stopped"}

    def _observe(self, pane: Json) -> None:
        screen, status, now = screen_of(self._herdr, pane["pane_id"]), pane["agent_status"], time.monotonic()
        waits = status == "blocked" or (not self._asked and _DIALOG.search(screen))
        blocked = (_question_in(screen) or "(the pane shows nothing)") if waits else self._why_stuck(status)
        with suppress(OSError):
            if blocked != self._blocked:
                self._run.write("pane", {"blocked": blocked})
                if blocked and not self._blocked:
                    self._replies.note("the agent waits for a person", blocked)
            if screen != self._screen:
                self._run.note_activity()
        reads_lines = _reads_lines()
        if reads_lines != self._reads_lines:  # An agent that has only just left line mode takes no paste yet.
            self._changed_at = self._busy_at = now
        if screen != self._screen or waits:
            self._changed_at = now
        if waits or not screen or not pane.get("agent"):
            self._busy_at = now
        self._screen, self._blocked, self._reads_lines = screen, blocked, reads_lines
        is_free = status in ("idle", "done") or (status == "unknown" and now - self._busy_at >= _UNKNOWN_S)
        if not self._asked and not waits and is_free and self._is_ready(now):
            self._ask(pane["pane_id"])

    def _why_stuck(self, status: str) -> str | None:
        """What a person should know of an agent that shows no dialog, and is not getting on either."""
        if not self._asked and time.monotonic() - self._began_at >= _PATIENCE_S:
            return "(it has not been ready to take its brief)"
        if self._asked and status != "working" and time.monotonic() - self._changed_at >= _PATIENCE_S:
            return f"(it is idle, and has not replied) {_question_in(self._screen)[-300:]}"
        return None

    def _is_ready(self, now: float) -> bool:
        """Herdr also calls idle an agent that is still starting, and would lose what is typed."""
        if self._reads_lines:
            return now - self._changed_at >= _STILL_IN_LINE_MODE_S
        return now - self._changed_at >= _STILL_S or now - self._busy_at >= _RESTLESS_S

    def _ask(self, pane_id: str) -> None:
        text = self._compose()
        try:
            if not prompt(self._herdr, pane_id, text):
                return
            self._replies.note(f"sent the ask {self._replies.ask_id}")
        except HerdrError as error:
            self._replies.note(
                f"the ask {self._replies.ask_id} may not have arrived, and is not sent again: {error}"
            )
        self._asked = True

    def _compose(self) -> str:
        asker = address(self._record["inbox"])
        # Agents run commands in a login shell, which may set PATH anew.
        command = f'PATH={shlex.quote(self._peers_path)}:"$PATH" herdr-peers'
        how = _HOW_TO_REPLY.format(
            command=command, pane=self._record["peer"]["pane_id"], asker=asker, id=self._replies.ask_id
        )
        brief = self._run.prompt.read_bytes().decode().rstrip("\n")
        # An agent takes a line that begins with / or ! for a command, so the brief never comes first.
        file = self._brief_file()
        inline, by_file = (
            messages.ask(f"A task from dwpd.\n\n{task}\n\n{how}", asker=asker, id=self._replies.ask_id)
            for task in (brief, f"Read your brief, whole, in this file:\n{file}")
        )
        return by_file if messages.refusal(inline, self._env) else inline


def _question_in(screen: str) -> str:
    return "\n".join(line.rstrip() for line in screen.splitlines() if line.strip())[-_MAX_QUESTION:]


def _reads_lines() -> bool:
    """Whether the pane's terminal is in line mode, as it is until an agent has started."""
    with suppress(termios.error):
        return bool(termios.tcgetattr(0)[3] & termios.ICANON)
    return True


def _take_the_foreground() -> None:
    """With a group of its own, the agent alone gets the terminal's signals, and Herdr sees it alone."""
    os.setpgid(0, 0)
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)
    with suppress(OSError):  # The pane has just been closed, which the keeper will report.
        os.tcsetpgrp(0, os.getpid())
    signal.signal(signal.SIGTTOU, signal.SIG_DFL)
