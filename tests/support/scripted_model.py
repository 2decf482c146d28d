"""A model on loopback that does what a test scripts, for the real Codex, Claude Code and OpenCode.

def script(prompt, step):
    return [Shell("echo hi > hello.txt"), Answer("Done")][step]

with ScriptedModel(script) as model:
    ...

`step` counts the shell commands whose results the CLI has sent back. A retried request has the same step.
"""

import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from tests.support.agents.model_apis import APIS

# A command that a stop ends first is reported to the model by its CLI, which uses up a scripted reply.
WAIT_PAST_A_STOP = "trap '' TERM; sleep 1000"


@dataclass(frozen=True)
class Usage:
    """`input` includes `cached`."""

    input: int = 100
    cached: int = 40
    output: int = 20


@dataclass(frozen=True)
class Shell:
    """Have the agent run a command."""

    command: str
    usage: Usage = field(default_factory=Usage)


@dataclass(frozen=True)
class McpCall:
    """Have Codex or Claude Code call a tool of the MCP server `dwpd`."""

    tool: str
    arguments: dict = field(default_factory=dict)
    usage: Usage = field(default_factory=Usage)


@dataclass(frozen=True)
class Answer:
    """End the turn with a message."""

    text: str
    usage: Usage = field(default_factory=Usage)


@dataclass(frozen=True)
class Error:
    """Refuse the request. To Codex, `Error(429, {"type": "usage_limit_reached"})` is a spent subscription."""

    status: int
    error: dict = field(default_factory=dict)
    headers: dict = field(default_factory=dict)


class Disconnect:
    """Close the stream before the response is complete."""


@dataclass(frozen=True)
class Request:
    """`body` is all that the CLI sent, such as the model's name and the conversation so far."""

    prompt: str
    step: int
    body: dict = field(repr=False)
    headers: dict = field(repr=False)
    reply: Shell | McpCall | Answer | Error | Disconnect


class ScriptedModel(ThreadingHTTPServer):
    """`requests` lists each `Request`. An exception in the script is raised on leaving the block."""

    def __init__(self, script, address="127.0.0.1"):
        super().__init__((address, 0), Handler)
        self.script = script
        self.url = f"http://{address}:{self.server_port}"
        self.requests = []
        self.failures = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
        if self.failures:
            raise self.failures[0]

    def tokens_served(self):
        served = [
            each.reply.usage for each in self.requests if isinstance(each.reply, Shell | McpCall | Answer)
        ]
        return sum(usage.input + usage.output for usage in served)

    def reply_to(self, api, body, headers):
        if api.asks_for_a_title(body):
            return Answer("A title")
        prompt, step = api.read(body)
        try:
            reply = self.script(prompt, step)
        except Exception as failure:
            self.failures.append(failure)
            reply = Error(400, {"message": f"the script raised {failure!r}"})
        self.requests.append(Request(prompt, step, body, headers, reply))
        return reply


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if not (api := APIS.get(urlsplit(self.path).path)):
            self.send_error(404)
            return
        match self.server.reply_to(api, body, {name.lower(): value for name, value in self.headers.items()}):
            case Error(status, error, headers):
                refusal = {"type": "error", "error": {"message": "scripted error", **error}}
                self.respond(status, {"content-type": "application/json", **headers}, json.dumps(refusal))
            case Shell(command, usage):
                self.stream(api.shell(body, command, usage))
            case McpCall(tool, arguments, usage):
                self.stream(api.mcp_call(body, tool, arguments, usage))
            case Answer(text, usage):
                self.stream(api.answer(body, text, usage))
            case Disconnect():
                self.stream(api.answer(body, "", Usage())[:1])

    def stream(self, events):
        self.respond(200, {"content-type": "text/event-stream"}, "".join(events))

    def respond(self, status, headers, body):
        self.send_response(status)
        for name, value in {**headers, "content-length": len(body.encode())}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass
