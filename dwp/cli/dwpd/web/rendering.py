"""The page's templates."""

from dwp.cli.dwpd.report.rendering import templates_of
from dwp.cli.dwpd.web.actions import table

_TEMPLATES = templates_of("dwp.cli.dwpd.web")
_TEMPLATES.globals["actions"] = table
_TEMPLATES.tests["awaiting_review"] = table.awaits_review


def render(template: str, **values: object) -> str:
    return _TEMPLATES.get_template(template).render(**values)
