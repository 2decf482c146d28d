"""Good input for each parser, from which the bad is made."""

import json
from pathlib import Path

from dwp.record import notes
from dwp.record.format.contract import parse_contract
from dwp.record.format.generations import GENERATIONS
from dwp_transports.runner.herdr import messages
from dwp_transports.runner.util import frames
from tests.support.events import HASH, PAYLOADS, event
from tests.support.ledgers import NAME, draft


def _lines(*documents):
    return "\n".join(map(json.dumps, documents)).encode()


_LIMITS = [
    {
        "type": "result",
        "is_error": True,
        "api_error_status": 429,
        "result": "resets Jan 20, 1pm (Asia/Tokyo)",
    },
    {
        "type": "error",
        "error": {
            "data": {"statusCode": 429, "responseHeaders": {"Retry-After": "Fri, 15 Jan 2027 09:00:00 +0000"}}
        },
    },
    {
        "type": "acp.result",
        "error": "usage limit, resets 1pm",
        "code": 1,
        "usage": {"inputTokens": 2},
        "cost": 1,
    },
]
_CALL = {
    "toolCallId": "c",
    "status": "completed",
    "content": [{"type": "diff", "path": "a", "oldText": "x", "newText": "y"}, {"content": {"text": "z"}}],
}
_UPDATES = [
    {"sessionUpdate": "agent_message_chunk", "content": {"text": "words"}},
    {"sessionUpdate": "usage_update", "cost": {"currency": "USD", "amount": 1}},
    {"sessionUpdate": "tool_call", **_CALL},
]
AGENTS = [
    *(file.read_bytes() for file in sorted(Path(__file__).parents[1].glob("fixtures/agents/*/*.stdout"))),
    _lines(*_LIMITS, {"type": "acp.call", "call": _CALL}, {"type": "acp.called", "call": _CALL}),
    _lines(
        {"jsonrpc": "2.0", "id": 1, "result": {"protocolVersion": 1}},
        {"id": 2, "result": {"sessionId": "s", "configOptions": [{"category": "model", "id": "m"}]}},
        {"id": 3, "result": {}},
        *({"method": "session/update", "params": {"update": update}} for update in _UPDATES),
        {
            "id": 9,
            "method": "session/request_permission",
            "params": {"options": [{"kind": "allow_once", "optionId": "y"}]},
        },
        {"id": 4, "error": {"message": "no", "code": 1, "data": {"details": "why"}}},
    ),
]

THREAD, SUB_THREAD = (f"0199a213-81c0-7800-8aa1-bbab2a035a5{digit}" for digit in "01")
_TOKENS = {"input_tokens": 20, "output_tokens": 10}
_NOTED = {"cwd": "/w", "timestamp": "2027-01-01T00:00:00.000Z"}
_WRITE = {"type": "tool_use", "id": "t", "name": "Write", "input": {"file_path": "a", "content": "b"}}
_RESULT = {"type": "tool_result", "tool_use_id": "t", "content": [{"text": "done"}]}
_RECORD = {"thread_id": THREAD, "response_id": "r", "usage": _TOKENS, "thread_token_usage": _TOKENS}
_SPAWN = {"subagent": {"thread_spawn": {"parent_thread_id": THREAD}}}
SESSIONS = [
    _lines(
        {"type": "assistant", "message": {"id": "m", "usage": _TOKENS, "content": [_WRITE]}, **_NOTED},
        {"type": "user", "message": {"content": [_RESULT]}, **_NOTED},
        {"type": "attachment", "attachment": {"type": "budget_usd", "used": 0.5}, **_NOTED},
        {"type": "cost-state", "sessionId": "s", "totalCostUSD": 1, "modelUsage": {"m": {"inputTokens": 2}}},
    ),
    _lines(
        {"type": "session_meta", "payload": {"cwd": "/w", "source": _SPAWN}},
        {"type": "token_usage_record", "payload": _RECORD},
        {"type": "event_msg", "payload": {"type": "token_count", "info": {"total_token_usage": _TOKENS}}},
    ),
]

