"""The commands that start and stop the daemon, and that submit, pause and resume its plans."""

import sys
import time
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Annotated

import typer

from dwp.cli.dwpd.arguments import AsJson, Branch, HumanNote, Plan, report
from dwp.cli.dwpd.extras import require_extra
from dwp.cli.terminal import complain, ending_signals, say
from dwp.control import client
from dwp.control.session import Session, refuse_delegates
from dwp.errors import DwpError
from dwp.home import state_directory

app = typer.Typer()


@app.command()
def serve() -> None:
    """Be the daemon, in the foreground. It logs JSON lines to standard error."""
    import asyncio

    import anyio

    from dwp.control import server
    from dwp.control.logs import log_to
    from dwp.control.service import readiness

    announce = readiness()
    refuse_delegates()
    log_to(sys.stderr)

    async def until_signalled() -> None:
        stopping = anyio.Event()
        for each in ending_signals():
            asyncio.get_running_loop().add_signal_handler(each, stopping.set)
        await server.serve(state_directory(), resident=True, stopping=stopping, on_ready=announce)

    with _metrics():
        anyio.run(until_signalled)


def _metrics() -> AbstractContextManager[None]:
    from dwp.supervisor.settings import load_settings

    if (port := load_settings(None)[0].metrics_port) is None:
        return nullcontext()
    require_extra("metrics", needed_by="the setting dwpd.metrics_port")
    from dwp.control.metrics import serving_metrics

    return serving_metrics(state_directory(), port)


@app.command()
def herdr(
    host: Annotated[str, typer.Argument(metavar="[HOST]", help="A host that is this machine.")] = "local",
) -> None:
    """Be the Herdr server of dwpd's panes, for a service manager."""
    from dwp.supervisor.settings import load_settings
    from dwp_transports.hosts import directory_of
    from dwp_transports.interactive.server import become_herdr_server
    from dwp_transports.runner.util.commands import ProbeFailed

    settings = load_settings(None)[0].hosts.get(host)
    if settings is None or not settings.is_local:
        raise DwpError(f"{host} is not this machine in dwpd.hosts", remedy="name a host that is")
    try:
        become_herdr_server(directory_of(host, settings, state_directory()), settings.path)
    except ProbeFailed as error:
        raise DwpError(
            error.reason, remedy=f"install Herdr, or add its folder to dwpd.hosts.{host}.path"
        ) from error


@app.command()
def submit(
    plan: Plan = "latest",
    branch: Branch = None,
    after: Annotated[
        list[str] | None,
        typer.Option(metavar="PLAN", help="Start once this plan, of any repository, is complete."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Give the daemon a plan, which it runs until it is complete."""
    from dwp.cli.dwpd.selection import all_plans, find_plan
    from dwp.cli.plan_labels import label_of

    earlier = [str(find_plan(each)) for each in after or ()]
    if branch is not None:
        client.ask(state_directory(), "branch", plan=str(find_plan(plan)), branch=branch)
    if earlier:
        plans = [*all_plans(), *map(Path, earlier)]
        done = f"submitted to start after {', '.join(label_of(Path(each), plans) for each in earlier)}"
        _hand_over("submit_after", plan, done, as_json=as_json, after=earlier)
    else:
        _hand_over("submit", plan, "submitted", as_json=as_json)


@app.command()
def pause(plan: Plan = "latest", as_json: AsJson = False) -> None:
    """Launch nothing more for a plan. What is in flight finishes and lands."""
    from dwp.cli.dwpd.selection import find_plan

    with Session(state_directory()) as session:
        paused = session.ask("pause", plan=str(find_plan(plan)))
    report(paused, f"{paused['plan']} is paused", as_json=as_json)


@app.command()
def resume(plan: Plan = "latest", as_json: AsJson = False) -> None:
    """Go on with a paused plan. The settings are read again, and refused launches tried again."""
    from dwp.cli.dwpd.selection import find_plan, run_command

    try:
        _hand_over("resume", plan, "resumed", as_json=as_json)
    except client.NoDaemon as error:
        remedy = f"start one with `dwpd serve`, or go on without one: {run_command(find_plan(plan))}"
        raise DwpError(error.message, remedy=remedy) from error


@app.command()
def consent(
    plan: Plan = "latest",
    authority: Annotated[str, typer.Option(metavar="WHO", help="Who gives it.")] = "operator",
    human_note: HumanNote = None,
    task: Annotated[str | None, typer.Option(help="Only the checkpoints that name this task.")] = None,
) -> None:
    """Record your go-ahead for a contract's checkpoints."""
    from dwp.cli.authority import human_marker
    from dwp.cli.dwpd.selection import find_plan
    from dwp.plan.consent import awaited, awaited_by, give
    from dwp.plan.create.task_file import task_id
    from dwp.record.files.folder import PlanFolder
    from dwp.record.ledger import Ledger
    from dwp.record.rules.task_rules import declared_task

    ledger = Ledger(PlanFolder(find_plan(plan)))
    if task is not None:
        task = declared_task(ledger.state.contract, task_id(task)).id
    if checkpoints := awaited_by(ledger.state, task) if task else awaited(ledger.state):
        say("\n".join(["The contract asks for your go-ahead:", *(f"  - {each}" for each in checkpoints)]))
        give(ledger, checkpoints, authority=authority, marker=human_marker(human_note))
    say(f"{task or ledger.folder.name} has every go-ahead that it asks for")


def _hand_over(op: str, plan: str, done: str, *, as_json: bool, **more: object) -> None:
    from dwp.cli.dwpd.selection import find_plan

    daemon, lane = client.ask(state_directory(), op, plan=str(find_plan(plan)), **more)
    if not daemon["resident"]:
        complain("warning: this daemon ends with the command that started it; `dwpd serve` would go on")
    for warning in lane["warnings"]:
        complain(f"warning: {warning}")
    where = f"{lane['base']} by pull request" if lane.get("base") else lane["branch"]
    report(lane, f"{lane['plan']} is {done}, and lands on {where}", as_json=as_json)


@app.command()
def stop(
    cancel: Annotated[bool, typer.Option("--cancel", help="Cancel every delegation first.")] = False,
    as_json: AsJson = False,
) -> None:
    """End the daemon. Agents go on, and the next daemon picks them up."""
    import psutil

    daemon, stopped = client.ask(state_directory(), "stop", cancel=cancel)
    # Wait for its end, so that the next daemon finds the state directory free.
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(daemon["pid"])
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.01)
    for warning in stopped["warnings"]:
        complain(f"warning: {warning}")
    ended = f"{len(stopped['delegations'])} delegations were cancelled" if cancel else "agents go on"
    report(stopped, f"the daemon has stopped; {ended}", as_json=as_json)
