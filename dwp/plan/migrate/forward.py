"""Previewing and migrating. The marker is saved after each phase, and every phase can be repeated."""

from dwp.plan.migrate.mapping import PREVIEW_PATH, Mapping, map_plan
from dwp.plan.migrate.progress import MIGRATOR, Marker, Progress
from dwp.plan.migrate.source import MAX_FILE_BYTES, MigrationRefused, read_source, still_v5
from dwp.record.files.folder import PlanFolder
from dwp.record.files.lock import PlanLock
from dwp.record.format.contract import Contract, load_contract
from dwp.record.format.encoding import JsonObject, pretty, read_json, write_atomic
from dwp.record.format.events import Actor
from dwp.record.ledger import Ledger
from dwp.record.materialize import manifest_of
from dwp.record.rules.append_rules import new_event

_START_OVER = "run `dwp migrate rollback`, then preview and migrate again"


def preview(folder: PlanFolder) -> JsonObject:
    """Write `PREVIEW.json`, and return what it holds."""
    progress = Progress(folder)
    with PlanLock(folder.path).held():
        if progress.load().begun:
            raise MigrationRefused(
                f"{folder.name} is migrated, or partly so",
                remedy="`dwp migrate migrate` finishes that, and `dwp migrate rollback` undoes it",
            )
        document = _map_live_plan(folder).preview()
        progress.path.mkdir(exist_ok=True)
        write_atomic(folder.path / PREVIEW_PATH, pretty(document))
        return document


def migrate(folder: PlanFolder, *, authority: str, note: str | None = None) -> Marker:
    progress = Progress(folder)
    note = note or "migration from v5, approved after its preview"
    with PlanLock(folder.path).held():
        progress.sweep()
        marker = progress.load()
        if marker.rolling_back:
            raise MigrationRefused(f"a rollback of {folder.name} was cut short", remedy=_START_OVER)
        if marker.begun and "project" in marker.completed:
            return marker
        mapping = _map_backup(folder, progress) if marker.begun else _map_live_plan(folder)
        _require_preview(mapping, resuming=marker.begun)
        contract = mapping.contract(authority)
        approval = {
            "authority": authority,
            "mechanism": "pre_authorization",
            "plan_digest": mapping.source.digest,
        }
        # An event that the writer would refuse must stop us while the plan is still whole.
        new_event(contract, 1, "approval", approval, Actor("human", authority), note)
        for event_type, fields in mapping.history():
            new_event(contract, 1, event_type, fields, MIGRATOR)

        if not marker.begun:
            marker = Marker(
                source_digest=mapping.source.digest,
                backup_digests=progress.back_up(),
                contract_id=contract.id,
                authority=authority,
                v5_files=progress.records(),
                rollbacks=marker.rollbacks,
            )
            progress.save(marker, phase="backup")
        elif marker.contract_id != contract.id:
            raise MigrationRefused(
                f"this migration was begun for another contract, with --authority {marker.authority!r}",
                remedy=f"give that authority, or {_START_OVER}",
            )
        _write_identity(progress, marker, contract)

    ledger = Ledger(folder)
    with ledger.locked():
        if progress.load() != marker:
            raise MigrationRefused(
                "another `dwp migrate` is at work on this plan", remedy="run this one again"
            )
        if "journal" not in marker.completed:
            ledger.approve(approval, note=note)
            for event_type, fields in mapping.history():
                last = ledger.import_event(event_type, fields, actor=MIGRATOR)
            marker.journal_events = last["seq"]
            progress.save(marker, phase="journal")
        ledger.project()
        progress.save(marker, phase="project")
    return marker


def _map_live_plan(folder: PlanFolder) -> Mapping:
    source = read_source(folder.path, folder.name)
    for name in ("contract.json", "contracts", "journal.ndjson"):
        if (folder.path / name).exists():
            raise MigrationRefused(
                f"{folder.name} has a v5 manifest, but also {name}",
                remedy="move that out of the plan's folder",
            )
    return map_plan(folder, source)


def _map_backup(folder: PlanFolder, progress: Progress) -> Mapping:
    """Unless a v5 tool has gone on with the plan since, whose work the swap would overwrite."""
    for name, original in progress.originals().items():
        path = folder.path / name
        if still_v5(path) and path.read_bytes() != original:
            raise MigrationRefused(f"{path} has changed since it was backed up", remedy=_START_OVER)
    return map_plan(folder, read_source(progress.backup, folder.name))


def _require_preview(mapping: Mapping, *, resuming: bool) -> None:
    path = mapping.folder.path / PREVIEW_PATH
    remedy = _START_OVER if resuming else "run `dwp migrate preview` and read it first"
    if not path.exists():
        raise MigrationRefused(f"{mapping.folder.name} has no preview", remedy=remedy)
    if read_json(path, limit=8 * MAX_FILE_BYTES) != mapping.preview():
        raise MigrationRefused("the plan or its evidence has changed since the preview", remedy=remedy)


def _write_identity(progress: Progress, marker: Marker, contract: Contract) -> None:
    path = progress.plan / "contract.json"
    if path.exists() and load_contract(path).id != contract.id:
        raise MigrationRefused(f"{path} is another contract, and is never replaced", remedy=_START_OVER)
    for phase, document in (("contract", contract.stamped()), ("manifest", manifest_of(contract))):
        if phase not in marker.completed:
            write_atomic(progress.plan / f"{phase}.json", pretty(document))
            progress.save(marker, phase=phase)
