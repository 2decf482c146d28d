"""`dwpd raise`."""

from contextlib import suppress

from dwp.cli.authority import ask_for_word, authority_in
from dwp.cli.dwpd.arguments import NEEDS_A_PERSON, report
from dwp.cli.dwpd.run import run_plan
from dwp.cli.dwpd.selection import find_plan
from dwp.cli.terminal import complain
from dwp.control import client
from dwp.control.session import refuse_delegates
from dwp.home import state_directory
from dwp.plan.create.raise_limit import limit_named, new_amount, raise_limit
from dwp.plan.origin import is_from_a_task_file, task_file_of
from dwp.record.files.folder import PlanFolder
from dwp.record.format.contract import Limit
from dwp.record.ledger import Ledger


def raise_and_go_on(
    name: str, wanted: float | None, plan: str | None, *, human_note: str | None, as_json: bool
) -> int:
    refuse_delegates()
    ledger = Ledger(folder := PlanFolder(find_plan(plan or "latest")))
    row = limit_named(ledger.state, name)
    limit, amount = row.limit, new_amount(row, wanted)
    complain(preview(folder, limit, amount))
    if not (marker := ask_for_word("An amendment", human_note)):
        return NEEDS_A_PERSON
    raise_limit(ledger, limit.id, amount, authority=authority_in(folder.repo_root), marker=marker)
    if advice := reminder(ledger):
        complain(advice)
    with suppress(client.NoDaemon, client.DaemonLost):
        if client.ask(state_directory(), "status").result["daemon"]["resident"]:
            # `submit` would also forget the plans that this one comes after.
            submitted = client.ask(state_directory(), "run", plan=str(folder.path)).result
            report(submitted, f"The daemon goes on with {folder.name}.", as_json=as_json)
            return 0
    return run_plan(folder.path, as_json=as_json)


def preview(folder: PlanFolder, limit: Limit, amount: float) -> str:
    return f"In {folder.name}, {limit.id} will go from {limit.limit:,.15g} to {amount:,.15g} {limit.unit}."


def reminder(ledger: Ledger) -> str | None:
    if not is_from_a_task_file(ledger.state.contract):
        return None
    return f"Change [budget] in {task_file_of(ledger.folder)} too, or your next amendment will undo this."
