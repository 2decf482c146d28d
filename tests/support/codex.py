"""The real Codex, run by the test's own user in the test's HOME. `agent_user` runs a CLI as another."""

import contextlib
import os
from pathlib import Path

from tests.support.agents.clis import CODEX
from tests.support.scripted_model import ScriptedModel

KEY = "OPENAI_API_KEY"


@contextlib.contextmanager
def real_codex(script, monkeypatch, key=KEY):
    """Put Codex on PATH with a dummy key, and yield the model that it will talk to.

    Enter this before starting a host or a daemon, and pass `key` through to the agent.
    """
    programs = Path.home() / ".codex-bin"
    programs.mkdir()
    (programs / CODEX.name).symlink_to(CODEX.program())
    monkeypatch.setenv("PATH", str(programs), prepend=os.pathsep)
    with ScriptedModel(script) as model:
        for name, value in CODEX.point_at(model.url, Path.home()).items():
            monkeypatch.setenv(key if name == KEY else name, value)
        config = Path.home() / ".codex/config.toml"
        config.write_text(config.read_text().replace(KEY, key))
        yield model
