"""Which plan a command line means."""

import difflib
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from dwp.cli.plan_labels import fits, label_of
from dwp.cli.selection import plans_here, select_plan
from dwp.control import client
from dwp.errors import DwpError
from dwp.home import state_directory
from dwp.plan.create.task_file import task_id
from dwp.record.files.catalogue import list_plans
from dwp.record.files.folder import PlanFolder, PlanNotFound
from dwp.record.ledger import Ledger
from dwp.record.vocabulary import Role
from dwp.supervisor.state.next_commands import Next
from dwp.supervisor.store import Store


def find_plan(selector: str) -> Path:
    """Try it as a folder, then as a plan of this repository, then as the name or label of a known plan."""
    try:
        return _canonical(select_plan(selector).path)
    except PlanNotFound:
        plans = all_plans()
        known = [folder for folder in plans if fits(selector, folder)]
        known = known or Store(state_directory()).plans_named(selector)  # Its folder may have gone.
        if not known:
            raise
        if len(known) > 1:
            labels = ", ".join(shlex.quote(label_of(folder, [*plans, *known])) for folder in known)
            raise DwpError(
                f"{len(known)} plans are named {selector}", remedy=f"name one of {labels}"
            ) from None
        return known[0]


def run_command(folder: Path) -> str:
    """The command that runs this plan from any folder."""
    return Next.RUN.spelt(plan=Store(state_directory()).selector_of(folder))


def how_to_go_on(folder: Path) -> str:
    return f"To go on with the plan: {run_command(folder)}"


def find_task(name: str, plan: str | None) -> tuple[Ledger, str]:
    """A plan's ledger, and the id of the task that is named, with or without `T-`, or that has this run."""
    ledger = Ledger(PlanFolder(find_plan(plan or "latest")))
    tasks, run = ledger.state.contract.task_by_id, ledger.state.runs.get(name)
    for task in name, task_id(name), run and run.task:
        if task and task in tasks:
            return ledger, task
    (nearest,) = difflib.get_close_matches(task_id(name)[:100], tasks, n=1, cutoff=0)
    raise DwpError(
        f"{ledger.folder.name} has no task {name!r:.80}; the nearest is {nearest}",
        remedy="name that one, or another plan with --plan",
    )


def all_plans() -> list[Path]:
    """The plans that dwpd has run, and those of the repository we are in that it could run."""
    here = [_canonical(folder) for folder in list_plans(plans_here()) if (folder / "contract.json").exists()]
    known = [folder for folder in Store(state_directory()).plans() if folder.exists()]
    return list(dict.fromkeys([*known, *here]))


def find_delegation(wanted: str) -> tuple[Path, str]:
    """The plan and the full id of the one delegation whose id is, or starts with, `wanted`."""
    found = list({each for each in all_delegations() if each[1].startswith(wanted)})
    found = [each for each in found if each[1] == wanted] or found
    if len(found) != 1:
        raise DwpError(
            f"{len(found)} delegations match {wanted!r}", remedy="`dwpd status --json` lists their ids"
        )
    return found[0]


def find_run(name: str, plan: str | None, *, writing: bool = False) -> tuple[Path, str]:
    """The latest run of the task that is named, or else the run whose id starts so, in any plan."""
    try:
        ledger, task = find_task(name, plan)
    except DwpError as no_task:
        try:
            return find_delegation(name)
        except DwpError:
            if plan is None:
                raise
            raise no_task from None
    if name in ledger.state.runs:
        return ledger.folder.path, name
    runs = [run for run in ledger.state.runs_of(task) if run.role.writes or not writing]
    # A review is of the author's work, so it is shown only while it is under way.
    runs = [run for run in runs if run.role is not Role.REVIEWER or run.end is None]
    if not runs:
        raise DwpError(f"no agent has worked on {task} yet", remedy="`dwpd status` says what it waits for")
    return ledger.folder.path, max(runs, key=lambda run: run.launch["seq"]).id


def all_delegations() -> Iterator[tuple[Path, str]]:
    """A daemon still knows the delegations of a plan whose journal has been damaged or removed."""
    supervised = set()
    with suppress(client.NoDaemon, client.DaemonLost):
        for each in client.ask(state_directory(), "status").result["delegations"]:
            supervised.add(folder := Path(each["folder"]))
            yield folder, each["id"]
    for folder in set(all_plans()) - supervised:
        with suppress(DwpError):
            yield from ((folder, name) for name in Ledger(PlanFolder(folder)).state.runs)


def _canonical(folder: Path) -> Path:
    """One name for each plan. Only the repository's path is resolved, since `.dwp` may be a link."""
    root = PlanFolder(folder).repo_root
    return root.resolve() / folder.relative_to(root)
