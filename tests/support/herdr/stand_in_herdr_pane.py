"""A pane of the stand-in Herdr: a program on a real PTY. Its screen knows only lines and clearing."""

import codecs
import fcntl
import os
import re
import signal
import struct
import subprocess
import termios
import threading
import time
from contextlib import suppress
from pathlib import Path

ROWS, COLUMNS = 40, 120
KINDS = {"pi", "claude", "codex", "gemini", "cursor", "opencode", "copilot", "grok", "amp", "droid"}
KINDS_WITH_DIALOGS = {"claude", "codex"}
ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\)|.)|\r")
UNKNOWN_AT_FIRST_S = 0.1  # The real one takes about three seconds.


def processes():
    """The pid, group and session of each live process."""
    for name in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
        with suppress(OSError):
            state, _, group, session, *_ = Path(f"/proc/{name}/stat").read_bytes().rpartition(b")")[2].split()
            if state != b"Z":
                yield int(name), int(group), int(session)


def words_of(pid, file):
    with suppress(OSError):
        return os.fsdecode(Path(f"/proc/{pid}/{file}").read_bytes()).removesuffix("\0").split("\0")
    return [""]


class Pane:
    def __init__(self, ids, argv, cwd, env, label, on_exit):
        self.ids, self.label, self.terminal_id = ids, label, f"term_{os.urandom(7).hex()}"
        self.cwd = cwd if cwd and Path(cwd).is_dir() else str(Path.home())
        self.output, self.bracketed, self.agent_since = "", False, None
        self.master, slave = os.openpty()
        try:
            fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", ROWS, COLUMNS, 0, 0))
            self.process = subprocess.Popen(
                argv or [os.environ.get("SHELL", "sh")],
                cwd=self.cwd,
                env={**os.environ, "TERM": "xterm-256color", **env},
                stdin=slave,
                stdout=slave,
                stderr=slave,
                start_new_session=True,
                preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
            )
        finally:
            os.close(slave)
        threading.Thread(target=self._read, daemon=True).start()
        threading.Thread(target=lambda: (self.process.wait(), on_exit(self)), daemon=True).start()

    def _read(self):
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        with suppress(OSError):
            while chunk := os.read(self.master, 65536):
                output = self.output + decoder.decode(chunk)
                for switch in re.findall(r"\x1b\[\?2004([hl])", output):
                    self.bracketed = switch == "h"
                self.output = output.rpartition("\x1b[2J")[2][-200_000:]

    def screen(self, rows=ROWS):
        lines = ESCAPES.sub("", self.output).rstrip().splitlines()
        return "".join(line.rstrip() + "\n" for line in lines[-rows:])

    def foreground(self):
        with suppress(OSError):
            job = os.tcgetpgrp(self.master)
            return sorted(pid for pid, group, _ in processes() if group == job and job)
        return []

    def agent(self):
        for pid in self.foreground():
            hints = [word[12:] for word in words_of(pid, "environ") if word.startswith("HERDR_AGENT=")]
            for name in [*hints, Path(words_of(pid, "cmdline")[0]).name]:
                if name in KINDS:
                    self.agent_since = self.agent_since or time.monotonic()
                    return name
        return None

    def status(self, agent):
        if not agent or time.monotonic() - self.agent_since < UNKNOWN_AT_FIRST_S:
            return "unknown"
        screen = self.screen().lower()
        if agent in KINDS_WITH_DIALOGS and "do you want to" in screen and "yes" in screen:
            return "blocked"
        return "working" if ("working..." if agent == "pi" else "esc to interrupt") in screen else "idle"

    def type(self, text):
        data = text.encode()
        with suppress(OSError):
            while data:
                data = data[os.write(self.master, data) :]

    def paste(self, text):
        self.type(f"\x1b[200~{text}\x1b[201~" if self.bracketed else text)

    def close(self):
        """End the pane's POSIX session, and nothing that left it."""

        def members():
            return [pid for pid, _, session in processes() if session == self.process.pid]

        for number in (signal.SIGHUP, signal.SIGTERM, signal.SIGKILL):
            for pid in members():
                with suppress(ProcessLookupError):
                    os.kill(pid, number)
            deadline = time.monotonic() + 0.25
            while members() and time.monotonic() < deadline:
                time.sleep(0.01)
        master, self.master = self.master, -1
        os.close(master)
