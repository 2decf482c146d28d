"""The commands that move a plan to another controller."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from dwp.cli.dwpd.arguments import AsJson, Branch, Plan, report
from dwp.control.session import Session
from dwp.home import state_directory

app = typer.Typer()


@app.command()
def handover(
    out: Annotated[Path, typer.Option(metavar="FILE", help="The file to write.")],
    plan: Plan = "latest",
    as_json: AsJson = False,
) -> None:
    """Give up a running plan, and write the file with which another controller adopts it."""
    from dwp.cli.dwpd.selection import find_plan

    folder = find_plan(plan)
    with Session(state_directory()) as session:
        answer = session.ask("handover", plan=str(folder), out=str(out.absolute()))
    text = (
        f"Wrote {out}. This machine no longer runs {folder.name}.\n"
        f"Copy the file to the other machine, and run this in its clone: dwpd adopt {shlex.quote(out.name)}"
    )
    report(answer, text, as_json=as_json)


@app.command()
def adopt(
    source: Annotated[str, typer.Argument(metavar="FILE", help="A handover file, or with --force a plan.")],
    force: Annotated[bool, typer.Option("--force", help="Take a plan over from a dead controller.")] = False,
    abandon: Annotated[
        bool, typer.Option("--abandon", help="Give up the hosts and runs that cannot be reached from here.")
    ] = False,
    branch: Branch = None,
    as_json: AsJson = False,
) -> None:
    """Take the lead of a plan that another controller was running."""
    from dwp.cli.dwpd.selection import find_plan
    from dwp.supervisor.git import Repository

    if force:
        op, arguments = "take_over", {"plan": str(find_plan(source)), "branch": branch}
    elif branch:
        raise typer.BadParameter("a handover file names its own branch", param_hint="--branch")
    else:
        repo = Repository.around(Path.cwd()).path
        op, arguments = "adopt", {"file": str(Path(source).absolute()), "repo": str(repo)}
    with Session(state_directory()) as session:
        answer = session.ask(op, abandon=abandon, **arguments)
    text = f"This controller leads {Path(answer['plan']).name}, at epoch {answer['epoch']}."
    if not answer["driven"]:
        text += f" Next: dwpd run {shlex.quote(answer['plan'])}"
    report(answer, text, as_json=as_json)
