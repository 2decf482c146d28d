"""The setting `sandbox`, which a host may also have of its own."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from dwp_transports.runner.network.allow_list import LOOPBACK, MAX_LOOPBACK_PORTS, parse_entry

_Folder = Annotated[str, Field(pattern=r"^(/|~/|~$)[^\x00]*$")]


def _checked_hosts(entries: list[str]) -> list[str]:
    if sum(parse_entry(each).host in LOOPBACK for each in entries) > MAX_LOOPBACK_PORTS:
        raise ValueError(f"at most {MAX_LOOPBACK_PORTS} ports of the loopback may be listed")
    return entries


_Hosts = Annotated[list[str], AfterValidator(_checked_hosts)]


class SandboxSettings(BaseModel):
    model_config = ConfigDict(frozen=True, strict=True, extra="forbid")

    enabled: bool = False
    network: Literal["host", "private"] = "host"
    allow_hosts: _Hosts = Field(default_factory=list, description="What a private network may reach.")
    read: list[_Folder] = Field(default_factory=list, description="Further folders that may be read.")
    write: list[_Folder] = Field(default_factory=list, description="Further folders that may be written.")

    def under(self, of_host: "SandboxSettings") -> Self:
        """These settings, with the keys that the host has of its own laid over them."""
        return self.model_copy(update=of_host.model_dump(exclude_unset=True))
