"""The command that serves the live page."""

from typing import Annotated

import typer

from dwp.cli.dwpd.arguments import AsJson
from dwp.cli.dwpd.web import require_libraries

app = typer.Typer()


@app.command()
def web(
    port: Annotated[int, typer.Option(min=0, max=65535, help="By default, a free one.")] = 0,
    origin: Annotated[
        list[str] | None, typer.Option(metavar="URL", help="Where a reverse proxy shows the page.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Serve a live page on loopback, to watch, review and steer."""
    require_libraries()
    from dwp.cli.dwpd.web.server import serve_page

    serve_page(port=port, origins=origin or [], as_json=as_json)
