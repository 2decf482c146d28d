"""The templates that the report and the live page share. Whatever is put into one stays text."""

from datetime import datetime

import jinja2
from markupsafe import Markup

from dwp.cli.dwpd import display
from dwp.cli.terminal import inert
from dwp.wording import duration

_REPORT = "dwp.cli.dwpd.report"


def templates_of(package: str) -> jinja2.Environment:
    """Those in the package's folder `templates`, and the report's."""
    folders = [(package, "templates"), (_REPORT, "templates"), (_REPORT, ".")]
    templates = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(*each) for each in folders]),
        autoescape=True,
        auto_reload=False,
        finalize=_as_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"moment": _moment, "duration": duration, "state": display.state_in_words}
    templates.globals["display"] = display
    return templates


def _as_text(value: object) -> object:
    """Escaping leaves controls that reorder text, and lone surrogates."""
    return inert(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _moment(seconds: float, form: str = "%Y-%m-%d %H:%M:%S %Z") -> str:
    return datetime.fromtimestamp(seconds).astimezone().strftime(form)
