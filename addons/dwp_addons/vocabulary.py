"""The standard's closed sets of names."""

from typing import Literal, get_args

Ability = Literal[
    "stop_agent",
    "meter_spend",
    "meter_tokens",
    "meter_wall_clock",
    "cancel_children",
    "model_routing",
    "subagents",
    "telemetry",
]
Grant = Literal[
    "gate_command_exec",
    "fs_write_plan_scope",
    "fs_write_repo_scope",
    "git_operations",
    "network_access",
    "host_adapter_metering",
    "agent_delegation",
    "context_export",
    "model_routing",
]

ABILITIES: tuple[str, ...] = get_args(Ability)
ADDON_KEYS = (
    "agentkit",
    "ai-diff-reviewer",
    "dailybot",
    "dependency-upgrade",
    "design-system",
    "devcontainer",
    "herdr",
    "vim",
)
TAG_PATTERN = r"^v[0-9]+\.[0-9]+\.[0-9]+(-[0-9A-Za-z.]+)?$"
