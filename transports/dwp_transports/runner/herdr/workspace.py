"""A run's Herdr workspace: an inbox, and the pane in which a keeper waits to be handed the run.

It is opened before the run starts, since the journal names the pane. `panes/ID/` is the truth about it.
"""

from __future__ import annotations

import json
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ..run.command_line import program_argv
from ..run.directory import RequestRefused, RunDir
from ..util.json_lines import Json
from .client import Herdr, HerdrError, Session, programs_path
from .inbox import READY, Spool

_LABEL = "dwpd "
_INBOX_KIND = "pi"  # Herdr prompts only a kind that it knows, and has no rule that calls this one blocked.
_PATIENCE_S = 20


class Workspace:
    def __init__(self, run: RunDir) -> None:
        self._run = run
        self._root = run.path.parents[1]
        self._label = _LABEL + run.path.name
        self.folder = RunDir(self._root / "panes" / run.path.name)
        self.spool = Spool(self.folder.path)

    def record(self) -> Json:
        """Herdr's `socket`, `instance` and `path`, and once they are open, the `inbox` and `peer` panes."""
        return self.folder.read("workspace") or {}

    def reserve(self) -> str:
        """The peer's address. Opens the workspace unless a keeper waits in it, or has had its run."""
        self.folder.path.mkdir(mode=0o700, exist_ok=True)
        with self.folder.lock(wait=True):
            if not ("peer" in self.record() and (self._is_waiting() or self._run.path.exists())):
                if self._run.path.exists():
                    raise RequestRefused(
                        f"the id {self._run.path.name} is used up; launch again under a new one"
                    )
                herdr = Session(self._root).open()
                self.close()
                _close_leftovers(self._root, herdr)
                try:
                    self._open(herdr)
                except (RequestRefused, OSError):
                    self.close()
                    raise
            return address(self.record()["peer"])

    def hand_over(self, staged: RunDir, environ: dict[str, str]) -> None:
        """Return once the waiting keeper has published `staged`, or is gone. `environ` touches no disk."""
        # The first LF ends whatever a runner that died had half written.
        order = "\n" + json.dumps({"staged": str(staged.path), "environ": environ}) + "\n"
        with suppress(OSError), self.folder.lock(wait=True):
            with os.fdopen(os.open(self.folder.wake_fifo, os.O_WRONLY | os.O_NONBLOCK), "wb") as pipe:
                os.set_blocking(pipe.fileno(), True)
                pipe.write(order.encode())
            with self.folder.lock(wait=True, name="waiting"):
                pass

    def focus(self) -> list[str]:
        record = self.record()
        if "peer" in record and not self._run.read("outcome"):
            herdr = Herdr(record["socket"])
            if pane := find(herdr.call("pane.list")["panes"], record["peer"]):
                herdr.call("workspace.focus", workspace_id=pane["workspace_id"])
                herdr.call("tab.focus", tab_id=pane["tab_id"])
                return Session(self._root).attach_argv()
        raise RequestRefused(f"{self._run.path.name} has no open pane; its log holds what it last showed")

    def close(self) -> None:
        """Close what is still ours. If Herdr is down, a later call closes what its restart brings back."""
        record = self.record()
        if not record or record.get("closed"):
            return
        herdr = Herdr(record["socket"])
        with suppress(HerdrError, OSError):
            panes = herdr.call("pane.list")["panes"]
            ours = [pane for role in ("inbox", "peer") if (pane := find(panes, record.get(role)))]
            # Ids come back after a restart with other terminals behind them. Then only the label tells.
            by_label = "peer" not in record or herdr.instance() != record["instance"]
            for workspace in herdr.call("workspace.list")["workspaces"]:
                inside = [pane for pane in panes if pane["workspace_id"] == workspace["workspace_id"]]
                if workspace.get("label") == self._label and (by_label or all(p in ours for p in inside)):
                    herdr.call("workspace.close", workspace_id=workspace["workspace_id"])
                    ours = [pane for pane in ours if pane not in inside]
            for pane in ours:  # A person has put panes of their own beside these.
                herdr.call("pane.close", pane_id=pane["pane_id"])
            self.folder.write("workspace", {**record, "closed": True})

    def close_if_over(self) -> None:
        with suppress(OSError, RequestRefused), self.folder.lock(wait=False) as held:
            if held and not self._is_waiting() and (self._run.read("outcome") or not self._run.path.exists()):
                self.close()

    def _is_waiting(self) -> bool:
        with self.folder.lock(wait=False, name="waiting") as held:
            return not held

    def _open(self, herdr: Herdr) -> None:
        record: Json = {"socket": herdr.path, "instance": herdr.instance(), "path": programs_path()}
        self.folder.write("workspace", record)
        self.folder.wake_fifo.unlink(missing_ok=True)
        os.mkfifo(self.folder.wake_fifo, 0o600)
        made = herdr.call("workspace.create", cwd=str(self.folder.path), label=self._label)
        inbox = self._open_pane(
            herdr,
            ["inbox", str(self.folder.path), str(self._run.path)],
            {"HERDR_AGENT": _INBOX_KIND},
            tab_id=made["tab"]["tab_id"],
            tab_label="inbox",
        )
        peer = self._open_pane(
            herdr,
            ["pane_keeper", str(self._run.path)],
            {},
            workspace_id=made["workspace"]["workspace_id"],
            tab_label="agent",
        )
        self._prove_route(herdr, inbox["pane_id"])
        _await("the keeper did not start in its pane", self._is_waiting)
        self.folder.write("workspace", {**record, "inbox": inbox, "peer": peer})

    def _open_pane(self, herdr: Herdr, words: list[str], env: dict[str, str], **place: str) -> Json:
        command = program_argv(*words)
        root = {"type": "pane", "cwd": str(self.folder.path), "command": command, "env": env}
        pane_id = herdr.call("layout.apply", root=root, **place)["layout"]["root"]["pane_id"]
        pane = herdr.call("pane.get", pane_id=pane_id)["pane"]
        return {key: pane[key] for key in ("pane_id", "terminal_id", "workspace_id")}

    def _prove_route(self, herdr: Herdr, inbox: str) -> None:
        """Send the inbox a token the way that a reply will come."""
        token = os.urandom(16).hex()
        _await("the inbox did not start in its pane", lambda: READY[:10] in screen_of(herdr, inbox))
        _await(
            "Herdr does not take the inbox for an agent, so no reply could reach it",
            lambda: prompt(herdr, inbox, token),
        )
        _await("what Herdr typed did not reach the inbox", lambda: token in list(self.spool.take()))


