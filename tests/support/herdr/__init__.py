"""Herdr for tests: the stand-in, and the real one where `herdr` is on PATH. Its peers are always stand-ins.

The fixture `herdr` puts `herdr`, `herdr-peers` and `interactive-agent` on PATH, and starts no server.
"""

import json
import os
import shlex
import shutil
import socket
import sys
import tempfile
from functools import cache
from pathlib import Path

import jsonschema
import pytest

from dwp_transports.runner.util.processes import end_marked
from tests.support.tools import SAMPLES, is_listening, run, until

REAL = shutil.which("herdr")
PROGRAMS = {
    "herdr": "stand_in_herdr.py",
    "herdr-peers": "stand_in_herdr_peers.py",
    "interactive-agent": "interactive_agent.py",
}
OFFLINE = "[update]\nversion_check = false\nmanifest_check = false\n"


class Herdr:
    def __init__(self, real):
        self.real = real
        # Sockets go here, whatever HOME is, as a socket's path holds about 100 bytes.
        self.folder = Path(tempfile.mkdtemp(prefix="dwpd-h-", dir="/tmp"))
        (self.folder / "herdr/sessions").mkdir(parents=True)
        (self.folder / "herdr/config.toml").write_text(OFFLINE)
        (self.folder / "messages").touch()
        self.speak(20)
        self.peers_say("1.2.0 (protocol 1)")
        self.bin = self.install(self.folder / "bin", python=sys.executable)

    def speak(self, protocol):
        """Replace the stand-in's binary. A server that is running keeps its protocol."""
        (self.folder / "protocol").write_text(str(protocol))

    def drop_answers_to_asks(self):
        """The stand-in types an ask and hangs up, so its sender cannot know whether it arrived."""
        (self.folder / "drop-answers-to-asks").touch()

    def peers_say(self, version):
        (self.folder / "peers-version").write_text(version)

    def install(self, folder, python="python3"):
        """Put the three commands in `folder`, for the user who owns its parent, and return it."""
        folder.mkdir(exist_ok=True)
        owner = folder.parent.stat().st_uid
        for path in [self.folder, *self.folder.rglob("*")]:
            os.chown(path, owner, -1, follow_symlinks=False)
        for source in Path(__file__).parent.glob("[a-z]*.py"):
            shutil.copy(source, folder)
        for name, source in PROGRAMS.items():
            argv = [python, "-I", "-S", str(folder / source)]
            variables = {"STAND_IN_FOLDER": self.folder}
            if name == "herdr":
                variables |= {"XDG_CONFIG_HOME": self.folder, "TEST_HERDR": self.folder}
                if self.real:  # Another user may not reach the original.
                    argv = [REAL if owner == os.getuid() else str(shutil.copy(REAL, folder / "real-herdr"))]
            exports = shlex.join(f"{key}={value}" for key, value in variables.items())
            (folder / name).write_text(f'#!/bin/sh\nexport {exports}\nexec {shlex.join(argv)} "$@"\n')
            (folder / name).chmod(0o755)
        return folder

    def agent(self, script, *, dialog=None):
        """The scripted agent as an entry of `commands`."""
        return ["interactive-agent", *(["--dialog", dialog] if dialog else []), script]

    def sockets(self):
        """Those of the servers that are running."""
        return [path for path in self.folder.rglob("herdr.sock") if is_listening(path)]

    def request(self, method, **params):
        """The whole response of the one running server."""
        (path,) = self.sockets()
        with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as lines:
            connection.settimeout(60)
            connection.connect(str(path))
            connection.sendall(
                json.dumps({"id": "test", "method": method, "params": params}).encode() + b"\n"
            )
            return json.loads(lines.readline())

    def call(self, method, **params):
        response = self.request(method, **params)
        assert "result" in response, response
        return response["result"]

    def screen(self, pane_id):
        return self.call("pane.read", pane_id=pane_id, source="visible")["read"]["text"]

    def press(self, pane_id, key):
        self.call("pane.send_keys", pane_id=pane_id, keys=[key])

    def close_pane(self, pane_id):
        self.call("pane.close", pane_id=pane_id)

    def stop_server(self):
        (path,) = self.sockets()
        run(self.bin / "herdr", "server", "stop", env={"HERDR_SOCKET_PATH": str(path)}, expect=0)
        until(lambda: not path.exists())

    def messages(self):
        """Each request that a stand-in server has had, with its response."""
        lines = (self.folder / "messages").read_text().splitlines()
        return [(json.loads(request), response) for request, response in map(json.loads, lines)]

    def check_messages(self):
        """Hold what was recorded to Herdr's published schema. Gives the number of exchanges."""
        if not published_schema():
            pytest.skip("Herdr's schema needs a real herdr on PATH, or the sample beside this checkout")
        messages = self.messages()
        for request, response in messages:
            validate("request", json.dumps(request))
            validate("success_response" if "result" in response else "error_response", json.dumps(response))
        return len(messages)


@cache
def published_schema():
    if REAL:
        return json.loads(run(REAL, "api", "schema", "--json", expect=0).stdout)
    file = SAMPLES / "herdr/herdr-api.schema.json"
    return json.loads(file.read_text()) if file.exists() else None


@cache  # Polling repeats itself, and validation is slow.
def validate(kind, message):
    schema = {"$ref": f"#/schemas/{kind}", "schemas": published_schema()["schemas"]}
    jsonschema.Draft202012Validator(schema).validate(json.loads(message))


@pytest.fixture(params=["stand-in", "real"])
def herdr(request, home, monkeypatch):
    if request.param == "real" and not REAL:
        pytest.skip("no herdr is on PATH")
    if sys.platform != "linux":
        pytest.skip("the stand-ins for Herdr and herdr-peers read /proc")
    herdr = Herdr(real=request.param == "real")
    monkeypatch.setenv("PATH", str(herdr.bin), prepend=os.pathsep)
    yield herdr
    try:
        end_marked("TEST_HERDR", str(herdr.folder), grace_s=0)
        if published_schema():
            herdr.check_messages()
    finally:
        shutil.rmtree(herdr.folder, ignore_errors=True)
