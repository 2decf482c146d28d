"""Starting and ending the cooldowns of agents' accounts. Everything here blocks."""

import time

from dwp.record.vocabulary import Cause
from dwp.supervisor.settings import Account
from dwp.supervisor.state.retry.cooldowns import Cooldown, backoff
from dwp.supervisor.store import Store

RESET_MARGIN_S = 60  # Agents give the time to the minute.


def cool_down(
    store: Store,
    account: Account,
    host: str,
    *,
    cause: Cause,
    detail: str,
    resets_at: float | None,
    first_s: float,
) -> None:
    """Without a reset time it is a back-off, which runs that were already under way do not lengthen."""
    now, where = time.time(), host if cause is Cause.LOGIN else ""
    last = next((each for each in store.cooldowns() if (each.account, each.host) == (account, where)), None)
    strikes = 1 if last is None else last.strikes + (last.until <= now)
    if resets_at and resets_at + RESET_MARGIN_S > now:
        until = resets_at + RESET_MARGIN_S
    else:
        until = last.until if last and last.until > now else now + backoff(first_s, strikes)
    store.add_cooldown(Cooldown(account, where, cause, detail, until, strikes))


def note_success(store: Store, account: Account, host: str) -> None:
    """The account works, so its next back-off starts small again."""
    for each in store.cooldowns():
        if each.account == account and each.host in ("", host) and each.until <= time.time():
            store.remove_cooldown(each)


def clear_failed_logins(store: Store) -> None:
    for each in store.cooldowns():
        if each.needs_a_person:
            store.remove_cooldown(each)
