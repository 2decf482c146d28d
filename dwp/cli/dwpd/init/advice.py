"""What `init` says once the settings are saved."""

from collections.abc import Iterator

from dwp.cli.dwpd.init.changes import Changes
from dwp.cli.dwpd.init.choices import Choices, set_variables, why_no_sandbox, withheld_keys
from dwp.supervisor.git import Repository
from dwp.supervisor.run_files.left_out import left_out, rule_for
from dwp.supervisor.run_files.worktree_inputs import INCLUDE_FILE
from dwp.supervisor.settings import Settings
from dwp.wording import listed
from dwp_transports.runner.agents.variables import about_mistaken_keys

_SHARED_FILES = (".dwp/config.json", ".gitignore", INCLUDE_FILE)
_REGISTER_MCP = {
    "codex": (
        "codex mcp add dwpd -- dwpd mcp\n"
        "  Then, under [mcp_servers.dwpd] in ~/.codex/config.toml, set `required = true`, and list\n"
        "  in `env_vars` the keys and variables that agents and checks need."
    ),
    "claude": "claude mcp add dwpd -- dwpd mcp",
    "opencode": 'add "mcp": {"dwpd": {"type": "local", "command": ["dwpd", "mcp"]}} to opencode.json',
}
# By the program that reads them. An address may hold a password, so none is passed on unasked.
_REGISTRY_VARIABLES = {
    "pip": ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL"),
    "uv": ("UV_DEFAULT_INDEX", "UV_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL"),
    "npm": ("NPM_CONFIG_REGISTRY", "npm_config_registry", "NPM_TOKEN"),
    "go": ("GOPROXY",),
}


def keys_that_agents_lack(settings: Settings) -> Iterator[str]:
    kind = settings.agent.kind
    for key in withheld_keys(kind, settings):
        yield f"Agents do not get your {key}. If {kind} signs in with it: dwpd init --env {key}"
    for sentence in about_mistaken_keys(kind, set_variables(), settings.agent.variables):
        yield f"{sentence}. Agents get only the keys that are named with: dwpd init --env NAME"


def what_agents_lack(settings: Settings, repo: Repository) -> Iterator[str]:
    yield from keys_that_agents_lack(settings)
    words, are_set = " ".join(settings.setup).split(), set_variables()
    for name in (
        name for program, names in _REGISTRY_VARIABLES.items() if program in words for name in names
    ):
        if name in are_set and name not in settings.agent.variables:
            yield f"An agent's set-up does not get your {name}. If it needs that: dwpd init --env {name}"
    for path in left_out(repo).env_files:
        yield (
            f"Worktrees do not get your {path}, which may hold secrets. "
            f"If the tests need it, add the line {rule_for(path)} to {INCLUDE_FILE}."
        )


def what_to_commit(repo: Repository, changes: Changes) -> Iterator[str]:
    written = changes.lines()
    if names := [name for name in _SHARED_FILES if str(repo.path / name) in written]:
        yield f"To keep these settings and share them, commit {listed(names)}."


def what_next(chosen: Choices, settings: Settings) -> Iterator[str]:
    """`settings` are those that are now in force."""
    if chosen.setup and settings.setup_inputs:
        yield "See that dwpd.setup_inputs names every file that this set-up depends on."
    if "enabled" not in settings.sandbox.model_fields_set:
        if obstacle := why_no_sandbox(settings):
            yield f"The sandbox is not available here: {obstacle.cause}."
        else:
            yield "The sandbox works on this machine. To turn it on: dwpd init --sandbox"
    if line := _REGISTER_MCP.get(settings.agent.kind):
        yield f"To let your own {settings.agent.kind} hand tasks to dwpd: {line}"
    if not settings.check:
        yield "There is no default check. To set one: dwpd init --check COMMAND"
    check = "" if settings.check else " --check COMMAND"
    yield f'\nNext: `dwpd do "TEXT"{check}` for one task, or `dwpd plan "GOAL"` for several.'
