"""What is asked of a host, and what it reports. Reports are untrusted, so they are validated."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

CommitId = Annotated[str, Field(pattern=r"^([0-9a-f]{40}|[0-9a-f]{64})$")]
Ending = Literal["exited", "deadline", "stopped", "allowance", "lost", "unprepared", "never_started"]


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
    ask: bool = False
    read_only: bool = False
    timeout_s: float
    env_names: Sequence[str] = ()
    """Variables passed through from the host's environment."""
    env: Mapping[str, str] = field(default_factory=dict)
    """Literal marks, such as `DWP_DELEGATION`. They are stored on the host, so never a secret."""
    message: str
    """The commit message for what the agent leaves uncommitted."""
    log_cap: int = 8 << 20
    """Bytes of the agent's output that are kept."""
    allowance: Allowance = Allowance()
    """The keeper ends the run when it reaches this."""
    share: Allowance = Allowance()
    """The same, but only while the controller is silent. `Host.pulse` replaces it."""


class _Report(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, hide_input_in_errors=True)


class Usage(_Report):
    """What an agent has reported so far. None is unknown, which is not 0."""

    tokens: int | None = Field(default=None, ge=0)
    """All input, cached or not, plus output."""
    cost_usd: float | None = Field(default=None, ge=0)


class Conditions(_Report):
    """What a host offers a run that would start now."""

    free_bytes: int
    path: str = Field(max_length=1 << 16)


class Pulse(_Report):
    last_activity: float
    usage: Usage


class Outcome(_Report):
    """How a run ended. By the time there is one, the run's processes are gone."""

    ending: Ending
    detail: str = ""
    """The reason given for a stop, the allowance that was reached, or why the run was unprepared."""
    exit_code: int | None = None
    """The launcher's."""
    envelope: str = ""
    """The launcher's standard output, capped."""
    final_events: list[dict[str, Any]] = Field(default_factory=list)
    """The last of the agent's structured events that tell how it ended."""
    commit: CommitId | None = None
    """The tip of the captured work. None if the agent never had a worktree, or capture failed."""
    capture_error: str | None = None
    """Why the work is not on its branch. The worktree is then kept."""
    changed: bool = False
    """Whether the captured tree differs from the base's."""
    usage: Usage = Usage()
    started_at: float = 0
    ended_at: float = 0


class RunStatus(_Report):
    """What a host knows of a run. Times are seconds since the epoch, by the host's clock."""

    id: str
    state: Literal["running", "ended"]
    started_at: float
    last_activity: float
    outcome: Outcome | None = None
