"""One entry of the setting `hosts`."""

from pydantic import BaseModel, ConfigDict, Field


class HostSettings(BaseModel):
    model_config = ConfigDict(frozen=True, strict=True, extra="forbid")

    slots: int = Field(default=4, ge=1, description="How many agents may run on the host at once.")
    ak: str = Field(default="ak", min_length=1, description='The launcher: a program, or "builtin".')
    path: list[str] = Field(default_factory=list, description="Folders to put in front of the host's PATH.")
    dir: str | None = Field(default=None, min_length=1, description="Where the runner keeps its files.")
