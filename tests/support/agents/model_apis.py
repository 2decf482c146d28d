"""The three APIs that the scripted model speaks, one for each agent CLI.

`read` gives a request's latest prompt and its number of tool results. `shell` and `answer` give the
server-sent events of a response.
"""

import json
import uuid


def new_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex}"


def event(kind, **fields):
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"


def parts_of(message):
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def user_messages(conversation):
    return [message for message in conversation if message.get("role") == "user"]


def latest_prompt(conversation):
    """A CLI puts its own context in earlier messages."""
    return "".join(part.get("text", "") for part in parts_of(user_messages(conversation)[-1]))


class Api:
    def asks_for_a_title(self, body):
        return False


class Responses(Api):
    """What Codex speaks."""

    def read(self, body):
        results = sum(item.get("type") == "function_call_output" for item in body["input"])
        return latest_prompt(body["input"]), results

    def shell(self, body, command, usage):
        item = {"type": "function_call", "call_id": new_id("call"), "name": "exec_command"}
        return self.events(item | {"arguments": json.dumps({"cmd": command, "yield_time_ms": 30_000})}, usage)

    def mcp_call(self, body, tool, arguments, usage):
        item = {"type": "function_call", "call_id": new_id("call"), "namespace": "mcp__dwpd", "name": tool}
        return self.events(item | {"arguments": json.dumps(arguments)}, usage)

    def answer(self, body, text, usage):
        item = {"type": "message", "role": "assistant", "id": new_id("msg")}
        return self.events(item | {"content": [{"type": "output_text", "text": text}]}, usage)

    def events(self, item, usage):
        response = {"id": new_id("resp")}
        counts = {
            "input_tokens": usage.input,
            "input_tokens_details": {"cached_tokens": usage.cached},
            "output_tokens": usage.output,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": usage.input + usage.output,
        }
        return [
            event("response.created", response=response),
            event("response.output_item.done", item=item),
            event("response.completed", response=response | {"usage": counts}),
        ]


class Messages(Api):
    """What Claude Code speaks. Its user messages also carry tool results and reminders of its own."""

    def read(self, body):
        parts = [part for message in user_messages(body["messages"]) for part in parts_of(message)]
        texts = [part["text"] for part in parts if part["type"] == "text"]
        prompts = [text for text in texts if not text.startswith("<system-reminder>")]
        return prompts[-1], sum(part["type"] == "tool_result" for part in parts)

    def shell(self, body, command, usage):
        return self.tool_use(body, "Bash", {"command": command}, usage)

    def mcp_call(self, body, tool, arguments, usage):
        return self.tool_use(body, f"mcp__dwpd__{tool}", arguments, usage)

    def tool_use(self, body, name, arguments, usage):
        block = {"type": "tool_use", "id": new_id("toolu"), "name": name, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
        return self.events(body, block, delta, "tool_use", usage)

    def answer(self, body, text, usage):
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": text}
        return self.events(body, block, delta, "end_turn", usage)

    def events(self, body, block, delta, stop_reason, usage):
        counts = {
            "input_tokens": usage.input - usage.cached,
            "cache_read_input_tokens": usage.cached,
            "cache_creation_input_tokens": 0,
            "output_tokens": 1,
        }
        message = {"id": new_id("msg"), "type": "message", "role": "assistant", "model": body["model"]}
        return [
            event("message_start", message=message | {"content": [], "usage": counts}),
            event("content_block_start", index=0, content_block=block),
            event("content_block_delta", index=0, delta=delta),
            event("content_block_stop", index=0),
            event("message_delta", delta={"stop_reason": stop_reason}, usage={"output_tokens": usage.output}),
            event("message_stop"),
        ]


class ChatCompletions(Api):
    """What OpenCode speaks."""

    def asks_for_a_title(self, body):
        return not body.get("tools")

    def read(self, body):
        return latest_prompt(body["messages"]), sum(each["role"] == "tool" for each in body["messages"])

    def shell(self, body, command, usage):
        function = {"name": "bash", "arguments": json.dumps({"command": command, "description": "A step"})}
        call = {"index": 0, "id": new_id("call"), "type": "function", "function": function}
        return self.events({"tool_calls": [call]}, "tool_calls", usage)

    def answer(self, body, text, usage):
        return self.events({"content": text}, "stop", usage)

    def events(self, delta, finish_reason, usage):
        counts = {
            "prompt_tokens": usage.input,
            "prompt_tokens_details": {"cached_tokens": usage.cached},
            "completion_tokens": usage.output,
            "total_tokens": usage.input + usage.output,
        }
        chunk = {"id": new_id("chat")}
        first = chunk | {"choices": [{"index": 0, "delta": {"role": "assistant", **delta}}]}
        last = chunk | {
            "choices": [{"index": 0, "delta": {}, "finish_reason": finish_reason}],
            "usage": counts,
        }
        return [f"data: {data}\n\n" for data in (json.dumps(first), json.dumps(last), "[DONE]")]


APIS = {"/v1/responses": Responses(), "/v1/messages": Messages(), "/v1/chat/completions": ChatCompletions()}
