"""What other tests take on trust from the stand-in Herdr, asked of it and of the real one alike."""

import json
import os
import subprocess

import psutil
import pytest

from dwp_transports.runner.herdr import messages
from tests.support.tools import run, until

SESSION = ["herdr", "--session", "test"]


@pytest.fixture
def serve(herdr):
    servers = []

    def serve():
        servers.append(subprocess.Popen([*SESSION, "server"], stdin=subprocess.DEVNULL))
        until(herdr.sockets)

    yield serve
    for server in servers:
        server.kill()
        server.wait()


def open_pane(herdr, cwd, command, **env):
    tab_id = herdr.call("workspace.create", cwd=str(cwd), label="mine")["tab"]["tab_id"]
    root = {"type": "pane", "cwd": str(cwd), "command": command, "env": env}
    return herdr.call("layout.apply", tab_id=tab_id, root=root)["layout"]["root"]["pane_id"]


def await_status(herdr, pane, *statuses):
    def status():
        return herdr.call("pane.get", pane_id=pane)["pane"]["agent_status"]

    until(lambda: status() in statuses)


def test_a_blocked_peer_is_asked_once_it_is_free_and_replies_once(herdr, serve, tmp_path):
    serve()
    inbox = open_pane(herdr, tmp_path, ["sh", "-c", "stty raw -echo; cat > inbox"], HERDR_AGENT="pi")
    until((tmp_path / "inbox").exists)  # Only now is its terminal raw.
    script = 'dialog "Run it?"; reply "got $(cat)"; reply again; echo $? > second'
    peer = open_pane(herdr, tmp_path, herdr.agent(script, dialog="Trust it?"), HERDR_AGENT="codex")
    (tmp_path / "brief.md").write_text("the brief")
    id = messages.new_id()
    ask = messages.ask(f"Read this file:\n{tmp_path}/brief.md", asker=f"local:{inbox}", id=id)

    await_status(herdr, peer, "blocked")
    assert herdr.request("agent.prompt", target=peer, text=ask)["error"]["code"] == "agent_blocked"
    herdr.press(peer, "1")
    await_status(herdr, peer, "idle", "done")
    until(lambda: "scripted agent ready" in herdr.screen(peer))  # It looks idle before it can take a paste.
    herdr.call("agent.prompt", target=peer, text=ask)
    await_status(herdr, peer, "blocked")
    assert "Run it?" in herdr.screen(peer)
    herdr.press(peer, "1")

    until(lambda: "scripted agent idle" in herdr.screen(peer))
    until(lambda: (tmp_path / "inbox").read_bytes().endswith(b"\r"))
    reply = messages.classify((tmp_path / "inbox").read_text(), {})
    assert (reply.reply_to, reply.sender, reply.body) == (id, f"local:{peer}", "got the brief")
    assert (tmp_path / "second").read_text() == "3\n"
    assert herdr.real or herdr.check_messages()


def test_closing_a_pane_ends_its_session_and_no_other(herdr, serve, tmp_path):
    serve()
    script = "trap '' HUP TERM; setsid sh -c 'echo $0 $$ ready; exec sleep 600' $$ & sleep 600"
    pane = open_pane(herdr, tmp_path, ["sh", "-c", script])
    match = {"type": "substring", "value": "ready"}
    line = herdr.call("pane.wait_for_output", pane_id=pane, source="visible", match=match)["matched_line"]
    inside, outside = (psutil.Process(int(pid)) for pid in line.split()[:2])
    assert herdr.request("agent.prompt", target=pane, text="hi")["error"]["code"] == "agent_not_found"
    herdr.close_pane(pane)
    until(lambda: not inside.is_running())
    assert os.getsid(outside.pid) == outside.pid
    assert herdr.call("workspace.list")["workspaces"] == []


def test_a_restart_brings_back_the_id_with_a_plain_shell(herdr, serve, tmp_path):
    serve()
    pane = open_pane(herdr, tmp_path, ["sleep", "600"], HERDR_AGENT="pi")
    before = until(lambda: herdr.request("agent.get", target=pane).get("result"))["agent"]
    herdr.stop_server()
    assert not json.loads(run(*SESSION, "status", "server", "--json", expect=0).stdout)["running"]
    serve()
    after = herdr.call("pane.get", pane_id=pane)["pane"]
    assert after["terminal_id"] != before["terminal_id"]
    assert "agent" not in after
    assert [each["label"] for each in herdr.call("workspace.list")["workspaces"]] == ["mine"]
