"""The view `overview`."""

from dwp.cli.dwpd.web.visit import Visit


def draw(visit: Visit) -> str:
    return visit.render("frame.html")
