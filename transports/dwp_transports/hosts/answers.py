"""The shapes that a runner's answers must have, since nothing from a host is trusted."""

from typing import Annotated

from pydantic import BaseModel, Field

from dwp_transports.runner.util import file_bundle
from dwp_transports.runner.util.frames import MAX_PAYLOAD
from dwp_transports.runs import Pulse

_Word = Annotated[str, Field(max_length=4096, pattern=r"^[^\x00-\x1f\x7f-\x9f]*$")]


class Greeting(BaseModel):
    worktrees: str = Field(max_length=4096, pattern=r"^/[^\x00-\x1f\x7f-\x9f]*$")


class Probed(BaseModel):
    exit_code: int = Field(ge=-255, le=255)
    stdout_size: int = Field(ge=0, le=MAX_PAYLOAD)
    timed_out: bool
    truncated: bool


class Reserved(BaseModel):
    address: str = Field(pattern=r"^local:[A-Za-z0-9]{1,32}:[A-Za-z0-9]{1,32}$")


class Focused(BaseModel):
    argv: list[_Word] = Field(min_length=1, max_length=16)


class Pulses(BaseModel):
    pulses: dict[str, Pulse]


class PlanChanges(BaseModel):
    files: list[tuple[_Word, Annotated[int, Field(ge=0)], bool]] = Field(max_length=file_bundle.MAX_FILES)
    lent: dict[str, str]
