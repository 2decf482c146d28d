"""The requests that the daemon takes. None waits for a plan's agent: the client asks again instead."""

import json
import secrets
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from dwp.control import wire
from dwp.errors import DwpError
from dwp_transports.runner.agents.usage import CONVERSATION_ID

MAX_DAYS = 36_500
MAX_WAIT_S = 20
MAX_OFFSET = 1 << 53


def _absolute(path: str) -> str:
    if not path.startswith("/") or "\0" in path:
        raise ValueError("must be an absolute path")
    return path


Folder = Annotated[str, AfterValidator(_absolute)]
Key = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")]


class _Request(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True)

    sender: str | None = None
    """The delegation that the client runs in, according to the client's environment."""


class Status(_Request):
    op: Literal["status"]


class Progress(_Request):
    """One plan's status, as soon as it is idle or after a moment."""

    op: Literal["progress"]
    plan: Folder
    tasks: bool = True


class Events(_Request):
    """What has changed after the cursor `since`. The answer comes with the first news, or after `wait_s`."""

    op: Literal["events"]
    since: str | None = Field(default=None, max_length=64)
    plan: Folder | None = None
    wait_s: float = Field(default=5, ge=0, le=MAX_WAIT_S)


class SetMode(_Request):
    """`run` is like `submit`, except that a daemon that lasts for one command does not remember it."""

    op: Literal["run", "submit", "pause", "resume"]
    plan: Folder


class SetBranch(_Request):
    """It is no field of `run`, which an older daemon would ignore, and so land on another branch."""

    op: Literal["branch"]
    plan: Folder
    branch: str = Field(min_length=1)


class SubmitAfter(_Request):
    """It is no field of `submit`, which an older daemon would ignore, and so start the plan at once."""

    op: Literal["submit_after"]
    plan: Folder
    after: list[Folder] = Field(min_length=1, max_length=100)


class Stop(_Request):
    op: Literal["stop"]
    cancel: bool = False


class Reload(_Request):
    op: Literal["reload"]


class Drain(_Request):
    op: Literal["drain"]
    host: str
    undo: bool = False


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
    """Without an id, it cancels all of the plan's runs, and pauses the plan unless they are abandoned."""

    op: Literal["cancel"]
    plan: Folder
    id: str | None = None
    abandon: bool = False


class Retry(_Request):
    op: Literal["retry"]
    plan: Folder
    task: str


class Recheck(_Request):
    op: Literal["recheck"]
    plan: Folder
    task: str


class Say(_Request):
    """A request with the `key` of an earlier one records nothing, so it is safe to send again."""

    op: Literal["say"]
    plan: Folder
    task: str
    text: str
    key: Key = Field(default_factory=lambda: secrets.token_hex(8))


class Undo(_Request):
    """A person's word. The client sends it again, with the same `key`, until the answer is `settled`."""

    op: Literal["undo"]
    plan: Folder
    task: str
    authority: str
    marker: str
    key: Key


class Done(_Request):
    op: Literal["done"]
    plan: Folder
    task: str
    authority: str = Field(min_length=1)
    marker: str = Field(min_length=1)
    findings: str = ""
    since: str = ""


class Handover(_Request):
    op: Literal["handover"]
    plan: Folder
    out: Folder


class Adopt(_Request):
    op: Literal["adopt"]
    file: Folder
    repo: Folder
    abandon: bool = False


class TakeOver(_Request):
    op: Literal["take_over"]
    plan: Folder
    branch: str | None = None
    abandon: bool = False


class Diff(_Request):
    op: Literal["diff"]
    plan: Folder
    id: str
    stat: bool = False


class Logs(_Request):
    op: Literal["logs", "steps"]
    plan: Folder
    id: str
    offset: int = Field(default=0, ge=0, le=MAX_OFFSET)
    skip: bool = False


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
    """One part of `dwpd doctor`, answered once it is over. `plan` must be in `repo`."""

    op: Literal["doctor"]
    part: Literal["repository", "hosts", "plan"]
    repo: Folder
    plan: Folder | None = None


class PlannerConversation(BaseModel):
    id: str = Field(pattern=f"^(?:{CONVERSATION_ID})$")
    host: str
    kind: str
    profile: str


class AskPlanner(_Request):
    """One turn of the planner, answered once it is over. It is stopped if the client hangs up."""

    op: Literal["ask_planner"]
    repo: Folder
    brief: str = Field(min_length=1)
    follow_up: str = ""
    conversation: PlannerConversation | None = None


class TryChecks(_Request):
    """Runs commands on a branch, and records nothing. They are stopped if the client hangs up."""

    op: Literal["try_checks"]
    repo: Folder
    commands: list[str]
    branch: str | None = None
    only_in_a_sandbox: bool = True


ReadRequest = Status | Events | Progress | Wait | Logs | Diff
"""These are all that an agent may ask."""
Request = (
    ReadRequest
    | AskPlanner
    | TryChecks
    | Attach
    | Doctor
    | Done
    | Gc
    | SetMode
    | SetBranch
    | SubmitAfter
    | Stop
    | Reload
    | Drain
    | Delegate
    | Cancel
    | Retry
    | Recheck
    | Say
    | Undo
    | Handover
    | Adopt
    | TakeOver
)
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
