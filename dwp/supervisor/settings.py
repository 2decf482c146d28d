"""dwpd's settings: the key `dwpd` of the standard's two configuration files."""

import difflib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PrivateAttr,
    StringConstraints,
    ValidationError,
    field_validator,
)

from dwp.errors import DwpError
from dwp.record.format.options import KIND_PATTERN, MODEL_PATTERN
from dwp.record.vocabulary import Role
from dwp_addons.config import read_config
from dwp_addons.config_file import ConfigFile
from dwp_transports.hosts.settings import HostSettings, PoolSettings
from dwp_transports.sandbox_settings import SandboxSettings

# A cloned repository must not be able to point dwpd at a machine, a program or a secret.
USER_ONLY = (
    ("hosts",),
    ("commands",),
    ("notify",),
    ("forges",),
    ("gate_env",),
    ("metrics_port",),
    ("agent", "env"),
    ("agent", "pass_env"),
    ("agent", "trust_cwd"),
    ("sandbox", "allow_hosts"),
    ("sandbox", "read"),
    ("sandbox", "write"),
)
# It may ask for the sandbox, but it may not weaken one.
_STRICTEST_SANDBOX = {"enabled": True, "network": "private"}
READ_AT_START = ("hosts", "commands", "notify", "metrics_port")

Name = Annotated[str, StringConstraints(pattern=KIND_PATTERN)]
Model = Annotated[str, StringConstraints(pattern=MODEL_PATTERN)]
Profile = Annotated[
    str, StringConstraints(pattern=r"^([A-Za-z0-9][A-Za-z0-9._-]{0,63})?@[A-Za-z0-9_-][A-Za-z0-9._-]{0,31}$")
]
Variable = Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
Command = Annotated[str, StringConstraints(pattern=r"^[^\x00]*[^\s\x00][^\x00]*$")]
WebAddress = Annotated[
    str,
    StringConstraints(pattern=r"^https?://([A-Za-z0-9._-]+|\[[0-9a-fA-F:]+\])(:[0-9]{1,5})?(/[\w.~/-]*)?$"),
]
Seconds = Annotated[float, Field(gt=0, le=30 * 86400)]


class Account(NamedTuple):
    kind: str
    profile: str

    def __str__(self) -> str:
        return self.kind + self.profile


class _Section(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, extra="forbid")


class AgentSettings(_Section):
    kind: Name = "codex"
    model: Model | None = None
    effort: Name | None = None
    profiles: list[Profile] = Field(default=["@default"], min_length=1)
    timeout_s: Seconds = 3600
    ask: bool = False
    trust_cwd: bool = False
    env: list[Variable] = []
    pass_env: list[Variable] = []

    @property
    def variables(self) -> list[str]:
        """Those that an agent gets by name. Only the values of `env` count as secrets."""
        return [*self.env, *self.pass_env]

    def accounts(self, *, any_kind: bool) -> list[Account]:
        """Those that `profiles` lists, in order. `claude@work` is of another kind than `@work` may be."""
        parts = (entry.partition("@") for entry in self.profiles)
        listed = [Account(kind or self.kind, f"@{name}") for kind, _, name in parts]
        return [each for each in listed if any_kind or each.kind == self.kind]


class ParentSettings(_Section):
    """What is left out is as for `agent`, but nothing that belongs to another kind is borrowed."""

    kind: Name | None = None
    model: Model | None = None
    effort: Name | None = None
    profiles: Annotated[list[Profile], Field(min_length=1)] | None = None
    timeout_s: Seconds | None = None


class TaskSettings(_Section):
    transport: Literal["headless", "interactive"] = "headless"
    host: Name | None = None
    gate_host: Name | None = None
    artifacts: list[Command] = []


class ForgeSettings(_Section):
    kind: Literal["github", "gitea"] = "github"
    url: WebAddress | None = None
    token_env: Variable | None = None


