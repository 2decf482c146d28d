"""The page's addresses."""

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from dwp.cli.dwpd import report
from dwp.cli.dwpd.web.access import Access, Guard
from dwp.cli.dwpd.web.actions.routes import Actions
from dwp.cli.dwpd.web.live import LiveStatus, live_page
from dwp.cli.dwpd.web.pages import conversation, diff, overview, plan, review, task
from dwp.cli.dwpd.web.pages.runs import fragment
from dwp.cli.terminal import inert
from dwp.errors import DwpError


def new_app(access: Access) -> Starlette:
    actions = Actions(access.owner_token)
    routes = [
        Route("/", live_page(overview.draw)),
        Route("/plans/{plan}", live_page(plan.draw)),
        Route("/plans/{plan}/tasks/{task}", live_page(task.draw)),
        Route("/plans/{plan}/runs/{run}/conversation", fragment(conversation.draw)),
        Route("/plans/{plan}/runs/{run}/diff", fragment(diff.draw)),
        Route("/review", live_page(review.draw)),
        Route("/plans/{plan}/review/{task}", live_page(review.draw)),
        Route("/plans/{plan}/actions/{action}", actions.perform, methods=["POST"]),
        Route("/plans/{plan}/actions/{action}/question", actions.ask, methods=["POST"]),
        Mount("/static", StaticFiles(packages=[("dwp.cli.dwpd.web", "static"), (report.__name__, "static")])),
    ]
    app = Starlette(
        routes=[Mount(access.root, routes=routes)],
        middleware=[Middleware(Guard, access)],
        lifespan=actions.lifespan,
        exception_handlers={DwpError: _refusal, OSError: _refusal},
    )
    app.state.root, app.state.status = access.root, LiveStatus()
    return app


def _refusal(_: Request, error: Exception) -> Response:
    return PlainTextResponse(inert(str(error)), status_code=409)
