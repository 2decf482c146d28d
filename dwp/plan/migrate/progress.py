"""`migration_v5/`: how far a migration has come, and the backup that undoes it."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict

from dwp.plan.migrate.source import FILES, MAX_FILE_BYTES, MigrationRefused, checked
from dwp.record.files import leftovers
from dwp.record.files.folder import PlanFolder
from dwp.record.format.encoding import pretty, read_json, sha256_hex, sync_folder, write_atomic
from dwp.record.format.events import Actor

MIGRATOR = Actor("helper", "dwp-migrate")

_RECORDS = (
    "contract.json",
    "contracts/**/*",
    "journal.ndjson",
    "journal-archive-*.ndjson",
    "journal-torn-*.bin",
    "evidence.jsonl",
    "gates/**/*",
    "views/**/*",
)


class Marker(BaseModel):
    """`PHASE.json`. The reference pack reads it too, and ignores the last three fields."""

    model_config = ConfigDict(strict=True, defer_build=True)

    type: Literal["dwp-migration-phase"] = "dwp-migration-phase"
    source_digest: str = ""
    completed: list[str] = []
    backup_digests: dict[str, str] = {}
    contract_id: str = ""
    authority: str = ""
    journal_events: int | None = None
    rolled_back: bool = False
    v5_files: list[str] = []  # Named like records of v6, but there before the migration.
    rolling_back: bool = False
    rollbacks: int = 0

    @property
    def begun(self) -> bool:
        return bool(self.completed) and not self.rolled_back


class Progress:
    """Use it under the plan's lock."""

    def __init__(self, folder: PlanFolder) -> None:
        self.plan = folder.path
        self.path = folder.path / "migration_v5"
        self.backup = self.path / "backup"
        self._marker = self.path / "PHASE.json"

    def load(self) -> Marker:
        if not self._marker.exists():
            return Marker()
        return checked(Marker, read_json(self._marker, limit=MAX_FILE_BYTES), self._marker)

    def save(self, marker: Marker, *, phase: str | None = None) -> None:
        if phase and phase not in marker.completed:
            marker.completed.append(phase)
        write_atomic(self._marker, pretty(marker.model_dump(exclude_none=True)))

    def back_up(self) -> dict[str, str]:
        """Copy the v5 files, read the copies back, and return their digests."""
        self.backup.mkdir(exist_ok=True)
        sync_folder(self.plan)
        originals = {name: (self.plan / name).read_bytes() for name in FILES}
        for name, data in originals.items():
            write_atomic(self.backup / name, data)
        digests = {name: sha256_hex(data) for name, data in originals.items()}
        write_atomic(self.backup / "BACKUP.json", pretty(digests))
        self.originals()
        return digests

    def originals(self) -> dict[str, bytes]:
        """The bytes of the v5 files, from a backup that has just been verified."""
        digests = read_json(self.backup / "BACKUP.json", limit=MAX_FILE_BYTES)
        originals = {}
        for name in FILES:
            path = self.backup / name
            data = path.read_bytes() if path.is_file() else None
            if data is None or not isinstance(digests, dict) or digests.get(name) != sha256_hex(data):
                raise MigrationRefused(
                    f"the backup {path} is missing or does not match BACKUP.json",
                    remedy="restore it from a copy",
                )
            originals[name] = data
        return originals

    def records(self) -> list[str]:
        """The plan's files that are named like records of v6, the contract first."""
        found = (path for pattern in _RECORDS for path in sorted(self.plan.glob(pattern)))
        return [str(path.relative_to(self.plan)) for path in found if not path.is_dir()]

    def sweep(self) -> None:
        """Remove what a write that was killed left behind."""
        for folder in filter(Path.is_dir, [self.plan, self.path, *self.path.glob("*")]):
            leftovers.sweep(folder)
