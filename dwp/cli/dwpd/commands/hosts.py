"""The commands that change which hosts a daemon uses."""

from typing import Annotated

import typer

from dwp.cli.dwpd.arguments import AsJson, report
from dwp.cli.terminal import complain
from dwp.control import client
from dwp.control.session import Session
from dwp.home import state_directory

app = typer.Typer()


@app.command()
def reload(as_json: AsJson = False) -> None:
    """Have the daemon read its hosts and notifiers again. Agents go on."""
    answer = client.ask(state_directory(), "reload").result
    for warning in answer["warnings"]:
        complain(f"warning: {warning}")
    news = [f"{what} {', '.join(answer[what])}" for what in ("added", "changed", "removed") if answer[what]]
    report(answer, f"the settings are reloaded: {'; '.join(news) or 'no host has changed'}", as_json=as_json)


@app.command()
def drain(
    host: Annotated[str, typer.Argument(metavar="HOST", help="A host or a pool in the settings.")],
    undo: Annotated[bool, typer.Option("--undo", help="Give it work again.")] = False,
    as_json: AsJson = False,
) -> None:
    """Let a host finish its agents and checks, and give it no more."""
    with Session(state_directory()) as session:
        answer = session.ask("drain", host=host, undo=undo)
    words = "takes work again" if undo else "gets no more work; `dwpd status` shows what it still runs"
    report(answer, f"{host} {words}", as_json=as_json)
