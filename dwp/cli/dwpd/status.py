"""`dwpd status`."""

import json

from dwp.cli.dwpd import display
from dwp.cli.dwpd.selection import all_plans, find_plan
from dwp.cli.terminal import complain
from dwp.errors import DwpError
from dwp.home import state_directory
from dwp.supervisor.status import from_records
from dwp.supervisor.store import Store


def show_status(selector: str | None, *, as_json: bool) -> None:
    status = from_records([find_plan(selector)] if selector else all_plans(), Store(state_directory()))
    if selector and not status["plans"][0]["tasks"]:
        raise DwpError(status["plans"][0]["reason"])
    for warning in dict.fromkeys(warning for plan in status["plans"] for warning in plan["warnings"]):
        complain(f"warning: {warning}")
    if as_json:
        print(json.dumps(status, indent=2))
    else:
        display.show(display.new_console(), display.overview(status))
