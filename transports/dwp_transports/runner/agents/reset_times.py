"""When a spent account can be used again, by what its CLI reported. Times are seconds since the epoch.

Adapters import this late, since the launcher never needs it and its own imports are slow.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, time, timedelta, timezone, tzinfo
from email.utils import parsedate_to_datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

# Prose drops the seconds, and a run ends a little after its last words. A time so recent is not tomorrow's.
JUST_PASSED_S = 120
# No window is longer than a month, so a reset beyond this has been misread.
HORIZON_DAYS = 40

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_PROSE = re.compile(
    r"\b(?:resets|try again at) "
    rf"(?:(?P<month>{'|'.join(_MONTHS)}) (?P<day>\d\d?)(?:st|nd|rd|th)?,? (?:(?P<year>\d{{4}}),? )?(?:at )?)?"
    r"(?P<hour>1[0-2]|0?[1-9])(?::(?P<minute>[0-5]\d))? ?(?P<half>[ap])m\b"
    r"(?: \((?P<zone>[\w+/-]{1,64})\))?",
    re.IGNORECASE | re.ASCII,
)


def from_prose(message: str, *, after: float, utc_offset_s: float | None) -> float | None:
    """The next time that fits a message, in the zone that it names, else the host's."""
    said = _PROSE.search(message)
    if not said or not (zone := _zone(said["zone"], utc_offset_s)):
        return None
    clock = time(int(said["hour"]) % 12 + 12 * (said["half"].lower() == "p"), int(said["minute"] or 0))
    yesterday = datetime.fromtimestamp(after, zone).date() - timedelta(days=1)
    days = [yesterday + timedelta(days=count) for count in range(HORIZON_DAYS + 2)]
    if said["month"]:
        named = _MONTHS.index(said["month"].lower()) + 1, int(said["day"])
        days = [day for day in days if (day.month, day.day) == named]
    if said["year"]:
        days = [day for day in days if day.year == int(said["year"])]
    # When clocks go back, one reading comes twice.
    moments = (datetime.combine(day, clock.replace(fold=n), zone).timestamp() for day in days for n in (0, 1))
    return next((max(moment, after) for moment in moments if moment > after - JUST_PASSED_S), None)


def from_headers(headers: Mapping[str, object], *, after: float) -> float | None:
    """The latest time that the headers of a refused request name."""
    values = {name.lower(): str(value) for name, value in headers.items()}
    moments = []
    for name, origin, unit_s in (
        ("anthropic-ratelimit-unified-reset", 0, 1),
        ("retry-after", after, 1),
        ("retry-after-ms", after, 0.001),
    ):
        with suppress(KeyError, ValueError):
            moments.append(origin + float(values[name]) * unit_s)
    with suppress(KeyError, ValueError, OverflowError):
        moments.append(parsedate_to_datetime(values["retry-after"]).timestamp())
    return max((each for each in moments if after <= each <= after + HORIZON_DAYS * 86400), default=None)


def _zone(name: str | None, utc_offset_s: float | None) -> tzinfo | None:
    if name:
        with suppress(ZoneInfoNotFoundError, ValueError, OSError):
            return ZoneInfo(name)
    return None if utc_offset_s is None else timezone(timedelta(seconds=utc_offset_s))
