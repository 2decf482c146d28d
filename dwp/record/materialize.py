"""Turning a draft into a plan: manifest, contract, approval. Run again, it finishes what is missing."""

from typing import NamedTuple

from dwp.record.errors import RecordError
from dwp.record.files.folder import MAX_MANIFEST_BYTES, PlanFolder
from dwp.record.files.leftovers import sweep
from dwp.record.files.lock import DEFAULT_WAIT_S, PlanLock
from dwp.record.format.contract import Contract, load_contract, parse_contract
from dwp.record.format.encoding import JsonObject, pretty, read_json, write_atomic
from dwp.record.format.events import Actor
from dwp.record.ledger import Ledger
from dwp.record.rules.append_rules import new_event
from dwp.record.rules.contract_rules import chain_problems, draft_problems

_USE_ANOTHER = "materialize the draft that it was made from, or use a new plan folder"


class Materialized(NamedTuple):
    contract: Contract
    approval: JsonObject
    resumed: bool  # The approval was already there.


def materialize(
    folder: PlanFolder,
    draft: JsonObject,
    *,
    authority: str,
    mechanism: str,
    note: str | None = None,
    source: str = "the draft",
    wait_s: float = DEFAULT_WAIT_S,
) -> Materialized:
    """`source` names the draft in errors. Nothing is written for a draft or an approval that is not valid."""
    contract = parse_contract({key: draft[key] for key in draft if key != "contract_id"}, source=source)
    if problems := draft_problems(contract) + chain_problems(contract, []):
        raise RecordError(f"{source}: {'; '.join(problems)}")
    if contract.plan != folder.name:
        raise RecordError(
            f"{source}: `plan` is {contract.plan}, but the folder is {folder.name}",
            remedy="make them the same",
        )
    folder.options_of(contract)
    approval = {"authority": authority, "mechanism": mechanism, "plan_digest": folder.plan_digest()}
    new_event(contract, 1, "approval", approval, Actor("human", authority), note)

    with PlanLock(folder.path).held(wait_s):
        sweep(folder.path)
        _write_identity(folder, contract)
    ledger = Ledger(folder, wait_s=wait_s)
    with ledger.locked():
        resumed = ledger.state.approved
        return Materialized(contract, ledger.approve(approval, note=note), resumed)


def manifest_of(contract: Contract) -> JsonObject:
    """What `manifest.json` holds in a plan that begins with this contract."""
    return {
        "schema": contract.generation.manifest_url,
        "plan": contract.plan,
        "contract": {"id": contract.id, "path": "contract.json"},
    }


def _write_identity(folder: PlanFolder, contract: Contract) -> None:
    manifest_path, contract_path = folder.path / "manifest.json", folder.path / "contract.json"
    if manifest_path.exists() and not _points_to(
        read_json(manifest_path, limit=MAX_MANIFEST_BYTES), contract
    ):
        remedy = f"{_USE_ANOTHER}; a v5 plan needs `dwp migrate`"
        raise RecordError(f"{manifest_path} points to another contract or generation", remedy=remedy)
    if (folder.path / "contracts").exists():
        raise RecordError(
            f"{folder.name} already has revisions in contracts/", remedy="change it by amendment"
        )
    if contract_path.exists() and load_contract(contract_path).id != contract.id:
        raise RecordError(f"{contract_path} is another contract, and is never replaced", remedy=_USE_ANOTHER)
    for path, document in ((manifest_path, manifest_of(contract)), (contract_path, contract.stamped())):
        if not path.exists():
            write_atomic(path, pretty(document))


def _points_to(manifest: object, contract: Contract) -> bool:
    match manifest:
        case {"schema": contract.generation.manifest_url, "contract": {"id": contract.id}}:
            return True
    return False
