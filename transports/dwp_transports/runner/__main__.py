"""Starts the runner from a folder of any name and place: `python3 -I -S FOLDER/__main__.py`.

With arguments it starts one of `PROGRAMS`.
"""

import importlib
import sys
import types
from pathlib import Path

# These words are part of the protocol: a pool's worker may start a runner of a later release with them.
PROGRAMS = {
    "server": "rpc.server",
    "launcher": "agents.launcher",
    "acp": "agents.acp.client",
    "worker": "pool_worker",
    "confined": "sandbox.confined_call",
    "sandboxed_peers": "herdr.sandboxed_peers",
    "inbox": "herdr.inbox",
    "relay": "network.relay",
    "watchdog": "run.watchdog",
    "pane_keeper": "keeper.in_pane",
}

if __name__ == "__main__":
    package = sys.modules["dwp_runner"] = types.ModuleType("dwp_runner")
    package.__path__ = [str(Path(__file__).resolve().parent)]
    program, *arguments = sys.argv[1:] or ["server"]
    importlib.import_module(f"dwp_runner.{PROGRAMS[program]}").main(*arguments)
