"""The commands that run a plan, show it, and tidy up after it."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from dwp.cli.dwpd.arguments import PLAN_HELP, WITHOUT_PYDANTIC, AsJson, Branch, HumanNote, Plan, PlanOption

app = typer.Typer()


@app.command()
def run(
    plan: Plan = "latest",
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only show the waves, their hosts, and what will wait.")
    ] = False,
    branch: Branch = None,
    as_json: AsJson = False,
) -> None:
    """Run a plan, and show its progress.

    It needs no daemon, and uses one that is up. Exits 0 when the plan is complete, 3 when it needs a
    person, and 1 on an error. Ctrl-C leaves agents running, and running the plan again picks them up.
    """
    from dwp.cli.dwpd.selection import find_plan

    if dry_run:
        from dwp.cli.dwpd.dry_run import show_forecast

        show_forecast(find_plan(plan), branch, as_json=as_json)
    else:
        from dwp.cli.dwpd.run import run_plan

        raise typer.Exit(run_plan(find_plan(plan), branch=branch, as_json=as_json))


@app.command("raise")
def raise_limit(
    limit: Annotated[str, typer.Argument(metavar="LIMIT", help="Its id in status, or its key in [budget].")],
    amount: Annotated[
        float | None, typer.Argument(metavar="[AMOUNT]", help="The new limit. By default, as much again.")
    ] = None,
    plan: PlanOption = None,
    human_note: HumanNote = None,
    as_json: AsJson = False,
) -> None:
    """Raise one of a plan's limits, and go on with the plan.

    If `dwpd serve` is running, it goes on there. If not, this command runs the plan as `dwpd run` does.
    """
    from dwp.cli.dwpd.steering.limits import raise_and_go_on

    raise typer.Exit(raise_and_go_on(limit, amount, plan, human_note=human_note, as_json=as_json))


class _CompletedLikeRun(TyperCommand):
    """For a command whose PLAN is not declared."""

    def shell_complete(self, ctx: Any, incomplete: str) -> list[Any]:
        plan = ctx.parent.command.commands["run"].params[0]
        return [*super().shell_complete(ctx, incomplete), *plan.shell_complete(ctx, incomplete)]


@app.command(
    cls=_CompletedLikeRun,
    context_settings={"allow_extra_args": True, **WITHOUT_PYDANTIC},
    options_metavar="[OPTIONS] [PLAN]",
    epilog=f"PLAN: {PLAN_HELP}",
)
def status(
    context: typer.Context,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Keep it up to date, on one screen.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show what needs a person, and where every task stands."""
    from dwp.cli.dwpd.status import show_status

    if len(context.args) > 1:
        context.fail("Name one plan, or none to see them all.")
    show_status(context.args[0] if context.args else None, live=watch, as_json=as_json)


@app.command()
def report(
    plan: Plan = "latest",
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="In place of report.html in the plan's folder.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write one HTML page of what happened, and print its path."""
    from dwp.cli.dwpd.report import write_report
    from dwp.cli.dwpd.selection import find_plan

    write_report(find_plan(plan), out, as_json=as_json)


@app.command()
def gc(
    older_than: Annotated[
        float | None, typer.Option(metavar="DAYS", help="In place of the setting keep_days.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    as_json: AsJson = False,
) -> None:
    """Remove the branches of landed work, old logs and leftovers. Unlanded work always stays."""
    from dwp.cli.dwpd.gc import collect

    collect(older_than_days=older_than, dry_run=dry_run, as_json=as_json)