def address(pane: Json) -> str:
    return f"local:{pane['pane_id']}"


def find(panes: list[Json], wanted: Json | None) -> Json | None:
    return next((pane for pane in panes if wanted and pane["terminal_id"] == wanted["terminal_id"]), None)


def screen_of(herdr: Herdr, pane_id: str) -> str:
    # Any other source may scroll a full-screen agent.
    return str(herdr.call("pane.read", pane_id=pane_id, source="visible")["read"]["text"]).strip()


def prompt(herdr: Herdr, pane_id: str, text: str) -> bool:
    """False if Herdr typed nothing, so that it is safe to try again. After a `HerdrError` it is not."""
    try:
        herdr.call("agent.prompt", target=pane_id, text=text)
    except HerdrError as error:
        if error.code in ("agent_not_found", "agent_blocked", "agent_not_ready"):
            return False
        raise
    return True


def _close_leftovers(root: Path, herdr: Herdr) -> None:
    for workspace in herdr.call("workspace.list")["workspaces"]:
        if (label := workspace.get("label") or "").startswith(_LABEL):
            with suppress(RequestRefused):
                Workspace(RunDir.of(root, label.removeprefix(_LABEL))).close_if_over()


def _await(failure: str, condition: Callable[[], bool]) -> None:
    give_up = time.monotonic() + _PATIENCE_S
    while not condition():
        if time.monotonic() > give_up:
            raise RequestRefused(
                f"{failure} within {_PATIENCE_S} s; use Herdr 0.8.2 or 0.9, or run the task headless"
            )
        time.sleep(0.02)
