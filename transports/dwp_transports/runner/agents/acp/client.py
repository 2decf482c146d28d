"""One turn with an agent that speaks the Agent Client Protocol, version 1, on its standard streams.

    acp TURN AGENT...      TURN is JSON with ask, model, effort and resume. The prompt is on stdin.

The agent sends messages in pieces and tool calls as changes. This program prints each as one whole event.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from ...util.json_lines import Json, dig, nests_within, text_of
from ..adapter import Turn
from ..steps import items_of

PROTOCOL = 1
_NO_SUCH_METHOD = -32601
_MAX_LINE_BYTES = 64 << 20
_MAX_DEPTH = 128
_EXIT_GRACE_S = 3
_WORDS = {"agent_message_chunk": "acp.message", "agent_thought_chunk": "acp.thought"}


class Failure(Exception):
    def __init__(self, message: str, code: object = None) -> None:
        super().__init__(message)
        self.code = code


def emit(kind: str, **fields: object) -> None:
    print(json.dumps({"type": kind, **fields}), flush=True)


class Transcript:
    """Turns the updates of a turn into events."""

    def __init__(self) -> None:
        self.cost: object = None
        self._kind = ""
        self._words: list[str] = []
        self._calls: dict[str, Json] = {}
        self._shown: set[str] = set()

    def add(self, update: Json) -> None:
        name = text_of(update.get("sessionUpdate"))
        if name in _WORDS:
            if _WORDS[name] != self._kind:
                self.flush()
            self._kind = _WORDS[name]
            self._words.append(text_of(dig(update, "content", "text")))
        elif name in ("tool_call", "tool_call_update"):
            self.flush()
            self._add_to_call(update)
        elif name == "usage_update" and dig(update, "cost", "currency") == "USD":
            self.cost = dig(update, "cost", "amount")

    def flush(self) -> None:
        if self._words:
            emit(self._kind, text="".join(self._words))
            self._words = []

    def _add_to_call(self, update: Json) -> None:
        name = text_of(update.get("toolCallId"))
        call = self._calls.setdefault(name, {})
        call.update({key: value for key, value in update.items() if value is not None})
        is_over = call.get("status") in ("completed", "failed")
        # A pending call may not have its arguments yet.
        if name not in self._shown and (is_over or call.get("status") == "in_progress"):
            self._shown.add(name)
            emit("acp.call", call=call)
        if is_over:
            emit("acp.called", call=self._calls.pop(name))


class Client:
    def __init__(self, agent: subprocess.Popen[bytes], turn: Turn) -> None:
        assert agent.stdin and agent.stdout
        self._to_agent, self._from_agent = agent.stdin, agent.stdout
        self._turn = turn
        self._requests = 0
        self.transcript: Transcript | None = None
        """None until the prompt is sent, since loading a session replays all of its past."""

    def take_turn(self) -> Json:
        session, options = self._open_session()
        for category, value in ("model", self._turn.model), ("thought_level", self._turn.effort):
            if value:
                options = self._choose(session, options, category, value)
        emit("acp.session", session=session)
        self.transcript = Transcript()
        prompt = [{"type": "text", "text": self._turn.prompt}]
        return self._call("session/prompt", sessionId=session, prompt=prompt)

    def _open_session(self) -> tuple[str, Json]:
        # With no abilities on offer, the agent uses its own tools for files and commands.
        hello = self._call("initialize", protocolVersion=PROTOCOL, clientCapabilities={})
        if hello.get("protocolVersion") != PROTOCOL:
            raise Failure(f"the agent does not speak version {PROTOCOL} of the Agent Client Protocol")
        place = {"cwd": str(Path.cwd()), "mcpServers": []}
        if not self._turn.resume:
            opened = self._call("session/new", **place)
            return text_of(opened.get("sessionId")), opened
        if not dig(hello, "agentCapabilities", "loadSession"):
            raise Failure("the agent cannot continue a conversation")
        # OpenCode goes on in the folder where a session began, which may be another run's by now.
        if text_of(dig(hello, "agentInfo", "name")).lower() == "opencode":
            listed = items_of(self._call("session/list", cwd=place["cwd"]).get("sessions"))
            wanted = self._turn.resume, place["cwd"]
            if not any((dig(each, "sessionId"), dig(each, "cwd")) == wanted for each in listed):
                raise Failure("OpenCode cannot continue a conversation in another worktree")
        return self._turn.resume, self._call("session/load", sessionId=self._turn.resume, **place)

    def _choose(self, session: str, offered: Json, category: str, value: str) -> Json:
        """Returns what is on offer afterwards, since the efforts depend on the model."""
        wish = f"{'model' if category == 'model' else 'effort'} {value}"
        options = (
            each for each in items_of(offered.get("configOptions")) if dig(each, "category") == category
        )
        try:
            if option := next(options, None):
                name = dig(option, "id")
                return self._call("session/set_config_option", sessionId=session, configId=name, value=value)
            if category == "model" and offered.get("models"):  # The protocol's earlier way.
                self._call("session/set_model", sessionId=session, modelId=value)
                return offered
        except Failure as failure:
            raise Failure(f"the agent refused the {wish}: {failure}", failure.code) from failure
        raise Failure(f"the agent offers no way to choose the {wish}")

    def _call(self, method: str, **params: object) -> Json:
        """Send a request, and serve the agent until it has answered."""
        self._requests += 1
        self._send(id=self._requests, method=method, params=params)
        while line := self._from_agent.readline(_MAX_LINE_BYTES):
            message = _message_in(line)
            if "method" in message:
                self._serve(message)
            elif message.get("id") == self._requests:
                if error := message.get("error"):
                    data = dig(error, "data")
                    said = dig(error, "message"), dig(data, "message") or dig(data, "details") or data
                    raise Failure(": ".join(filter(None, map(text_of, said))), dig(error, "code"))
                return result if isinstance(result := message.get("result"), dict) else {}
        raise Failure(f"the agent ended before it answered {method}")

    def _serve(self, message: Json) -> None:
        if "id" not in message:
            if self.transcript and isinstance(update := dig(message, "params", "update"), dict):
                self.transcript.add(update)
        elif message["method"] == "session/request_permission":
            self._send(id=message["id"], result={"outcome": self._decide(dig(message, "params", "options"))})
        else:
            self._send(id=message["id"], error={"code": _NO_SUCH_METHOD, "message": "Method not found"})

    def _decide(self, options: object) -> Json:
        """Nobody is there to ask. An answer "always" is avoided, as the agent may store it."""
        for wanted in ("reject_once",) if self._turn.ask else ("allow_once", "allow_always"):
            for option in items_of(options):
                if dig(option, "kind") == wanted:
                    return {"outcome": "selected", "optionId": dig(option, "optionId")}
        return {"outcome": "cancelled"}

    def _send(self, **message: object) -> None:
        with suppress(BrokenPipeError):  # Reading tells of the agent's end.
            self._to_agent.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
            self._to_agent.flush()


def _message_in(line: bytes) -> Json:
    with suppress(ValueError, RecursionError):
        if isinstance(message := json.loads(line), dict) and nests_within(message, _MAX_DEPTH):
            return message
    sys.stderr.buffer.write(line)  # It belongs in the log.
    sys.stderr.buffer.flush()
    return {}


def main(settings: str, *argv: str) -> NoReturn:
    turn = Turn(sys.stdin.buffer.read().decode(errors="replace"), **json.loads(settings))
    try:
        agent = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    except OSError as error:
        emit("acp.result", error=f"{argv[0]} failed to start: {error.strerror}")
        sys.exit(1)
    client = Client(agent, turn)
    try:
        result = client.take_turn()
        ending = {"stop": result.get("stopReason"), "usage": result.get("usage")}
    except Failure as failure:
        ending = {"error": str(failure), "code": failure.code}
    if client.transcript:
        client.transcript.flush()
        # The cost is the whole session's, so it is this turn's only if the session is new.
        ending["cost"] = None if turn.resume else client.transcript.cost
    emit("acp.result", **ending)
    with suppress(subprocess.TimeoutExpired):
        agent.communicate(timeout=_EXIT_GRACE_S)  # It may have a session to save. The launcher ends the rest.
    os._exit(int("error" in ending))
