"""What is asked of a host, and what it reports. Reports are untrusted, so they are validated."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from dwp_transports.errors import HostError
from dwp_transports.runner.agents.steps import StepKind
from dwp_transports.runner.agents.usage import CONVERSATION_ID
from dwp_transports.runner.network.refusals import MAX_REFUSALS
from dwp_transports.runner.util.json_lines import nests_within
from dwp_transports.runner.worktree.setup import WorktreeInputs as WorktreeInputs
from dwp_transports.sandbox_settings import SandboxSettings

COMMIT_ID = r"^([0-9a-f]{40}|[0-9a-f]{64})$"
CommitId = Annotated[str, Field(pattern=COMMIT_ID)]
Ending = Literal[
    "exited",
    "deadline",
    "stopped",
    "allowance",
    "lost",
    "unprepared",
    "never_started",
    # In a pane only:
    "replied",
    "unanswered",
    "pane_closed",
    "herdr_stopped",
]
Report = TypeVar("Report", bound=BaseModel)

_EVENT_CHARACTERS = 1 << 20
_EVENT_DEPTH = 32


def _drop_oversized(events: list[dict[str, Any]]) -> list[dict[str, Any]]:
    shallow = (event for event in events if nests_within(event, _EVENT_DEPTH))
    return [event for event in shallow if len(json.dumps(event)) <= _EVENT_CHARACTERS]


def conversation_id(value: object) -> str | None:
    """Anything that is not safe as an argument and in a file's name is no id."""
    return value if isinstance(value, str) and re.fullmatch(CONVERSATION_ID, value) else None


# What an agent can make too large is cut down, since refusing it would hide how its run ended.
_Text = Annotated[str, AfterValidator(lambda text: text[:8000])]
_Envelope = Annotated[str, AfterValidator(lambda text: text[: 2 << 20])]
_Events = Annotated[list[dict[str, Any]], Field(max_length=8), AfterValidator(_drop_oversized)]
_Tokens = Annotated[int, Field(ge=0), AfterValidator(lambda tokens: min(tokens, 10**15))]
_Dollars = Annotated[float, Field(ge=0), AfterValidator(lambda dollars: min(dollars, 1e15))]
_Hosts = Annotated[
    list[Annotated[str, Field(pattern=r"^[a-z0-9_.:\[\]-]{1,260}$")]], Field(max_length=MAX_REFUSALS)
]
_Time = Annotated[float, Field(ge=0, le=1e11)]


@dataclass(frozen=True)
class Allowance:
    """The totals at which a run ends. None is no bound."""

    tokens: float | None = None
    cost_usd: float | None = None
    seconds: float | None = None
    """Counted from the run's start."""


@dataclass(frozen=True, kw_only=True)
class Launch:
    """One run of an agent."""

    id: str
    """Unique in the state directory: a letter or digit, then up to 199 of those and `._-`."""
    repo: Path
    """The repository on the controller."""
    base: str
    """The commit that the work starts from."""
    branch: str
    """The short name of the new branch that will hold the work."""
    prompt: str
    kind: str
    profile: str = "@default"
    model: str = ""
    effort: str = ""
    resume: str = ""
    """The id of the conversation that the prompt continues."""
    full_brief: str = ""
    """The prompt for a new conversation, should the host find that it cannot continue that one."""
    ask: bool = False
    read_only: bool = False
    interactive: bool = False
    """Run in the pane that `Host.reserve_pane` opened for this id, until the agent's one reply."""
    trust_cwd: bool = False
    """In a pane, have the launcher mark the worktree as trusted, so that no dialog asks."""
    timeout_s: float
    env_names: Sequence[str] = ()
    """Variables passed through from the host's environment."""
    env: Mapping[str, str] = field(default_factory=dict)
    """Literal marks, such as `DWP_DELEGATION`. They are stored on the host, so never a secret."""
    message: str
    """The commit message for what the agent leaves uncommitted."""
    named_files: Sequence[str] = ()
    """Paths that are committed if the agent writes a file there, even if git ignores it."""
    log_cap: int = 8 << 20
    """Bytes of the agent's output that are kept."""
    allowance: Allowance = Allowance()
    """The keeper ends the run when it reaches this."""
    share: Allowance = Allowance()
    """The same, but only while the controller is silent. `Host.pulse` replaces it."""
    worktree_inputs: WorktreeInputs = field(default_factory=WorktreeInputs)
    git_timeout_s: float = 600
    """For each git command of the keeper."""
    sandbox: SandboxSettings = field(default_factory=SandboxSettings)
    """The host lays its own settings over these."""
    origin: Mapping[str, Any] = field(default_factory=dict)
    """Its plan and that plan's lead, as `leads.Origin`. A host refuses a former lead's launch."""
    check: Mapping[str, Any] | None = None
    """What the keeper does with `base` in place of an agent. The id of such a run starts with `_`."""


