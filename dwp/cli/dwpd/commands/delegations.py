"""The commands about single delegations."""

import os
import sys
from typing import Annotated

import typer

from dwp.cli.dwpd.arguments import NEEDS_A_PERSON, AsJson, DelegationId, Plan, PlanOption, TaskId, report
from dwp.cli.dwpd.completion import delegation_ids, plan_names
from dwp.cli.terminal import complain, read_input, say
from dwp.control.session import Session
from dwp.control.wire import MAX_REQUEST_BYTES
from dwp.home import state_directory

RunOrTask = Annotated[
    str,
    typer.Argument(
        metavar="TASK",
        help="A task's name, for its latest run; or a run's id, or the start of one.",
        autocompletion=delegation_ids,
    ),
]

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
    from dwp.plan.create.task_file import task_id

    folder, task = str(find_plan(plan)), task_id(task)
    if prompt == "-":
        prompt = read_input("the prompt", max_bytes=MAX_REQUEST_BYTES).decode("utf-8-sig", errors="replace")
    with Session(state_directory()) as session:
        launched = session.ask("delegate", plan=folder, task=task, read_only=read_only, prompt=prompt)
    for warning in launched.pop("warnings"):
        complain(f"warning: {warning}")
    report(launched, launched["id"], as_json=as_json)


@app.command()
def wait(delegation: DelegationId, as_json: AsJson = False) -> None:
    """Wait for a delegation and print its answer. Exits 0 if it completed and any work landed, else 3."""
    from dwp.cli.dwpd.selection import find_delegation
    from dwp.cli.dwpd.steering import runs

    folder, name = find_delegation(delegation)
    with Session(state_directory()) as session:
        ended = runs.wait(session, folder, name)
    report(*runs.with_answer(folder, ended), as_json=as_json)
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
    from dwp.cli.dwpd.steering import runs

    if (delegation is None) == (plan is None):
        raise typer.BadParameter("give either an ID or --plan")
    folder, name = find_delegation(delegation) if delegation is not None else (find_plan(plan or ""), None)
    with Session(state_directory()) as session:
        cancelled = runs.cancel(session, folder, name, abandon=abandon)
    report(*cancelled, as_json=as_json)


@app.command()
def retry(plan: Plan = "latest", *, task: TaskId, as_json: AsJson = False) -> None:
    """Delegate a failed or cancelled task again. The contract's caps hold."""
    from dwp.cli.dwpd.selection import find_plan
    from dwp.cli.dwpd.steering import runs
    from dwp.plan.create.task_file import task_id

    folder = find_plan(plan)
    with Session(state_directory()) as session:
        retried = runs.retry(session, folder, task_id(task))
    report(*retried, as_json=as_json)


@app.command()
def logs(
    delegation: RunOrTask,
    plan: PlanOption = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the run ends.")] = False,
    raw: Annotated[bool, typer.Option("--raw", help="The agent's own output, as a pipe gets it.")] = False,
    readable: Annotated[bool, typer.Option("--readable", help="The readable form, even in a pipe.")] = False,
) -> None:
    """Show what an agent has said, run and edited."""
    from dwp.cli.dwpd.logs import show_logs
    from dwp.cli.dwpd.selection import find_run

    if raw and readable:
        raise typer.BadParameter("give either --raw or --readable")
    show_logs(
        *find_run(delegation, plan), readable=readable or (sys.stdout.isatty() and not raw), follow=follow
    )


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
    delegation: RunOrTask,
    plan: PlanOption = None,
    stat: Annotated[bool, typer.Option("--stat", help="Only the files and their sizes.")] = False,
) -> None:
    """Show what an agent has changed, even while it works."""
    from dwp.cli.dwpd.diff import diff_of
    from dwp.cli.dwpd.selection import find_run

    with Session(state_directory()) as session:
        patch = diff_of(session, *find_run(delegation, plan, writing=True), stat=stat, warn=complain)
    if sys.stdout.isatty():
        say(patch)
    elif patch:
        sys.stdout.buffer.write(os.fsencode(patch) + b"\n")  # `git apply` needs the exact bytes.
