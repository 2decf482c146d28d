"""The setting `sandbox`, which a host may also have of its own."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

_Folder = Annotated[str, Field(pattern=r"^(/|~/|~$)[^\x00]*$")]


class SandboxSettings(BaseModel):
    model_config = ConfigDict(frozen=True, strict=True, extra="forbid")

    enabled: bool = False
    network: Literal["host", "private"] = "host"
    allow_hosts: list[str] = Field(default_factory=list, description="What a private network may reach.")
    read: list[_Folder] = Field(default_factory=list, description="Further folders that may be read.")
    write: list[_Folder] = Field(default_factory=list, description="Further folders that may be written.")

    def under(self, of_host: "SandboxSettings") -> Self:
        """These settings, with the keys that the host has of its own laid over them."""
        return self.model_copy(update=of_host.model_dump(exclude_unset=True))
