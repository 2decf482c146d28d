"""The requests that the daemon takes. None waits for an agent's task: a client that wants to asks again."""

import json
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from dwp.control import wire
from dwp.errors import DwpError

MAX_DAYS = 36_500


def _absolute(path: str) -> str:
    if not path.startswith("/") or "\0" in path:
        raise ValueError("must be an absolute path")
    return path


Folder = Annotated[str, AfterValidator(_absolute)]


class _Request(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True)

    sender: str | None = None
    """The delegation that the client runs in, by its environment."""


class Status(_Request):
    op: Literal["status"]


class Progress(_Request):
    """One plan's status, as soon as it is idle or after a moment."""

    op: Literal["progress"]
    plan: Folder
    tasks: bool = True


class Steer(_Request):
    """`run` is `submit`, but a daemon that lasts for one command does not remember it."""

    op: Literal["run", "submit", "pause", "resume"]
    plan: Folder


class Stop(_Request):
    op: Literal["stop"]
    cancel: bool = False


class Delegate(_Request):
    op: Literal["delegate"]
    plan: Folder
    task: str
    read_only: bool = False
    prompt: str = ""


class Wait(_Request):
    op: Literal["wait"]
    plan: Folder
    id: str


class Cancel(_Request):
    """Without an id, everything of the plan's, which is also paused unless its runs are abandoned."""

    op: Literal["cancel"]
    plan: Folder
    id: str | None = None
    abandon: bool = False


class Retry(_Request):
    op: Literal["retry"]
    plan: Folder
    task: str


class Logs(_Request):
    op: Literal["logs"]
    plan: Folder
    id: str
    offset: int = Field(default=0, ge=0)


class Attach(_Request):
    op: Literal["attach"]
    plan: Folder
    id: str


class Gc(_Request):
    """Without `older_than_days`, each plan's `keep_days` holds."""

    op: Literal["gc"]
    older_than_days: float | None = Field(default=None, ge=0, le=MAX_DAYS)
    dry_run: bool = False


class Doctor(_Request):
    """One part of a rehearsal, answered once it is over. `plan` must be in `repo`."""

    op: Literal["doctor"]
    part: Literal["repository", "hosts", "plan"]
    repo: Folder
    plan: Folder | None = None


Request = Attach | Doctor | Gc | Status | Progress | Steer | Stop | Delegate | Wait | Cancel | Retry | Logs
_REQUESTS: TypeAdapter[Request] = TypeAdapter(Annotated[Request, Field(discriminator="op")])


def parse(line: bytes) -> Request:
    try:
        message = json.loads(line)
        if not isinstance(message, dict) or message.get("version") != wire.VERSION:
            raise DwpError(f"this daemon speaks version {wire.VERSION}", remedy="restart it after an upgrade")
        return _REQUESTS.validate_python(message)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        raise DwpError(f"bad request: {'.'.join(map(str, first['loc']))}: {first['msg'][:200]}") from error
    except (ValueError, RecursionError) as error:
        raise DwpError("bad request: it is not a line of JSON") from error
