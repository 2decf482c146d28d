"""Choosing among the accounts that the operator listed, with the help of a host's `ak`."""

from collections.abc import Sequence

from dwp_transports.hosts.host import Host


class Round:
    """One batch of dispatches. Make a new one for each batch."""

    async def choose_profile(self, host: Host, kind: str, usable: Sequence[str], *, owner: str) -> str:
        return usable[0]


async def choose_profile(host: Host, kind: str, usable: Sequence[str], *, owner: str) -> str:
    return await Round().choose_profile(host, kind, usable, owner=owner)


async def release_lease(host: Host, kind: str, profile: str, *, owner: str) -> None:
    """Give an account back."""
