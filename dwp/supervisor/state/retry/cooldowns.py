"""An account that is at its usage limit or logged out cools down: no plan launches on it for a while."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from dwp.record.vocabulary import Cause
from dwp.supervisor.settings import Account
from dwp.wording import local_time

LONGEST_BACKOFF_S = 3600


class Cooldown(NamedTuple):
    account: Account
    host: str  # It is empty for a usage limit, which holds on every host.
    cause: str
    detail: str
    until: float
    strikes: int

    @property
    def needs_a_person(self) -> bool:
        return self.cause == Cause.LOGIN

    def __str__(self) -> str:
        if self.needs_a_person:
            return f"{self.account} cannot log in on {self.host}: {self.detail}"
        return f"{self.account} is at its usage limit, and parked until {local_time(self.until)}"


def backoff(first_s: float, strikes: int) -> float:
    return float(min(first_s * 2 ** min(strikes - 1, 30), max(first_s, LONGEST_BACKOFF_S)))


def cooldown_of(cooldowns: Iterable[Cooldown], account: Account, host: str, now: float) -> Cooldown | None:
    held = (
        each for each in cooldowns if each.account == account and each.host in ("", host) and each.until > now
    )
    return max(held, key=lambda each: each.until, default=None)


def soonest_over(
    cooldowns: Sequence[Cooldown], accounts: Iterable[Account], hosts: Sequence[str], now: float
) -> Cooldown | None:
    """The cooldown that is worth waiting for, if no account can be used on any host."""
    found = [cooldown_of(cooldowns, account, host, now) for account in accounts for host in hosts]
    if not all(found):
        return None
    return min(filter(None, found), key=lambda each: (each.needs_a_person, each.until), default=None)
