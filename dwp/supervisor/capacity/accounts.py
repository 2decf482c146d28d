"""Agents' accounts, and parking one that is spent or logged out. A park is shared by all lanes."""

import time
from collections.abc import Iterable, Sequence

from dwp.supervisor.settings import Account
from dwp.supervisor.store import Cooldown, Store

RESET_MARGIN_S = 60  # Agents give the time to the minute.
LONGEST_BACKOFF_S = 3600
PARKING_CAUSES = ("usage_limit", "login")


def backoff(first_s: float, strikes: int) -> float:
    return float(min(first_s * 2 ** min(strikes - 1, 30), max(first_s, LONGEST_BACKOFF_S)))


def park_on(parks: Iterable[Cooldown], account: Account, host: str, now: float) -> Cooldown | None:
    """A usage limit holds on every host, and a failed login only where it was met."""
    held = (
        each for each in parks if each.account == account and each.host in ("", host) and each.until > now
    )
    return max(held, key=lambda each: each.until, default=None)


def soonest_free(
    parks: Sequence[Cooldown], accounts: Iterable[Account], hosts: Sequence[str], now: float
) -> Cooldown | None:
    """The park worth waiting for, if no account can be used on any host."""
    found = [park_on(parks, account, host, now) for account in accounts for host in hosts]
    if not all(found):
        return None
    return min(filter(None, found), key=lambda each: (each.cause == "login", each.until), default=None)


def describe(park: Cooldown) -> str:
    if park.cause == "login":
        return f"{park.account} cannot log in on {park.host}: {park.detail}"
    until = time.strftime("%b %d %H:%M:%S", time.localtime(park.until))
    return f"{park.account} is at its usage limit, and parked until {until}"


def park(
    store: Store,
    account: Account,
    host: str,
    *,
    cause: str,
    detail: str,
    resets_at: float | None,
    first_s: float,
) -> None:
    """Without a reset time it is a back-off, which runs that were already under way do not lengthen."""
    now, where = time.time(), host if cause == "login" else ""
    last = next((each for each in store.parks() if (each.account, each.host) == (account, where)), None)
    strikes = 1 if last is None else last.strikes + (last.until <= now)
    if resets_at and resets_at + RESET_MARGIN_S > now:
        until = resets_at + RESET_MARGIN_S
    else:
        until = last.until if last and last.until > now else now + backoff(first_s, strikes)
    store.park(Cooldown(account, where, cause, detail, until, strikes))


def note_success(store: Store, account: Account, host: str) -> None:
    """The account works, so its next back-off starts small again."""
    for each in store.parks():
        if each.account == account and each.host in ("", host) and each.until <= time.time():
            store.unpark(each)


def clear_failed_logins(store: Store) -> None:
    for each in store.parks():
        if each.cause == "login":
            store.unpark(each)
