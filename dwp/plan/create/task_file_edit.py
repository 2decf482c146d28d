"""Putting an added task in its plan's task file."""

import codecs
import stat
import tomllib
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from dwp.errors import DwpError
from dwp.plan.create.task_file import Entry, TaskFile, read_task_file, task_file_from, task_id
from dwp.plan.create.writing import with_task
from dwp.plan.origin import task_file_of
from dwp.record.format.encoding import JsonObject, write_atomic
from dwp.record.ledger import Ledger


@dataclass(frozen=True)
class SavedFile:
    """A plan's task file as it is now, with whatever edits nobody has approved."""

    path: Path
    content: bytes
    defaults: JsonObject
    file: TaskFile

    def name_of(self, entry: JsonObject, *, unless_in: Collection[str]) -> str | None:
        """The name under which it has this very task, as it does after an addition that was killed."""
        wanted = Entry.model_validate(entry)
        names = (name for name, each in self.file.tasks.items() if each == wanted)
        return next((name for name in names if task_id(name) not in unless_in), None)

    def with_task(self, name: str, entry: JsonObject, *, ahead_of: Collection[str]) -> bytes:
        """`ahead_of` holds the ids of the tasks that are to follow it."""
        if name in self.file.tasks:
            return self.content
        followers = [each for each in self.file.tasks if task_id(each) in ahead_of]
        text = with_task(self.content.decode("utf-8-sig"), name, entry, ahead_of=followers)
        task_file_from(self.defaults | tomllib.loads(text), f"with the new task, {self.path}")
        return codecs.BOM_UTF8 * self.content.startswith(codecs.BOM_UTF8) + text.encode()


def saved_file(ledger: Ledger, defaults: JsonObject) -> SavedFile | None:
    """None if it is gone, or has been filled with the tasks of another plan."""
    if not (path := task_file_of(ledger.folder)).exists():
        return None
    try:
        file = read_task_file(path, defaults)
    except DwpError as error:
        raise DwpError(f"no task can be added until the plan's task file is put right. {error}") from error
    if ledger.state.contract.task_by_id.keys().isdisjoint(map(task_id, file.tasks)):
        return None
    return SavedFile(path, path.read_bytes(), defaults, file)


def save(path: Path, content: bytes) -> None:
    """A link stays a link, and the file keeps its mode."""
    path = path.resolve()
    mode = stat.S_IMODE(path.stat().st_mode) if path.exists() else 0o600
    write_atomic(path, content, mode=mode)
    path.chmod(mode)


@contextmanager
def restored_unless_added(ledger: Ledger, task: str, paths: Collection[Path]) -> Iterator[None]:
    """If the block fails before the plan has the task, put these files back as they were."""
    before = {path: path.read_bytes() if path.exists() else None for path in paths}
    try:
        yield
    except BaseException:
        ledger.refresh()
        for path, content in before.items() if task not in ledger.state.contract.task_by_id else ():
            with suppress(OSError):  # The first failure is the one to report.
                if content is None:
                    path.unlink()
                else:
                    save(path, content)
        raise
