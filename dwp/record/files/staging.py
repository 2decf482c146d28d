"""A revision's way into `contracts/`: staged under a name that no reader takes for live, then renamed.

Both steps need the plan's lock.
"""

from pathlib import Path

from dwp.record.errors import RecordError
from dwp.record.files.folder import PlanFolder
from dwp.record.format.contract import Contract, load_contract
from dwp.record.format.encoding import pretty, sync_folder, write_atomic
from dwp.record.state import PlanState


def stage(folder: PlanFolder, state: PlanState, revised: Contract) -> None:
    """This replaces a staged revision that was never approved: nothing rests on that one."""
    pending = _pending(folder, revised)
    if pending.exists():
        staged = load_contract(pending)
        if staged.id != revised.id and state.approval_of(staged.id):
            raise RecordError(
                f"another revision {staged.revision} is approved, but its amendment was interrupted",
                remedy=f"finish it first, by amending with --contract {pending}",
            )
    if not folder.revision_files():
        pending.parent.mkdir(exist_ok=True)
        sync_folder(folder.path)
        write_atomic(_final(folder, state.contract), (folder.path / "contract.json").read_bytes())
    write_atomic(pending, pretty(revised.stamped()))


def switch(folder: PlanFolder, revised: Contract) -> None:
    final = _pending(folder, revised).rename(_final(folder, revised))
    sync_folder(final.parent)


def _final(folder: PlanFolder, contract: Contract) -> Path:
    return folder.path / "contracts" / f"contract.r{contract.revision}.json"


def _pending(folder: PlanFolder, contract: Contract) -> Path:
    final = _final(folder, contract)
    return final.with_name(f".{final.name}.pending")
