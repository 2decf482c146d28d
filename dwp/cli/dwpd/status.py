"""`dwpd status`."""

import json
from contextlib import suppress
from pathlib import Path

from dwp.cli.plan_labels import label_of
from dwp.cli.terminal import complain
from dwp.control import client
from dwp.control.wire import Json
from dwp.errors import DwpError
from dwp.home import state_directory


def show_status(selector: str | None, *, live: bool, as_json: bool) -> None:
    status = gather(selector)
    for warning in warnings_in(status):
        complain(warning)
    if live:
        from dwp.cli.dwpd.watch import watch

        watch(lambda: gather(selector) if as_json else labelled(gather(selector)), as_json=as_json)
    elif as_json:
        print(json.dumps(status, indent=2))
    else:
        from dwp.cli.dwpd import display

        display.show(display.new_console(), display.overview(labelled(status)))


def warnings_in(status: Json) -> list[str]:
    return list(dict.fromkeys(f"warning: {each}" for plan in status["plans"] for each in plan["warnings"]))


def labelled(status: Json) -> Json:
    """For a person to read: where plans share a name, each also shows its repository."""
    folders = [Path(plan["folder"]) for plan in status["plans"]]
    plans = [plan | {"plan": label_of(Path(plan["folder"]), folders)} for plan in status["plans"]]
    return status | {"plans": plans}


def gather(selector: str | None) -> Json:
    """Ask the daemon about the plans that it has, and read the records of any other."""
    live = from_the_daemon()
    if live and live["daemon"]["resident"] and selector is None:
        return live
    from dwp.cli.dwpd.selection import all_plans, find_plan

    status = _of_plans([find_plan(selector)] if selector else all_plans(), live)
    if selector and not status["plans"][0]["tasks"]:
        raise DwpError(status["plans"][0]["reason"])
    return status


def from_the_daemon() -> Json | None:
    with suppress(client.NoDaemon, client.DaemonLost):
        return client.ask(state_directory(), "status").result
    return None


def _of_plans(folders: list[Path], live: Json | None) -> Json:
    from dwp.supervisor.store import Store
    from dwp.supervisor.views.status import from_records

    supervised = {plan["folder"] for plan in live["plans"]} & set(map(str, folders)) if live else set()
    stored = from_records([each for each in folders if str(each) not in supervised], Store(state_directory()))
    if live is None:
        return stored
    return live | {
        key: [each for each in live[key] if each["folder"] in supervised] + stored[key]
        for key in ("plans", "delegations")
    }
