"""Which of an inbox's messages is the one reply. It is all on disk, so a keeper's death loses nothing."""

from __future__ import annotations

import json
from collections.abc import Mapping

from ..agents.launcher import INTERFACE, OK
from ..run.directory import RunDir
from ..run.log import Log
from ..util.json_lines import Json
from . import messages
from .workspace import Workspace, address

_UNFIT_TO_LOG = (2, 3)  # The rules for control characters, and for a secret.


class Replies:
    def __init__(self, run: RunDir, log: Log, environ: Mapping[str, str]) -> None:
        self._run = run
        self._log = log
        self._environ = environ
        self._workspace = Workspace(run)
        self._peer = address(self._workspace.record()["peer"])
        run.write("ask", {"id": messages.new_id()}, replace=False)
        self.ask_id: str = (run.read("ask") or {})["id"]
        self.answer: str | None = (run.read("reply") or {}).get("body")
        self.closed = False

    def collect(self) -> None:
        for text in self._workspace.spool.take():
            message = messages.classify(text, self._environ)
            if message.rule != messages.REPLY_RULE:
                fault = f"not a reply ({message.reason})"
            elif message.reply_to != self.ask_id:
                fault = "a reply to another ask"
            elif message.sender != self._peer:
                fault = "a reply from another sender"
            elif self.answer is not None:
                fault = "a second reply"
            elif self.closed:
                fault = "a late reply"
            else:
                self._run.write("reply", {"body": message.body})
                self.answer = message.body
                self.note("the reply", message.body)
                continue
            self.note(f"ignored {fault}", "" if message.rule in _UNFIT_TO_LOG else text)

    def ending(self) -> Json | None:
        """How the run ends, once there is a reply."""
        if self.answer is None:
            return None
        request = self._run.request()
        envelope = {
            "interface": INTERFACE,
            "transport": "interactive",
            "kind": request["kind"],
            "profile": request["profile"],
            "cwd": request["worktree"],
            "exit": OK,
            "reply_to": self.ask_id,
            "from": self._peer,
            "result_text": self.answer,
        }
        return {"ending": "replied", "envelope": json.dumps(envelope) + "\n"}

    def note(self, event: str, quoted: str = "") -> None:
        lines = [f"dwpd: {event}", *(f"  | {line}" for line in quoted.splitlines()), ""]
        self._log.add("\n".join(lines).encode(errors="replace"))
