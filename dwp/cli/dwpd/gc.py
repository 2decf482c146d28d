"""`dwpd gc`."""

import math
from collections import defaultdict

import typer

from dwp.cli.dwpd.arguments import report
from dwp.control.messages import MAX_DAYS
from dwp.control.session import Session
from dwp.home import state_directory
from dwp.wording import listed


def collect(*, older_than_days: float | None, dry_run: bool, as_json: bool) -> None:
    if older_than_days is not None and (math.isnan(older_than_days) or not 0 <= older_than_days <= MAX_DAYS):
        raise typer.BadParameter(f"give a number of days from 0 to {MAX_DAYS}", param_hint="--older-than")
    with Session(state_directory()) as session:
        answer = session.ask("gc", older_than_days=older_than_days, dry_run=dry_run)
    lines = [] if answer["removed"] else ["nothing to remove"]
    for verb, key in ("would remove" if dry_run else "removed", "removed"), ("kept", "kept"):
        groups = defaultdict(list)
        for each in answer[key]:
            groups[each["kind"], each["where"], each["reason"]].append(each["name"])
        for (kind, where, reason), names in groups.items():
            lines.append(f"{verb} {kind} {listed(names, 3)} ({where})" + (f": {reason}" if reason else ""))
    report(answer, "\n".join(lines), as_json=as_json)