_USAGE = {"tokens": 30, "cost_usd": 0.5}
_PULSE = {
    "last_activity": 1.5,
    "usage": _USAGE,
    "action": {"kind": "edit", "text": "a"},
    "refused_hosts": ["a:1"],
}
_OUTCOME = {
    "ending": "exited",
    "detail": "why",
    "exit_code": 1,
    "envelope": json.dumps(
        {"interface": 1, "cli_exit": 1, "duration_s": 2, "result_text": "a", "error": "b"}
    ),
    "usage": _USAGE,
    "conversation": "c",
    "ended_at": 1.8e9,
    "utc_offset_s": 0,
}
FRAMES = [
    frames.encode(frames.Frame({"id": 1}, b"payload")) * 2,
    _lines({"id": 1, **_PULSE, "pulses": {"run": _PULSE}}),
    _lines({"id": 1, "argv": ["a"], "files": [["a", 1, True]], "lent": {"a": "b"}}),
    *(_lines({"id": 1, **_OUTCOME, "final_events": last}) for last in [[], *([each] for each in _LIMITS)]),
]

_SPEND = {"id": "spend_usd", "limit": 9.5, "unit": "USD", "enforcement": "advisory"}
CONTRACT = parse_contract(
    draft(schema=GENERATIONS[8].contract_url, resource_envelope={"limits": [_SPEND]}), source="seed"
)
_STATEMENTS = [
    (f"DELEGATION: d-1: used: {notes.figures(_USAGE)}", notes.base(HASH)),
    ("DELEGATION: d-1: held: why", str(notes.Held("abc", 1, 1.5, "make"))),
    ("DELEGATION: d-1: rejected: why", notes.conflict(["a", "b"])),
    ("TASK: T-a: said: words", notes.request("key")),
    ("TASK: T-a: pull: open url", notes.Pull("branch", 1, head="abc").note),
    ('PARENT: p-1: launched: {"task":"T-a","target":"local","draft":true}', notes.amendment(2, HASH)),
    ("PARENT: p-1: cancelled: by an operator", notes.gate_of_landed("abc", "abc", "d-1")),
    ("INV-clean: fail: why", str(notes.Stamp.of("abc", "true"))),
    ("LEAD: epoch 1: dwpd:abc on machine", notes.signoff(HASH)),
    ("REVIEW: critical: why", "on branch main"),
    ("LIMIT: exhausted spend_usd: why", "kind: check"),
    ("RESERVATION: seq-1: committed: 1.5 USD", "read-only tree abc"),
]


def _journal(*events):
    common = {"plan": NAME, "contract_id": CONTRACT.id, "actor": {"kind": "helper", "identity": "dwpd:abc"}}
    return _lines(*(each | common | {"seq": seq} for seq, each in enumerate(events, 1)))


JOURNALS = [
    _journal(*map(event, PAYLOADS), event("adaptation", resource_impact={"declared": 1.5, "unit": "USD"})),
    *(
        _journal(event("delegation"), event("observation", statement=text, note=note, evidence_path="file"))
        for text, note in _STATEMENTS
    ),
]

_KIND = "PRIVATE KEY"  # Apart, so that no scanner takes this file for a leak.
_ID = "01ARZ3NDEKTSV4RRFFQ69G5FAV"
PEERS = [
    messages.ask("Why?", asker="local:w1:p2", id=_ID).encode(),
    f"So.\n\n{messages.MARKER} protocol=1 reply-to={_ID} from=local:w1:p2 depth=1".encode(),
    f"-----BEGIN {_KIND}----- -----END A sk-ant-a ghp_a\n{messages.MARKER} protocol=1".encode(),
]

PATCHES = [
    b"diff --git a/a b/a\nold mode 100644\nnew mode 100755\n@@ -1,2 +1,2 @@\n a\n-b\n+c\n\\ No newline\n",
    b'diff --git "a/\\303\\251" "b/\\t"\nrename from "\\303\\251"\nrename to "\\t"\n',
    b"diff --git a/a b/a\nnew file mode 120000\nGIT binary patch\nliteral 1\n",
]

REQUESTS = [
    _lines({"version": 1, "sender": "d-1", **request})
    for request in (
        {"op": "events", "since": "a", "plan": "/a", "wait_s": 1},
        {"op": "steps", "plan": "/a", "id": "d-1", "offset": 0, "skip": True},
        {"op": "say", "plan": "/a", "task": "T-a", "text": "words", "key": "k"},
        {"op": "gc", "older_than_days": 1.5},
        {"op": "submit_after", "plan": "/a", "after": ["/b"]},
        {
            "op": "ask_planner",
            "repo": "/a",
            "brief": "b",
            "conversation": dict.fromkeys(("id", "host", "kind", "profile"), "a"),
        },
    )
]
