"""An export: a copy of a plan that holds all it cites, so that it can be verified with no repository."""

import hashlib
import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import BaseModel, ValidationError

from dwp.record.errors import RecordError
from dwp.record.evidence.fingerprints import file_digest, inside
from dwp.record.files.folder import EXPORT_MANIFEST, PlanFolder
from dwp.record.files.journal import ARCHIVE_NAME
from dwp.record.format.encoding import MIB, OBJECT_ID, JsonObject, pretty, read_json, sha256_hex, write_atomic
from dwp.record.ledger import Ledger
from dwp.record.runs import Run
from dwp.record.state import PlanState
from dwp.record.vocabulary import Mark

MAX_EXPORT_MANIFEST_BYTES = 256 * MIB


class ExportManifest(BaseModel, frozen=True):
    export_version: Literal[1]
    plan: str
    contract_id: str
    exported_by: str
    files: dict[str, str]
    """The digest of each file, by its path in the export."""
    evidence: dict[str, str]
    """Where each cited file is in the export, by the path that the journal gives."""
    missing_evidence: list[str] = []


class Citation(NamedTuple):
    path: str
    event: JsonObject


class Sources:
    """Where to find what a plan cites: in its folder and repository, or for an export only in itself."""

    def __init__(self, folder: PlanFolder) -> None:
        self._folder = folder
        self.export = _read_manifest(folder.path / EXPORT_MANIFEST)

    def file(self, cited: str) -> Path | None:
        if self.export:
            return self.member(self.export.evidence.get(cited, ""))
        return self._folder.cited_file(cited)

    def member(self, name: str) -> Path | None:
        """A file that is really inside the folder."""
        path = self._folder.path / name
        return path if _is_file(path) and inside(self._folder.path, path) else None

    def commit(self, commit: str) -> bytes | None:
        """The commit's object. Its id is its hash, so even a copy proves which tree it has."""
        if not OBJECT_ID.fullmatch(commit):
            return None
        if self.export:
            file = self.member(_commit_name(commit))
            body = file.read_bytes() if file else b""
        else:
            body = subprocess.run(
                ["git", "--no-replace-objects", "cat-file", "commit", commit],
                cwd=self._folder.repo_root,
                stdin=subprocess.DEVNULL,
                capture_output=True,
            ).stdout
        digest = hashlib.new("sha1" if len(commit) == 40 else "sha256", b"commit %d\0%b" % (len(body), body))
        return body if digest.hexdigest() == commit else None


def citations(state: PlanState) -> Iterator[Citation]:
    """Every file that an event names as evidence, as a control's log or as a delegation's result."""
    for event in state.events:
        legs = (event.get("old_leg"), event.get("new_leg"))
        logs = (leg.get("log") for leg in legs if isinstance(leg, dict))
        paths = (event.get("evidence_path"), event.get("result_path"), *logs)
        for path in dict.fromkeys(each for each in paths if isinstance(each, str)):
            yield Citation(path, event)


def landings(state: PlanState) -> Iterator[tuple[Run, str]]:
    """Each delegation that dwpd landed, with its commit."""
    for delegation in state.runs.values():
        if mark := delegation.marks.get(Mark.LANDED):
            yield delegation, mark.detail


def export(ledger: Ledger, destination: Path) -> JsonObject:
    """Fill a new or empty folder, and return its manifest. That is written last, to mark it whole."""
    folder, sources = ledger.folder, Sources(ledger.folder)
    _check_destination(folder, destination)
    files: dict[str, str] = {}

    def put(name: str, content: Path | bytes) -> None:
        if name not in files:
            target = destination / name
            target.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, Path):
                shutil.copyfile(content, target)
            else:
                target.write_bytes(content)
            files[name] = file_digest(target)

    # Only the records must be of one moment. Logs can be large, and are written before they are cited.
    with ledger.locked():
        contract = ledger.state.contract
        cited = sorted({citation.path for citation in citations(ledger.state)})
        commits = [commit for _, commit in landings(ledger.state)]
        put("state.json", pretty(ledger.snapshot()))
        patterns = ("manifest.json", "contract.json", "contracts/*.json", "journal*.ndjson", "evidence.jsonl")
        for file in (file for pattern in patterns for file in folder.path.glob(pattern)):
            put(file.relative_to(folder.path).as_posix(), file)
    for name in _companions(folder):
        put(name, folder.path / name)

    evidence = {}
    for path in cited:
        if found := sources.file(path):
            name = Path(os.path.relpath(found, folder.path)).as_posix()
            if name not in files:
                name = f"exported/evidence/{sha256_hex(ascii(path).encode())[:16]}/{found.name}"
                put(name, found)
            evidence[path] = name
    for commit in commits:
        if body := sources.commit(commit):
            put(_commit_name(commit), body)

    manifest = ExportManifest(
        export_version=1,
        plan=contract.plan,
        contract_id=contract.id,
        exported_by=contract.generation.ledger_identity,
        files=files,
        evidence=evidence,
        missing_evidence=[path for path in cited if path not in evidence],
    ).model_dump(exclude_defaults=True)
    write_atomic(destination / EXPORT_MANIFEST, pretty(manifest))
    return manifest


def _check_destination(folder: PlanFolder, destination: Path) -> None:
    if inside(folder.path, destination):
        raise RecordError(f"{destination} is inside the plan's folder", remedy="export to a place outside it")
    # What is there already would be overwritten, or be a link that leads the copies elsewhere.
    if destination.exists() and (not destination.is_dir() or any(destination.iterdir())):
        raise RecordError(f"{destination} is not an empty folder", remedy="export to a new or empty one")


def _companions(folder: PlanFolder) -> Iterator[str]:
    """The folder's files, but for records, the lock, half-written files and links out of the repository."""
    for parent, subfolders, names in os.walk(folder.path):
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        for file in (Path(parent, name) for name in names if not name.startswith(".")):
            name = file.relative_to(folder.path).as_posix()
            record = name == EXPORT_MANIFEST or name.startswith("contracts/") or ARCHIVE_NAME.fullmatch(name)
            if (
                not record
                and _is_file(file)
                and (inside(folder.path, file) or inside(folder.repo_root, file))
            ):
                yield name


def _commit_name(commit: str) -> str:
    return f"exported/commits/{commit}"


def _is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 - Path.is_file raises on a name that is too long


def _read_manifest(path: Path) -> ExportManifest | None:
    if not path.exists():
        return None
    try:
        return ExportManifest.model_validate(read_json(path, limit=MAX_EXPORT_MANIFEST_BYTES))
    except ValidationError as error:
        raise RecordError(
            f"{path} is not an export manifest of version 1", remedy="export again with `dwp ledger export`"
        ) from error
