"""A model on loopback that speaks the responses API to the real Codex, and does what a test scripts.

def script(prompt, step):
    return [Shell("echo hi > hello.txt"), Answer("Done")][step]

with ScriptedModel(script) as model:
    ...

`step` counts the shell commands whose results Codex has sent back. A retried request has the same step.
"""

import json
import threading
import uuid
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass(frozen=True)
class Usage:
    input: int = 100
    cached: int = 40
    output: int = 20


@dataclass(frozen=True)
class Shell:
    """Have the agent run a command."""

    command: str
    usage: Usage = field(default_factory=Usage)


@dataclass(frozen=True)
class Answer:
    """End the turn with a message."""

    text: str
    usage: Usage = field(default_factory=Usage)


@dataclass(frozen=True)
class Error:
    """Refuse the request. `Error(429, {"type": "usage_limit_reached"})` is a spent subscription."""

    status: int
    error: dict = field(default_factory=dict)
    headers: dict = field(default_factory=dict)


class Disconnect:
    """Close the stream before the response is complete."""


class ScriptedModel(ThreadingHTTPServer):
    """`requests` lists each (prompt, step). An exception in the script is raised on leaving the block."""

    def __init__(self, script):
        super().__init__(("127.0.0.1", 0), Handler)
        self.script = script
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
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

    def reply_to(self, conversation):
        # Codex puts its own context in earlier user messages.
        asked = [item for item in conversation if item.get("role") == "user"][-1]
        prompt = "".join(part.get("text", "") for part in asked["content"])
        step = sum(item.get("type") == "function_call_output" for item in conversation)
        self.requests.append((prompt, step))
        try:
            return self.script(prompt, step)
        except Exception as failure:
            self.failures.append(failure)
            return Error(400, {"message": f"the script raised {failure!r}"})


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        reply = self.server.reply_to(request["input"])
        if isinstance(reply, Error):
            body = json.dumps({"error": {"message": "scripted error", **reply.error}})
            self.respond(reply.status, {"content-type": "application/json", **reply.headers}, body)
        else:
            body = "".join(
                f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in stream(reply)
            )
            self.respond(200, {"content-type": "text/event-stream"}, body)

    def respond(self, status, headers, body):
        self.send_response(status)
        for name, value in {**headers, "content-length": len(body.encode())}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


def stream(reply):
    unique = uuid.uuid4().hex
    yield {"type": "response.created", "response": {"id": f"resp_{unique}"}}
    match reply:
        case Disconnect():
            return
        case Shell(command):
            item = {"type": "function_call", "call_id": f"call_{unique}", "name": "exec_command"}
            item["arguments"] = json.dumps({"cmd": command, "yield_time_ms": 30_000})
        case Answer(text):
            item = {"type": "message", "role": "assistant", "id": f"msg_{unique}"}
            item["content"] = [{"type": "output_text", "text": text}]
    yield {"type": "response.output_item.done", "item": item}
    usage = {
        "input_tokens": reply.usage.input,
        "input_tokens_details": {"cached_tokens": reply.usage.cached},
        "output_tokens": reply.usage.output,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": reply.usage.input + reply.usage.output,
    }
    yield {"type": "response.completed", "response": {"id": f"resp_{unique}", "usage": usage}}
