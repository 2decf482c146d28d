"""Asking a host who leads a plan, and claiming the lead there."""

from pydantic import BaseModel, Field

from dwp_transports.hosts.host import Host
from dwp_transports.runs import CommitId


class Lead(BaseModel, frozen=True):
    epoch: int = Field(ge=0, lt=10**9)
    controller: str = Field(pattern=r"^dwpd:\w{1,64}$")
    machine: str = Field(pattern=r"^[A-Za-z0-9._-]{1,64}$")


class Origin(BaseModel):
    """What a host keeps with a run, so that a controller whose journal lacks the launch can record it."""

    plan: str
    lead: Lead
    task: str = Field(max_length=200)
    role: str = Field(max_length=20)
    tip: CommitId
    prompt_digest: str = Field(pattern=r"^sha256:[0-9a-f]{64}$")


class KnownRun(BaseModel):
    id: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,199}$")
    origin: Origin
    base: CommitId
    kind: str = Field(max_length=200)
    profile: str = Field(max_length=200)
    interactive: bool
    started_at: float


class Answer(BaseModel):
    lead: Lead | None
    runs: list[KnownRun] = []


async def read_lead(host: Host, plan: str) -> Lead | None:
    """None while the plan's lead has never changed."""
    return host.parse(Answer, (await host.ask("read_lead", plan=plan).get()).header).lead


async def claim_lead(host: Host, plan: str, lead: Lead) -> Answer:
    """Only a higher epoch replaces the host's. The answer has whichever lead holds afterwards."""
    return host.parse(Answer, (await host.ask("claim_lead", plan=plan, lead=lead.model_dump()).get()).header)
