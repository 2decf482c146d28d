"""A stand-in for the `herdr` command. Like its server, it needs only Python 3.9, as a far user runs it.

STAND_IN_FOLDER holds `protocol`, the number that this binary speaks, and gets the server's `messages`.
"""

import json
import os
import socket
import sys
import time
from pathlib import Path

FOLDER = Path(os.environ["STAND_IN_FOLDER"])
PROTOCOL = int((FOLDER / "protocol").read_text())
VERSION = "0.8.2" if PROTOCOL <= 20 else "0.9.3"


def socket_path(session):
    if not session and "HERDR_SOCKET_PATH" in os.environ:
        return Path(os.environ["HERDR_SOCKET_PATH"])
    config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "herdr")
    session = session or os.environ.get("HERDR_SESSION", "default")
    return (config if session == "default" else config / "sessions" / session) / "herdr.sock"


def failure(code):
    return {"id": "cli", "error": {"code": code, "message": code.replace("_", " ")}}


def call(path, method, **params):
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(str(path))
            connection.sendall(json.dumps({"id": "cli", "method": method, "params": params}).encode() + b"\n")
            return json.loads(connection.makefile("rb").readline())
    except (OSError, ValueError):
        return failure("server_not_running")


def command(path, method, **params):
    """The response to a verb that succeeded; any other ends the program."""
    response = call(path, "ping")
    if "result" in response:
        compatible = response["result"]["protocol"] == PROTOCOL
        response = call(path, method, **params) if compatible else failure("protocol_mismatch")
    if "error" in response:
        sys.exit(json.dumps(response))
    return response


def status(path, session):
    pong = call(path, "ping").get("result", {})
    return {
        "status": "running" if pong else "not_running",
        "running": bool(pong),
        **{key: pong.get(key) for key in ("version", "protocol", "capabilities")},
        "compatible": pong["protocol"] == PROTOCOL if pong else None,
        "socket": str(path),
        "session": session,
        "restart_needed": bool(pong) and pong["version"] != VERSION,
    }


def attach(path, pane_id=None):
    """Show one pane once, where the real one would stay."""
    panes = command(path, "pane.list")["result"]["panes"]
    pane_id = pane_id or next(pane["pane_id"] for pane in panes if pane["focused"])
    screen = command(path, "pane.read", pane_id=pane_id, source="visible")["result"]["read"]["text"]
    print(f"attached to {pane_id}\n{screen}")


def main(words):
    session = None
    if words[:1] == ["--session"] or words[:2] == ["session", "attach"]:
        session, *words = words[1 if words[0] == "--session" else 2 :]
    path, verb, rest = socket_path(session), " ".join(words[:2]), words[2:]
    if verb == "--version":
        print("herdr", VERSION)
    elif verb == "server":
        sys.path.insert(0, str(Path(__file__).parent))
        from stand_in_herdr_server import Server

        if "result" in call(path, "ping"):
            sys.exit("error: a server is already running")
        Server(path, VERSION, PROTOCOL, FOLDER / "messages").serve()
    elif verb == "server stop":
        if "error" in call(path, "server.stop"):
            sys.exit(f"no server is running at {path}")
        while path.exists():
            time.sleep(0.01)
    elif verb == "status server" and rest == ["--json"]:
        print(json.dumps(status(path, session)))
    elif verb == "agent get" and len(rest) == 1:
        print(json.dumps(command(path, "agent.get", target=rest[0])))
    elif verb == "agent prompt" and len(rest) == 2:
        print(json.dumps(command(path, "agent.prompt", target=rest[0], text=rest[1])))
    elif verb == "pane process-info" and len(rest) == 2:
        print(json.dumps(command(path, "pane.process_info", pane_id=rest[1])))
    elif verb == "workspace focus" and len(rest) == 1:
        print(json.dumps(command(path, "workspace.focus", workspace_id=rest[0])))
    elif not verb or (verb == "agent attach" and rest):
        attach(path, *rest[:1])
    else:
        print(f"the stand-in has no command {words}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main(sys.argv[1:])
