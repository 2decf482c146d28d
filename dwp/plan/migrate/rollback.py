"""Undoing a migration. Records of v6 are set aside, never deleted."""

from contextlib import suppress
from pathlib import Path

from dwp.errors import DwpError
from dwp.plan.migrate.progress import MIGRATOR, Marker, Progress
from dwp.plan.migrate.source import FILES, MigrationRefused, still_v5
from dwp.record.files.folder import PlanFolder
from dwp.record.files.lock import PlanLock
from dwp.record.format.encoding import pretty, sync_folder, write_atomic
from dwp.record.ledger import Ledger


def rollback(folder: PlanFolder, *, force: bool = False) -> tuple[Path, str | None]:
    """Returns where the records of v6 are now, and the objection that `force` overrode, if any."""
    progress, objection = Progress(folder), None
    with PlanLock(folder.path).held():
        progress.sweep()
        marker = progress.load()
        if marker.rolled_back:
            return _aside(progress, marker), None
        if not marker.begun:
            raise MigrationRefused(f"{folder.name} has no migration to roll back")
        originals = progress.originals()
        if not marker.rolling_back:
            objection = _later_work(folder, marker)
            if objection and not force:
                raise MigrationRefused(objection, remedy="pass --force to roll back and set that aside")
            # Saved first: once the contract has moved, the question above can no longer be asked.
            marker.rolling_back, marker.rollbacks = True, marker.rollbacks + 1
            progress.save(marker)
        aside = _aside(progress, marker)
        _set_records_aside(progress, marker, aside)
        for name, original in originals.items():
            _restore(folder.path / name, original, aside)
        write_atomic(progress.path / "ROLLED_BACK.json", pretty({"restored": list(FILES)}))
        progress.save(
            Marker(source_digest=marker.source_digest, rolled_back=True, rollbacks=marker.rollbacks)
        )
        return aside, objection


def _aside(progress: Progress, marker: Marker) -> Path:
    return progress.path / f"set_aside_{marker.rollbacks}"


def _later_work(folder: PlanFolder, marker: Marker) -> str | None:
    if not (folder.path / "contract.json").exists() and "contract" not in marker.completed:
        return None
    try:
        events = Ledger(folder).state.events
    except DwpError as error:
        return f"cannot tell what was recorded since the migration: {error.message}"
    if marker.journal_events is not None:
        events = events[marker.journal_events :]
    later = [
        event
        for event in events
        if event.get("actor") != {"kind": MIGRATOR.kind, "identity": MIGRATOR.identity}
        and event["type"] != "journal_repair"
        and (event["type"], event["contract_id"]) != ("approval", marker.contract_id)
    ]
    return f"{len(later)} event(s) were recorded since the migration" if later else None


def _set_records_aside(progress: Progress, marker: Marker, aside: Path) -> None:
    aside.mkdir(exist_ok=True)
    kept = set(marker.v5_files)
    for name in progress.records():
        if name not in kept:
            (aside / name).parent.mkdir(parents=True, exist_ok=True)
            (progress.plan / name).rename(aside / name)
    sync_folder(aside)
    for top in ("contracts", "gates", "views"):
        for path in sorted(progress.plan.glob(f"{top}/**"), reverse=True):
            with suppress(OSError):  # It still holds a file of the v5 plan.
                path.rmdir()


def _restore(path: Path, original: bytes, aside: Path) -> None:
    """A file that is still of v5 stays as it is: a v5 tool may have gone on with the plan."""
    if path.exists():
        if still_v5(path):
            return
        write_atomic(aside / path.name, path.read_bytes())
    write_atomic(path, original)
