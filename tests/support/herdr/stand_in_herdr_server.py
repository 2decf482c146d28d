"""The stand-in Herdr's server. A tab holds one pane. Each exchange is appended to a record."""

import json
import re
import signal
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path

from stand_in_herdr_pane import ROWS, Pane, words_of

KEYS = {"enter": "\r", "esc": "\x1b", "tab": "\t", "ctrl+c": "\x03", "ctrl+d": "\x04"}


class Error(Exception):
    """Its argument is the error's code."""


def require(condition, code):
    if not condition:
        raise Error(code)
    return condition


class Server:
    def __init__(self, path, version, protocol, record):
        self.path, self.version, self.protocol, self.record = path, version, protocol, record
        self.saved = path.with_name("session.json")
        self.lock = threading.RLock()
        self.workspaces, self.panes, self.focus, self.made, self.stopping = {}, {}, None, 0, False

    def serve(self):
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.unlink(missing_ok=True)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: self.server_stop())
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(self.path))
            self.path.chmod(0o600)
            listener.listen(128)
            listener.settimeout(0.05)
            self._restore()
            while not self.stopping:
                with suppress(socket.timeout):
                    # The process waits for these threads, so that even a stop gets its answer.
                    threading.Thread(target=self._answer, args=listener.accept()[:1]).start()
        with self.lock:
            for pane in self.panes.values():
                pane.close()
            self.panes.clear()
            self.path.unlink()

    def _restore(self):
        """Ids, labels and folders come back, with plain shells behind them."""
        with self.lock, suppress(FileNotFoundError):
            self.workspaces, panes = json.loads(self.saved.read_text())
            self.made = max((int(id[1:]) for id in self.workspaces), default=0)
            for ids, cwd, label in panes:
                self._open(ids, None, cwd, {}, label)

    def _save(self):
        panes = [[pane.ids, pane.cwd, pane.label] for pane in self.panes.values()]
        self.saved.with_suffix(".new").write_text(json.dumps([self.workspaces, panes]))
        self.saved.with_suffix(".new").replace(self.saved)

    def _answer(self, connection):
        with connection, suppress(OSError):
            connection.settimeout(5)
            line = connection.makefile("rb").readline(1 << 20)
            if not line.endswith(b"\n") or not line.strip():
                return
            response = self._respond(line)
            with self.record.open("ab", buffering=0) as record:
                record.write(json.dumps([line.decode(errors="replace"), response]).encode() + b"\n")
            if b"reply=yes" in line and self.record.with_name("drop-answers-to-asks").exists():
                return
            connection.sendall(json.dumps(response).encode() + b"\n")

    def _respond(self, line):
        try:
            request = json.loads(line)
            require(not self.stopping, "server_unavailable")
            method = getattr(self, request["method"].replace(".", "_"))
            if method == self.pane_wait_for_output:
                return {"id": request["id"], "result": method(**request["params"])}
            with self.lock:
                return {"id": request["id"], "result": method(**request["params"])}
        except Error as error:
            return {
                "id": request["id"],
                "error": {"code": str(error), "message": str(error).replace("_", " ")},
            }
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            return {"id": "", "error": {"code": "invalid_request", "message": repr(error)}}

    def _open(self, ids, argv, cwd, env, label):
        own = {f"HERDR_{name.upper()}": value for name, value in ids.items()}
        own |= {"HERDR_ENV": "1", "HERDR_SOCKET_PATH": str(self.path)}
        own["HERDR_BIN_PATH"] = str(Path(__file__).with_name("herdr"))
        self.panes[ids["pane_id"]] = pane = Pane(ids, argv, cwd, env | own, label, self._close)
        self.focus = self.focus or pane
        return pane

    def _new_tab(self, workspace_id, argv, cwd, env, label=None):
        env = env or {}
        require(all(key and "=" not in key and "\0" not in key + env[key] for key in env), "invalid_env")
        self.workspaces[workspace_id]["made"] = number = self.workspaces[workspace_id]["made"] + 1
        ids = {"tab_id": f"{workspace_id}:t{number}", "pane_id": f"{workspace_id}:p{number}"}
        pane = self._open({"workspace_id": workspace_id, **ids}, argv, cwd, env, label)
        self._save()
        return pane

    def _close(self, pane):
        with self.lock:
            if not self.stopping and self.panes.pop(pane.ids["pane_id"], None):
                siblings = self._within(pane.ids["workspace_id"])
                if not siblings:
                    del self.workspaces[pane.ids["workspace_id"]]
                if self.focus is pane:
                    self.focus = next(iter(siblings or self.panes.values()), None)
                self._save()
                pane.close()

    def _within(self, id):
        return [pane for pane in self.panes.values() if id in pane.ids.values()]

    def _pane(self, pane_id):
        return require(self.panes.get(pane_id), "pane_not_found")

    def _describe(self, pane):
        agent = pane.agent()
        info = {**pane.ids, "terminal_id": pane.terminal_id, "focused": pane is self.focus, "revision": 0}
        info |= {"cwd": pane.cwd, "foreground_cwd": pane.cwd, "agent_status": pane.status(agent)}
        return info | {key: value for key, value in [("agent", agent), ("label", pane.label)] if value}

    def _workspace(self, id):
        panes = require(self._within(id), "workspace_not_found")
        return {
            "workspace_id": id,
            "number": list(self.workspaces).index(id) + 1,
            "label": self.workspaces[id]["label"],
            "focused": self.focus in panes,
            "pane_count": len(panes),
            "tab_count": len(panes),
            "active_tab_id": (self.focus if self.focus in panes else panes[0]).ids["tab_id"],
            "agent_status": "unknown",
        }

    def _tab(self, pane):
        info = {key: pane.ids[key] for key in ("tab_id", "workspace_id")}
        info |= {"number": 1, "label": "1", "pane_count": 1}
        return info | {"focused": pane is self.focus, "agent_status": "unknown"}

    def ping(self):
        capabilities = {"live_handoff": False, "detached_server_daemon": False}
        return {
            "type": "pong",
            "version": self.version,
            "protocol": self.protocol,
            "capabilities": capabilities,
        }

    def server_stop(self):
        self.stopping = True
        return {"type": "ok"}

    def workspace_create(self, cwd=None, env=None, label=None, focus=False):
        self.made += 1
        id = f"w{self.made}"
        self.workspaces[id] = {"label": label or id, "made": 0}
        try:
            pane = self._new_tab(id, None, cwd, env)
        except Error:
            del self.workspaces[id]
            raise
        self.focus = pane if focus else self.focus
        made = {"workspace": self._workspace(id), "tab": self._tab(pane), "root_pane": self._describe(pane)}
        return {"type": "workspace_created", **made}

    def workspace_list(self):
        return {"type": "workspace_list", "workspaces": [self._workspace(id) for id in self.workspaces]}

    def workspace_get(self, workspace_id):
        return {"type": "workspace_info", "workspace": self._workspace(workspace_id)}

    def workspace_focus(self, workspace_id):
        self.tab_focus(self._workspace(workspace_id)["active_tab_id"])
        return self.workspace_get(workspace_id)

    def workspace_close(self, workspace_id):
        for pane in require(self._within(workspace_id), "workspace_not_found"):
            self._close(pane)
        return {"type": "ok"}

    def tab_focus(self, tab_id):
        self.focus = require(self._within(tab_id), "tab_not_found")[0]
        return {"type": "tab_info", "tab": self._tab(self.focus)}

    def layout_apply(self, root, workspace_id=None, tab_id=None, tab_label=None, focus=False):
        require(root["type"] == "pane" and not (workspace_id and tab_id), "invalid_target")
        old = require(self._within(tab_id), "tab_not_found")[0] if tab_id else None
        workspace_id = old.ids["workspace_id"] if old else self._workspace(workspace_id)["workspace_id"]
        try:
            pane = self._new_tab(workspace_id, *map(root.get, ("command", "cwd", "env", "label")))
        except OSError as error:
            raise Error("layout_apply_failed") from error
        if focus or self.focus is old:
            self.focus = pane
        if old:
            self._close(old)
        pane_id = pane.ids["pane_id"]
        root = {key: root[key] for key in root.keys() - {"env"}} | {"pane_id": pane_id, "cwd": pane.cwd}
        layout = {"workspace_id": workspace_id, "tab_id": pane.ids["tab_id"], "zoomed": False}
        return {"type": "layout_apply", "layout": layout | {"focused_pane_id": pane_id, "root": root}}

    def pane_get(self, pane_id):
        return {"type": "pane_info", "pane": self._describe(self._pane(pane_id))}

    def pane_list(self, workspace_id=None):
        panes = require(self._within(workspace_id), "workspace_not_found") if workspace_id else None
        return {"type": "pane_list", "panes": [self._describe(pane) for pane in panes or self.panes.values()]}

    def pane_focus(self, pane_id):
        self.focus = self._pane(pane_id)
        return self.pane_get(pane_id)

    def pane_close(self, pane_id):
        self._close(self._pane(pane_id))
        return {"type": "ok"}

    def pane_process_info(self, pane_id):
        pane = self._pane(pane_id)
        job = [{"pid": pid, "name": words_of(pid, "comm")[0].strip()} for pid in pane.foreground()]
        info = {"pane_id": pane_id, "shell_pid": pane.process.pid, "foreground_processes": job}
        return {"type": "pane_process_info", "process_info": info}

    def pane_read(self, pane_id, source, lines=None, format="text", strip_ansi=True):
        pane = self._pane(pane_id)
        text = pane.screen(lines or (80 if source.startswith("recent") else ROWS))
        read = {"source": source, "format": format, "text": text, "revision": 0, "truncated": False}
        return {"type": "pane_read", "read": pane.ids | read}

    def pane_wait_for_output(self, pane_id, source, match, lines=None, timeout_ms=None, strip_ansi=True):
        pattern = match["value"] if match["type"] == "regex" else re.escape(match["value"])
        began = time.monotonic()
        while True:
            read = self.pane_read(pane_id, source, lines)["read"]
            for line in read["text"].splitlines():
                if re.search(pattern, line):
                    found = {"pane_id": pane_id, "revision": 0, "matched_line": line, "read": read}
                    return {"type": "output_matched", **found}
            require(timeout_ms is None or (time.monotonic() - began) * 1000 < timeout_ms, "timeout")
            time.sleep(0.01)

    def pane_send_text(self, pane_id, text):
        self._pane(pane_id).type(text)
        return {"type": "ok"}

    def pane_send_keys(self, pane_id, keys):
        require(all(len(key) == 1 or key in KEYS for key in keys), "invalid_key")
        return self.pane_send_text(pane_id, "".join(KEYS.get(key, key) for key in keys))

    def agent_get(self, target):
        info = self._describe(require(self.panes.get(target), "agent_not_found"))
        require("agent" in info, "agent_not_found")
        return {"type": "agent_info", "agent": info}

    def agent_focus(self, target):
        self.focus = self.panes[self.agent_get(target)["agent"]["pane_id"]]
        return self.agent_get(target)

    def agent_prompt(self, target, text):
        require(text, "empty_agent_prompt")
        agent = self.agent_get(target)["agent"]
        require(agent["agent_status"] != "blocked", "agent_blocked")
        self.panes[target].paste(text)
        threading.Timer(0.05, self.panes[target].type, ["\r"]).start()  # The real one waits 0.3 s.
        return {"type": "agent_prompted", "agent": agent}
