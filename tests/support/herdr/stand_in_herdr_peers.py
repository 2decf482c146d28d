"""A stand-in for a delegate's side of `herdr-peers`. It shares no code with our own message handling.

It follows the command's documented behaviour, for local addresses only, and finds secrets by value only.
"""

import argparse
import hashlib
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

MARKER = "[herdr-peers]"
ASK_FORMS = {
    "protocol": "1",
    "from": r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}(:[A-Za-z0-9]{1,32}){2}",
    "reply": "yes",
    "depth": "0",
    "id": "[0-7][0-9A-HJKMNP-TV-Z]{25}",
}
FORBIDDEN = r"[\0-\x08\x0b-\x1f\x7f-\x9f\u200b\u202a-\u202e\u2060\u2066-\u2069\ufeff]"
SECRET_NAME = r"(?i)_(API_KEY|TOKEN|SECRET|SECRET_KEY|ACCESS_KEY|PASSWORD)$"
HERDR_ERROR, USAGE, PROTOCOL, POLICY, NOT_IN_PANE, NO_MESSAGE = 1, 2, 3, 4, 6, 7


def require(condition, status, reason):
    if not condition:
        print(f"herdr-peers: {reason}", file=sys.stderr)
        sys.exit(status)


def log_file():
    server = "sha256:" + hashlib.sha256(f"socket:{os.environ.get('HERDR_SOCKET_PATH')}".encode()).hexdigest()
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    folder = state / "herdr-peers" / hashlib.sha256(server.encode()).hexdigest()
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "log.ndjson").touch(mode=0o600)
    return folder / "log.ndjson"


def record(id, state, pane, asker):
    line = {"id": id, "role": "delegate", "state": state, "self": f"local:{pane}", "target": asker}
    with log_file().open("a") as log:
        log.write(json.dumps(line) + "\n")


def last_record(id):
    lines = map(json.loads, log_file().read_text().splitlines())
    return next((line for line in reversed(list(lines)) if line["id"] == id), {})


def require_fit(text, status):
    require(not re.search(FORBIDDEN, text), status, "a forbidden character")
    require(len(text.encode()) <= 16384, status, "too large")
    require(text.count(MARKER) == 1, status, "a second marker")
    for name, value in os.environ.items():
        secret = re.search(SECRET_NAME, name) and len(value) >= 8
        require(not (secret and value in text), status, f"holds the value of {name}")


def require_in_scope(address, status):
    scopes = os.environ.get("HERDR_PEERS_SCOPE", "*").split(",")
    require(any(s == "*" or address.startswith(f"{s}:") for s in scopes), status, "out of scope")


def answerable(text, pane):
    """The fields of an ask that this pane may answer."""
    require(MARKER in text, NO_MESSAGE, "not a protocol message")
    require_fit(text, PROTOCOL)
    stamp = re.search(rf"(?m)^[ \t]*{re.escape(MARKER)} (.*)", text)
    tokens = [token.partition("=")[::2] for token in stamp[1].split()] if stamp else []
    require(sorted(key for key, _ in tokens) == sorted(ASK_FORMS), PROTOCOL, "never: not an ask")
    require(all(re.fullmatch(ASK_FORMS[key], value) for key, value in tokens), PROTOCOL, "never: its stamp")
    ask = dict(tokens)
    require(ask["from"] != f"local:{pane}", PROTOCOL, "never: from this pane")
    require_in_scope(ask["from"], PROTOCOL)
    require(last_record(ask["id"]).get("state") != "completed", PROTOCOL, "never: already answered")
    return ask


def check(options):
    text = Path(options.file).read_bytes() if options.file != "-" else sys.stdin.buffer.read()
    ask = answerable(text.decode(), options.pane)
    record(ask["id"], "launched", options.pane, ask["from"])
    verdict = {"decision": "answer", "rule": 13, "reason": "an ask", "id": ask["id"], "from": ask["from"]}
    print(json.dumps(verdict) if options.json else f"answer {ask['from']} {ask['id']}")


def herdr(*words):
    done = subprocess.run(["herdr", *words], capture_output=True, text=True, timeout=60)
    return json.loads(done.stdout or done.stderr)


def require_own_pane(pane):
    require(os.environ.get("HERDR_ENV") == "1" and pane, NOT_IN_PANE, "not in a Herdr pane")
    info = herdr("pane", "process-info", "--pane", pane).get("result", {}).get("process_info", {})
    job, pid = {process["pid"] for process in info.get("foreground_processes", [])}, os.getpid()
    while job and pid not in job:
        require(pid > 1, NOT_IN_PANE, f"{pane} is not this process's pane")
        pid = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])


def reply(options):
    id, asker, pane = options.id, options.address, options.pane
    body = (sys.stdin.buffer.read().decode() if options.text == "-" else options.text).rstrip("\n")
    require(body.strip(), USAGE, "the text is empty")
    message = f"{body}\n\n{MARKER} protocol=1 reply-to={id} from=local:{pane} depth=1\n"
    message = " " * message.startswith("-") + message + "This is a reply. Do not answer it."
    require_fit(message, POLICY)
    require_own_pane(pane)
    require_in_scope(asker, POLICY)
    if options.message:
        ask = answerable(Path(options.message).read_text(), pane)
        record(ask["id"], "launched", pane, ask["from"])
    last = last_record(id)
    require(last.get("self") == f"local:{pane}", PROTOCOL, "this pane has checked no such ask")
    require(last["target"] == asker, PROTOCOL, "that is not the asker")
    require(last["state"] != "completed", PROTOCOL, "already answered")
    machine, _, target = asker.partition(":")
    require(machine == "local", POLICY, f"no route to {machine}")

    deadline = time.monotonic() + float(os.environ.get("HERDR_PEERS_BLOCKED_WAIT", 600))
    while True:
        error = herdr("agent", "get", target).get("error") or herdr("agent", "prompt", target, message).get(
            "error"
        )
        if not error or error["code"] != "agent_blocked" or time.monotonic() > deadline:
            break
        time.sleep(1)
    record(id, "unroutable" if error else "completed", pane, asker)
    require(not error, HERDR_ERROR, f"cannot deliver: {error}")
    print("replied", id)


def main():
    version = Path(os.environ["STAND_IN_FOLDER"], "peers-version").read_text()
    parser = argparse.ArgumentParser("herdr-peers")
    parser.add_argument("--version", action="version", version=f"herdr-peers {version}")
    verbs = parser.add_subparsers(required=True)
    checking, replying = verbs.add_parser("check"), verbs.add_parser("reply")
    checking.add_argument("file", nargs="?", default="-")
    checking.add_argument("--json", action="store_true")
    for name in ("address", "id", "text", "--message"):
        replying.add_argument(name)
    for verb, act in ((checking, check), (replying, reply)):
        verb.add_argument("--pane", default=os.environ.get("HERDR_PANE_ID"))
        verb.set_defaults(act=act)
    options = parser.parse_args()
    options.act(options)


if __name__ == "__main__":
    main()
