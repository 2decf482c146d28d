"""The page's addresses."""

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from dwp.cli.dwpd import report
from dwp.cli.dwpd.web.access import Access, Guard
from dwp.cli.dwpd.web.actions.routes import Actions
from dwp.cli.dwpd.web.live import LiveStatus, live_page
from dwp.cli.dwpd.web.pages import conversation, diff, overview, plan, review, task
from dwp.cli.dwpd.web.pages.runs import fragment
from dwp.cli.dwpd.web.problems import not_found, refused
from dwp.errors import DwpError


def new_app(access: Access) -> Starlette:
    actions = Actions(access.owner.token)
    routes = [
        Route("/", live_page(overview.draw)),
        Route("/plans/{plan}", live_page(plan.draw)),
        Route("/plans/{plan}/tasks/{task}", live_page(task.draw)),
        Route("/plans/{plan}/runs/{run}/conversation", fragment(conversation.draw)),
        Route("/plans/{plan}/runs/{run}/diff", fragment(diff.draw)),
        Route("/review", live_page(review.draw)),
        Route("/plans/{plan}/review/{task}", live_page(review.draw)),
        Route("/plans/{plan}/review/{task}/diff", fragment(review.draw_diff)),
        Route("/plans/{plan}/actions/{action}", actions.perform, methods=["POST"]),
        Route("/plans/{plan}/actions/{action}/question", actions.ask, methods=["POST"]),
        Mount("/static", StaticFiles(packages=[("dwp.cli.dwpd.web", "static"), (report.__name__, "static")])),
    ]
    app = Starlette(
        routes=routes,
        middleware=[Middleware(Guard, access)],
        lifespan=actions.lifespan,
        exception_handlers={DwpError: refused, OSError: refused, 404: not_found},
    )
    app.state.status = LiveStatus()
    return app
