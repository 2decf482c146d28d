"""The real agent CLIs: where they are, and how each is pointed at a scripted model.

A CLI found on the developer's PATH could be logged in to a real account. So the suite hides those,
and runs only the ones in `.peers/bin`, with a scratch HOME and a dummy key.
"""

import contextlib
import json
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tests.support.tools import PROJECT, missing_peer

PEERS = PROJECT / ".peers" / "bin"

CODEX_CONFIG = """\
model = "scripted"
model_provider = "scripted"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features.plugins = false
features.apps = false

[model_providers.scripted]
name = "scripted"
base_url = "{url}/v1"
wire_api = "responses"
env_key = "OPENAI_API_KEY"
request_max_retries = 0
stream_max_retries = 1
"""


@dataclass(frozen=True)
class Cli:
    """`point_at(url, home)` writes the CLI's settings under `home`, and gives the variables that it needs."""

    name: str
    point_at: Callable[[str, Path], dict[str, str]]

    def program(self):
        if not (PEERS / self.name).exists():
            missing_peer(f"{self.name} is not in .peers/bin; .ci/agent-clis installs it")
        return (PEERS / self.name).resolve()


def _write(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)


def _point_codex_at(url, home):
    _write(home / ".codex/config.toml", CODEX_CONFIG.format(url=url))
    return {"OPENAI_API_KEY": "dummy"}


def _point_claude_at(url, home):
    return {
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_API_KEY": "dummy",
        "CLAUDE_CODE_MAX_RETRIES": "0",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        **{f"DISABLE_{part}": "1" for part in ("AUTOUPDATER", "TELEMETRY", "ERROR_REPORTING")},
    }


def _point_opencode_at(url, home):
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{url}/v1", "apiKey": "dummy"},
        "models": {"m": {"cost": {"input": 3, "output": 15, "cache_read": 0.3}}},
    }
    config = {"model": "scripted/m", "enabled_providers": ["scripted"], "provider": {"scripted": provider}}
    config |= {"autoupdate": False, "share": "disabled"}
    _write(home / ".config/opencode/opencode.json", json.dumps(config))
    parts = "AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "CLAUDE_CODE"
    # It would otherwise look for its plugin package in a registry.
    return {"npm_config_offline": "true", **{f"OPENCODE_DISABLE_{part}": "1" for part in parts}}


CLAUDE = Cli("claude", _point_claude_at)
CODEX = Cli("codex", _point_codex_at)
OPENCODE = Cli("opencode", _point_opencode_at)
CLIS = {cli.name: cli for cli in (CLAUDE, CODEX, OPENCODE)}


@contextlib.contextmanager
def without_agent_clis(path):
    """Yield `path` with each folder that holds an agent CLI replaced by links to its other programs."""
    with tempfile.TemporaryDirectory(prefix="dwpd-path-") as scratch:
        Path(scratch).chmod(0o755)  # Some tests start programs as another user.
        folders = path.split(os.pathsep)
        for index, folder in enumerate(folders):
            if any(os.path.lexists(Path(folder, name)) for name in CLIS):
                (links := Path(scratch, str(index))).mkdir()
                for program in Path(folder).absolute().iterdir():
                    if program.name not in CLIS:
                        (links / program.name).symlink_to(program)
                folders[index] = str(links)
        yield os.pathsep.join(folders)
