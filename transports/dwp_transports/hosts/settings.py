"""One entry of the setting `hosts`."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from dwp_transports.hosts.ssh.address import Address
from dwp_transports.sandbox_settings import SandboxSettings

_Word = Annotated[str, Field(pattern=r"^[^\x00]*$")]


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, strict=True, extra="forbid")


class PoolSettings(_Section):
    max_workers: int = Field(default=4, ge=1, le=1000)
    job: _Word | None = Field(default=None, pattern=r"^[~/]", description="The job template of a worker.")
    idle_s: float = Field(default=120, ge=0, le=86400, description="How long an unused worker is kept.")
    orphan_s: float = Field(
        default=900, ge=1, le=30 * 86400, description="How long an empty worker waits for its controller."
    )


class HostSettings(_Section):
    slots: int = Field(default=4, ge=0, description="How many agents may run on the host at once.")
    gate_slots: int = Field(default=0, ge=0, description="How many checks may run on the host at once.")
    ak: str = Field(default="ak", min_length=1, description='The launcher: a program, or "builtin".')
    path: list[_Word] = Field(default_factory=list, description="Folders to put in front of the host's PATH.")
    dir: _Word | None = Field(default=None, min_length=1, description="Where the runner keeps its files.")
    ssh: str | None = Field(default=None, max_length=1000, description="An SSH alias, or user@host:port.")
    ssh_config: _Word | None = Field(default=None, min_length=1, description="In place of ~/.ssh/config.")
    connect: list[_Word] | None = Field(
        default=None, min_length=1, description="A command that runs its further arguments on the host."
    )
    nomad: PoolSettings | None = Field(default=None, description="Makes this a pool of hosts on Nomad.")
    silence_s: float = Field(
        default=30, ge=0.1, le=86400, description="How long the link may be silent before it counts as lost."
    )
    abandon_after_s: float | None = Field(
        default=None,
        ge=1,
        le=365 * 86400,
        description="How long it may be away before its runs are given up.",
    )
    include_files: bool = Field(
        default=False, description="Whether another machine is sent the files that .worktreeinclude names."
    )
    spare_mib: int = Field(default=512, ge=0, description="How much disk its unused worktrees may take.")
    sandbox: SandboxSettings = Field(default=SandboxSettings(), description="Overrides `sandbox` by key.")

    @property
    def is_local(self) -> bool:
        return self.ssh is None and self.connect is None and not self.is_pool

    @property
    def is_pool(self) -> bool:
        return self.nomad is not None

    def is_reached_like(self, other: Self) -> bool:
        """Whether the links that were made for `other` serve for these settings too."""
        same_links = {"slots", "gate_slots", "abandon_after_s", "include_files", "spare_mib", "sandbox"}
        ignored: dict[str, Any] = dict.fromkeys(same_links, True) | {"nomad": {"max_workers", "idle_s"}}
        return self.model_dump(exclude=ignored) == other.model_dump(exclude=ignored)

    @model_validator(mode="after")
    def _check_use(self) -> Self:
        if not (self.slots or self.gate_slots):
            raise ValueError("a host with no `slots` and no `gate_slots` runs nothing; raise one of them")
        return self

    @model_validator(mode="after")
    def _check_link(self) -> Self:
        if len(ways := [way for way in ("ssh", "connect", "nomad") if getattr(self, way) is not None]) > 1:
            raise ValueError(f"a host is reached by `{ways[0]}` or by `{ways[1]}`; remove one of them")
        if self.ssh is not None:
            Address.parse(self.ssh)
        elif self.ssh_config is not None:
            raise ValueError("`ssh_config` applies only to a host with `ssh`; add that, or remove this")
        return self
