"""Telling a plan that `dwpd create` made from any other. A contract has no field for that."""

import json
from pathlib import Path

from dwp.record.files.folder import PlanFolder
from dwp.record.format.contract import Contract
from dwp.record.format.encoding import write_atomic

TASK_FILE_BOUNDARIES = "The files that the tasks name, in this repository."
_NOTE = ".task-file.json"  # It is hidden, so that an export leaves out a path of this machine.


def is_from_a_task_file(contract: Contract) -> bool:
    return contract.authorization.boundaries == TASK_FILE_BOUNDARIES


def generated_task_file(folder: PlanFolder) -> Path:
    """Where dwpd writes the tasks that came from a sentence, a checklist or issues."""
    return folder.path / "tasks.toml"


def named_from(repo_root: Path, file: Path) -> Path:
    """One that is inside the repository is named from its top, so that the repository may move."""
    file, top = file.resolve(), repo_root.resolve()
    return file.relative_to(top) if file.is_relative_to(top) else file


def remember_task_file(folder: PlanFolder, file: Path) -> None:
    if file.is_file():  # A pipe cannot be read again.
        path = named_from(folder.repo_root, file)
        write_atomic(folder.path / _NOTE, json.dumps({"version": 1, "path": str(path)}).encode())


def task_file_of(folder: PlanFolder, default: Path | None = None) -> Path:
    """Where it last was. For a plan that does not say, this is `default`, or else the usual place."""
    try:
        return folder.repo_root / str(json.loads((folder.path / _NOTE).read_bytes())["path"])
    except (OSError, ValueError, LookupError, TypeError):
        return default or folder.repo_root / "tasks.toml"