class Settings(_Section):
    agent: AgentSettings = AgentSettings()
    parent: ParentSettings | None = None
    fan_out: int = Field(default=4, ge=1)
    gate_slots: int = Field(default=1, ge=1)
    gate_env: list[Variable] | None = None
    check_reruns: int = Field(default=1, ge=0)
    gate_timeout_s: Seconds = 600
    git_timeout_s: Seconds = 600
    commit_hooks: bool = True
    max_file_mib: float = Field(default=20, gt=0)
    stall_s: Seconds = 900
    backoff_s: Seconds = 30
    keep_days: float = Field(default=7, ge=0)
    notify: list[Command | Annotated[list[str], Field(min_length=1)]] = []
    metrics_port: int | None = Field(default=None, ge=1, le=65535)
    forge_poll_s: Seconds = 1
    checkpoint_s: Seconds = 120
    log_cap_mib: int = Field(default=8, ge=1)
    min_free_mib: int = Field(default=256, ge=0)
    setup: list[Command] = []
    setup_inputs: list[Command] = []
    check: list[Command] = []
    regenerate: dict[str, Command] = {}
    invariants: dict[str, Command] = {}
    tasks: dict[str, TaskSettings] = {}
    commands: dict[Name, Annotated[list[str], Field(min_length=1)]] = {}
    forges: dict[str, ForgeSettings] = {}
    sandbox: SandboxSettings = SandboxSettings()
    hosts: dict[Name, HostSettings] = Field(default={"local": HostSettings()}, min_length=1)
    _usual: TaskSettings = PrivateAttr(default=TaskSettings())

    @field_validator("hosts")
    @classmethod
    def _check_hosts(cls, hosts: dict[str, HostSettings]) -> dict[str, HostSettings]:
        if not any(host.slots for host in hosts.values()):
            raise ValueError("no host has `slots` for agents; list one that has, such as `local`")
        return hosts

    @property
    def agent_hosts(self) -> dict[str, HostSettings]:
        return {name: host for name, host in self.hosts.items() if host.slots}

    @property
    def task_file_defaults(self) -> dict[str, Any]:
        """What stands at the top of a task file that does not have these keys itself."""
        return self.model_dump(include={"check", "regenerate"})

    def agent_for(self, role: Role) -> AgentSettings:
        if not role.is_parent_agent or self.parent is None:
            return self.agent
        is_alike = self.parent.kind in (None, self.agent.kind)
        own = {} if is_alike else {"profiles": ["@default"], "model": None, "effort": None}
        return self.agent.model_copy(update=own | self.parent.model_dump(exclude_none=True))

    def of_task(self, task: str) -> TaskSettings:
        own = self.tasks.get(task)
        return self._usual.model_copy(update=own.model_dump(exclude_unset=True)) if own else self._usual

    def is_in_a_pane(self, task: str, role: Role) -> bool:
        may_be = not role.is_parent_agent and role not in (Role.REVIEWER, Role.PLANNER)
        return may_be and self.of_task(task).transport == "interactive"


# By a section's path, less the names that the user chose.
_KNOWN_KEYS: dict[tuple[str | int, ...], Iterable[str]] = {
    (): Settings.model_fields,
    ("agent",): AgentSettings.model_fields,
    ("parent",): ParentSettings.model_fields,
    ("tasks",): TaskSettings.model_fields,
    ("forges",): ForgeSettings.model_fields,
    ("hosts",): HostSettings.model_fields,
    ("hosts", "nomad"): PoolSettings.model_fields,
    ("sandbox",): SandboxSettings.model_fields,
    ("hosts", "sandbox"): SandboxSettings.model_fields,
}


def load_settings(dwp_root: Path | None) -> tuple[Settings, list[str]]:
    """The user's settings with the repository's laid over them, and a warning for each ignored key."""
    config = read_config(dwp_root)
    warnings = [*config.warnings]
    user = _checked(config.user, warnings, forbidden=())
    # A repository in the home directory has the user's file as its own.
    same = config.repository.path == config.user.path
    repository = (
        {} if same else _checked(config.repository, warnings, forbidden=_user_only(config.repository))
    )
    settings = Settings.model_validate(_overlay(user, repository))
    if "herdr" in config.enabled_addons and "agentkit" not in config.enabled_addons:
        settings._usual = TaskSettings(transport="interactive")
    return settings, warnings


def _user_only(file: ConfigFile) -> list[tuple[str, ...]]:
    section = file.data.get("dwpd")
    sandbox = section.get("sandbox") if isinstance(section, dict) else None
    asked = sandbox if isinstance(sandbox, dict) else {}
    return [
        *USER_ONLY,
        *(("sandbox", key) for key, value in _STRICTEST_SANDBOX.items() if asked.get(key) != value),
    ]


def _checked(file: ConfigFile, warnings: list[str], *, forbidden: Iterable[tuple[str, ...]]) -> Any:
    """One file's settings, less the keys that are ignored. Anything else that is wrong is an error."""
    if file.problem:
        # Going on without the file would run with an agent or limits that the user did not choose.
        raise DwpError(f"{file.path}: {file.problem}", remedy="correct the file, or move it away")
    section = file.data.get("dwpd", {})
    for where in forbidden:
        if _drop(section, where):
            warnings.append(f"{file.path}: {_field(where)} is ignored: it is read only from the user's file")
    try:
        Settings.model_validate(section)
    except ValidationError as invalid:
        for error in invalid.errors(include_input=False):
            at = error["loc"]
            if error["type"] != "extra_forbidden":
                problem = f"{file.path}: {_field(at)}: {error['msg']}"
                raise DwpError(problem, remedy="correct that setting, or remove it") from invalid
            known = _KNOWN_KEYS[at[0:-1:2]]
            (nearest,) = difflib.get_close_matches(str(at[-1]), known, n=1, cutoff=0)
            warnings.append(f"{file.path}: {_field(at)} is not a setting; the nearest is {nearest}")
            _drop(section, at)
    return section


def _field(where: Iterable[str | int]) -> str:
    return ".".join(["dwpd", *map(str, where)])


def _drop(section: Any, where: tuple[str | int, ...]) -> bool:
    key, *rest = where
    if not isinstance(section, dict) or key not in section:
        return False
    if rest:
        return _drop(section[key], tuple(rest))
    del section[key]
    return True


def _overlay(under: Any, over: Any) -> Any:
    if isinstance(under, dict) and isinstance(over, dict):
        return under | {key: _overlay(under.get(key), value) for key, value in over.items()}
    return over
