"""The commands about single delegations."""

import base64
import codecs
import os
import sys
import time
from typing import Annotated

import typer

from dwp.cli.dwpd.arguments import NEEDS_A_PERSON, AsJson, DelegationId, Plan, TaskId, report
from dwp.cli.dwpd.completion import delegation_ids, plan_names
from dwp.cli.terminal import complain, inert, say
from dwp.control.session import Session
from dwp.control.wire import MAX_REQUEST_BYTES, Json
from dwp.home import state_directory

FOLLOW_POLL_S = 0.2

app = typer.Typer()


@app.command()
def delegate(
    plan: Plan = "latest",
    *,
    task: TaskId,
    read_only: Annotated[bool, typer.Option("--read-only", help="It may look, but change nothing.")] = False,
    prompt: Annotated[
        str, typer.Option(metavar="TEXT", help="Instructions to add; - reads standard input.")
    ] = "",
    as_json: AsJson = False,
) -> None:
    """Launch one delegate and print its id. Its work lands like any other. Exits 5 if it is refused."""
    from dwp.cli.dwpd.selection import find_plan

    folder = str(find_plan(plan))
    if prompt == "-":
        prompt = sys.stdin.buffer.read(MAX_REQUEST_BYTES).decode("utf-8-sig", errors="replace")
    with Session(state_directory()) as session:
        launched = session.ask("delegate", plan=folder, task=task, read_only=read_only, prompt=prompt)
    for warning in launched.pop("warnings"):
        complain(f"warning: {warning}")
    report(launched, launched["id"], as_json=as_json)


@app.command()
def wait(delegation: DelegationId, as_json: AsJson = False) -> None:
    """Wait for a delegation and print its answer. Exits 0 if it completed and any work landed, else 3."""
    from dwp.cli.dwpd.selection import find_delegation
    from dwp.supervisor.results import answer_of

    folder, name = find_delegation(delegation)
    with Session(state_directory()) as session:
        while not (ended := session.ask("wait", plan=str(folder), id=name)).pop("settled"):
            pass
    ended["answer"] = answer_of(folder, name)
    verdict = ": ".join(filter(None, [f"{name} {ended['fate'] or ended['state']}", ended["reason"]]))
    report(ended, f"{verdict}\n\n{ended['answer']}".strip(), as_json=as_json)
    succeeded = ended["fate"] == "landed" or (ended["state"] == "completed" and ended["read_only"])
    raise typer.Exit(0 if succeeded else NEEDS_A_PERSON)


@app.command()
def cancel(
    delegation: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="A delegation's id.", autocompletion=delegation_ids)
    ] = None,
    plan: Annotated[
        str | None,
        typer.Option(metavar="PLAN", help="Cancel all of a plan's, and pause it.", autocompletion=plan_names),
    ] = None,
    abandon: Annotated[
        bool, typer.Option("--abandon", help="Give up a run whose host is away, and launch its task again.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """End a delegation and all its processes. Its work is kept on its branch, and never lands."""
    from dwp.cli.dwpd.selection import find_delegation, find_plan

    if (delegation is None) == (plan is None):
        raise typer.BadParameter("give either an ID or --plan")
    folder, name = find_delegation(delegation) if delegation is not None else (find_plan(plan or ""), None)
    with Session(state_directory()) as session:
        answer = session.ask("cancel", plan=str(folder), id=name, abandon=abandon)

    def told(each: Json) -> str:
        if abandon:
            return (
                f"{each['id']} is abandoned; if {each['host']} returns, its work is fetched but never lands"
            )
        if each["state"] == "launched":
            return f"{each['id']}: the cancellation is pending until {each['host']} confirms it"
        return f"{each['id']} is cancelled" + (f"; its work is on {each['branch']}" if each["branch"] else "")

    lines = [
        *map(told, answer["delegations"]),
        *([f"{folder.name} is paused"] if plan and not abandon else []),
    ]
    report(answer, "\n".join(lines), as_json=as_json)


@app.command()
def retry(plan: Plan = "latest", *, task: TaskId, as_json: AsJson = False) -> None:
    """Delegate a failed or cancelled task again. The contract's caps hold."""
    from dwp.cli.dwpd.selection import find_plan, run_command

    folder = find_plan(plan)
    with Session(state_directory()) as session:
        answer = session.ask("retry", plan=str(folder), task=task)
    then = "" if answer["driven"] else f"; `{run_command(folder)}` launches it"
    report(answer, f"{task} is ready again{then}", as_json=as_json)


@app.command()
def logs(
    delegation: DelegationId,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the run ends.")] = False,
) -> None:
    """Print what a delegate's agent has written."""
    from dwp.cli.dwpd.selection import find_delegation

    folder, name = find_delegation(delegation)
    decoder, offset = codecs.getincrementaldecoder("utf-8")(errors="backslashreplace"), 0
    with Session(state_directory()) as session:
        while True:
            chunk = session.ask("logs", plan=str(folder), id=name, offset=offset)
            data = base64.b64decode(chunk["data"])
            offset += len(data)
            over = not data and (chunk["ended"] or not follow)
            print(inert(decoder.decode(data, final=over)), end="", flush=True)
            if over:
                return
            if not data:
                time.sleep(FOLLOW_POLL_S)


@app.command()
def attach(delegation: DelegationId) -> None:
    """Open an interactive delegate's Herdr pane in this terminal."""
    from dwp.cli.dwpd.selection import find_delegation

    folder, name = find_delegation(delegation)
    with Session(state_directory()) as session:
        argv = session.ask("attach", plan=str(folder), id=name)["argv"]
    os.execvp(argv[0], argv)


@app.command()
def diff(
    delegation: DelegationId,
    stat: Annotated[bool, typer.Option("--stat", help="Only the files and their sizes.")] = False,
) -> None:
    """Show what a delegate has committed. Once it has ended, that is all its work."""
    from dwp.cli.dwpd.diff import diff_of
    from dwp.cli.dwpd.selection import find_delegation

    patch = diff_of(*find_delegation(delegation), stat=stat)
    if sys.stdout.isatty():
        say(patch)
    elif patch:
        sys.stdout.buffer.write(os.fsencode(patch) + b"\n")  # `git apply` needs the exact bytes.
