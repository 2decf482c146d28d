"""The real Codex CLI, as `.ci/run` installs it, pointed at a scripted model."""

import contextlib
import os
from pathlib import Path

from tests.support.scripted_model import ScriptedModel
from tests.support.tools import PROJECT, missing_peer

PEERS = PROJECT / ".peers" / "bin"
KEY = "OPENAI_API_KEY"

CONFIG = """\
model = "scripted"
model_provider = "scripted"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features.plugins = false
features.apps = false

[model_providers.scripted]
name = "scripted"
base_url = "{url}"
wire_api = "responses"
env_key = "{key}"
request_max_retries = 0
stream_max_retries = 1
"""


@contextlib.contextmanager
def real_codex(script, monkeypatch):
    """Put Codex on PATH with a dummy key, and yield the model that it will talk to.

    Enter this before starting a host or a daemon, and pass `KEY` through to the agent.
    A Codex found anywhere else could be logged in to a real account, so it is never used.
    """
    if not (PEERS / "codex").exists():
        missing_peer("Codex is not in .peers/bin; .ci/run installs it")
    monkeypatch.setenv("PATH", str(PEERS), prepend=os.pathsep)
    monkeypatch.setenv(KEY, "dummy")
    with ScriptedModel(script) as model:
        config = Path.home() / ".codex" / "config.toml"
        config.parent.mkdir(exist_ok=True)
        config.write_text(CONFIG.format(url=model.url, key=KEY))
        yield model
