"""Reading the run that an address names. Unlike a `Session`, this never becomes the daemon."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from dwp.cli.dwpd.web.open_plans import current_plan
from dwp.cli.dwpd.web.visit import Visit, folder_of
from dwp.control import client
from dwp.control.wire import Json
from dwp.home import state_directory
from dwp.record.runs import Run
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp.supervisor.operations import own_delegation


def fragment(draw: Callable[[Visit], str]) -> Callable[[Request], Response]:
    """A piece of a page that a script fetches. It needs no status, and `draw` may block."""
    return lambda request: HTMLResponse(draw(Visit(request, {})))


@contextmanager
def run_in(visit: Visit) -> Iterator[tuple[PlanContext, Run]]:
    named = visit.request.path_params
    with current_plan(folder_of(named["plan"])) as plan:
        yield plan, own_delegation(plan, named["run"])


def ask_daemon(op: str, /, **arguments: object) -> Json:
    return client.ask(state_directory(), op, lambda _: None, **arguments).result