class _Report(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, hide_input_in_errors=True)


class Usage(_Report):
    """What an agent has reported so far. None is unknown, which is not 0."""

    tokens: _Tokens | None = None
    """All input, cached or not, plus output."""
    cost_usd: _Dollars | None = None


class Conditions(_Report):
    """What a host offers a run that would start now."""

    free_bytes: int = Field(ge=0, lt=1 << 64)
    path: str = Field(max_length=1 << 16)
    is_leaving: bool  # A pool's worker that its cluster is stopping.
    secret_names: list[str] = Field(default=[], max_length=256)
    """Of the secrets that agents can sign in with, those that are set there."""


class Action(_Report):
    """The latest step of a running agent. The text is the agent's, so escape it."""

    kind: StepKind
    text: _Text


class Pulse(_Report):
    last_activity: _Time
    usage: Usage
    blocked: _Text | None = None
    """What the pane shows while its agent waits for a person. Text from an agent, so escape it."""
    afresh: _Text | None = None
    """As in `Outcome`."""
    action: Action | None = None
    refused_hosts: _Hosts = []


class Outcome(_Report):
    """How a run ended. By the time there is one, the run's processes are gone."""

    ending: Ending
    detail: _Text = ""
    """The reason given for a stop, the allowance that was reached, or why the run was unprepared."""
    exit_code: int | None = Field(default=None, ge=-255, le=255)
    """The launcher's."""
    envelope: _Envelope = ""
    """The launcher's standard output, capped. From a pane, the reply in an envelope of the same kind."""
    final_events: _Events = Field(default_factory=list)
    """The last of the agent's structured events that tell how it ended."""
    commit: CommitId | None = None
    """The tip of the captured work. None if the agent never had a worktree, or capture failed."""
    capture_error: _Text | None = None
    """Why the work is not on its branch. The worktree is then kept."""
    changed: bool = False
    """Whether the captured tree differs from the base's."""
    usage: Usage = Usage()
    conversation: Annotated[str | None, BeforeValidator(conversation_id)] = None
    """The id under which a later run on this host and account can continue."""
    afresh: _Text | None = None
    """Why the host used the full brief, although the launch named a conversation."""
    refused_hosts: _Hosts = []
    """What its private network did not let it reach, as entries for `sandbox.allow_hosts`."""
    started_at: _Time = 0
    ended_at: _Time = 0
    utc_offset_s: int = Field(default=0, gt=-86400, lt=86400)
    """How far the agent's time zone was ahead of UTC at the end."""


class RunStatus(_Report):
    """What a host knows of a run. Times are seconds since the epoch, by the host's clock."""

    id: str = Field(max_length=200)
    state: Literal["running", "ended"]
    started_at: _Time
    last_activity: _Time
    outcome: Outcome | None = None


def parse_report(host: str, model: type[Report], document: object) -> Report:
    try:
        return model.model_validate(document)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        where = ascii(".".join(map(str, first["loc"]))[:200])[1:-1]
        raise HostError(f"host {host} sent an invalid answer: {where}: {first['msg']}") from error
