"""Asking a host whether it can make a sandbox."""

from pydantic import BaseModel, Field

from dwp_transports.hosts.host import Host


class Obstacle(BaseModel):
    cause: str = Field(max_length=1000)
    remedy: str = Field(max_length=1000)


async def why_no_sandbox(host: Host, *, private_network: bool) -> Obstacle | None:
    answer = (await host.ask("try_sandbox", private_network=private_network).get()).header
    return host.parse(Obstacle, answer) if "cause" in answer else None
