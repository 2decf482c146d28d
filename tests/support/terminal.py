"""A command at a terminal of 80 by 24."""

import os
import pty
import re
import select
import subprocess
import termios
from contextlib import suppress

from tests.support.tools import until

_QUESTION = re.compile(r"(\[y/N\]|\[Y/n\]|\[[\w/]+\]|What should change|\(or none\)): $")


class Terminal:
    def __init__(self, *argv, cwd, env=None):
        self._master, slave = pty.openpty()
        termios.tcsetwinsize(slave, (24, 80))
        env = os.environ | {"TERM": "xterm-256color", **(env or {})}
        self.process = subprocess.Popen(argv, cwd=cwd, env=env, stdin=slave, stdout=slave, stderr=slave)
        os.close(slave)
        self._shown = b""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._master)

    @property
    def shown(self):
        with suppress(OSError):  # Linux reports a terminal's end as an error.
            while select.select([self._master], [], [], 0)[0] and (data := os.read(self._master, 65536)):
                self._shown += data
        return self._shown.decode(errors="replace")

    def type(self, line):
        os.write(self._master, f"{line}\n".encode())

    def converse(self, answer):
        """Type `answer(question)` at each question, and return the exit status."""
        answered = 0

        def has_ended():
            nonlocal answered
            if len(shown := self.shown) > answered and _QUESTION.search(shown):
                answered = len(shown)
                self.type(answer(shown.splitlines()[-1]))
            return self.process.poll() is not None

        until(has_ended, timeout=150)
        return self.process.returncode
