"""The journal and its archives as files: reading what is new, appending, and mending a torn tail.

Only the last line of the live file can be torn, as only that one was being written. A bad line anywhere
else is damage: it is reported, and nothing is cut.
"""

import json
import os
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from io import BytesIO
from operator import itemgetter
from pathlib import Path
from typing import BinaryIO, NamedTuple

from pydantic_core import from_json

from dwp.record.errors import Collision, JournalDamaged, RecordError
from dwp.record.format.contract import Contract
from dwp.record.format.encoding import MIB, JsonObject, compact, sha256_hex, sync_folder, write_atomic
from dwp.record.format.events import MAX_LINE_BYTES
from dwp.record.format.stored import stored_problem

_LINE_LIMIT = f"the limit of {MAX_LINE_BYTES // MIB} MiB for a journal line"
_ANCHOR_BYTES = 1024
_BLOCK_BYTES = 4096
ARCHIVE_NAME = re.compile(r"journal-archive-([0-9]{6,})-([0-9]{6,})\.ndjson")


class Archive(NamedTuple):
    last_seq: int
    first_seq: int
    file: str


class Reading(NamedTuple):
    events: list[JsonObject]
    from_start: bool  # The events are the whole history, and replace those read before.


@dataclass(frozen=True)
class _Position:
    """How far a file has been read."""

    offset: int = 0
    lines: int = 0
    anchor: bytes = b""  # The bytes just before `offset`: the last event and any blank lines after it.
    seq: int = 0
    torn: bytes = b""

    @property
    def unterminated(self) -> bool:
        return self.offset > 0 and not self.anchor.endswith(b"\n")

    def holds_for(self, file: BinaryIO) -> bool:
        """Whether the file still continues from here. Inodes are reused, so compare the bytes."""
        file.seek(self.offset - len(self.anchor))
        return file.read(len(self.anchor)) == self.anchor and not (self.unterminated and file.read(1))


class Journal:
    """Reading needs no lock. Every change needs the plan's lock and a reading taken under it."""

    def __init__(self, plan: Path) -> None:
        self.path = plan / "journal.ndjson"
        self.archives: list[Archive] = []
        self.defers_sync = False
        """If set, an append may leave its sync to the next one, or to `sync`."""
        self._at: _Position | None = None
        self._is_unsynced = False

    @property
    def torn(self) -> bool:
        return bool(self._at and self._at.torn)

    @property
    def archived_seq(self) -> int:
        return self.archives[-1].last_seq if self.archives else 0

    def unarchived(self, history: Sequence[JsonObject]) -> Sequence[JsonObject]:
        """The part of `history` that the live file holds."""
        return history[bisect_right(history, self.archived_seq, key=itemgetter("seq")) :]

    def read(self, contract: Contract) -> Reading:
        """The events that are new since the last reading. One that fails leaves the position as it was."""
        while True:
            with self._open() as live:
                archives = self._list_archives()
                if self._at and archives == self.archives and self._at.holds_for(live):
                    events, at = _scan(live, self.path, self._at, contract)
                    reading = Reading(events, from_start=False)
                else:
                    events, at = self._read_history(archives, live, contract)
                    reading = Reading(events, from_start=True)
            # A roll in mid-reading may have moved events to where we had already looked.
            if not reading.from_start or archives == self._list_archives():
                self.archives, self._at = archives, at
                return reading

    def append(self, event: JsonObject) -> None:
        """Add one whole line durably, or leave the file as it was. The next reading returns the event."""
        line = compact(event) + b"\n"
        if len(line) > MAX_LINE_BYTES:
            raise RecordError(
                f"the {event['type']} event is over {_LINE_LIMIT}",
                remedy="put the bulk in a file and cite that",
            )
        self._extend(line)

    def sync(self) -> None:
        if self._is_unsynced:
            self._extend(b"")

    def repair(self) -> JsonObject | None:
        """Mend the end of the file if it needs that, and return the payload of a `journal_repair`."""
        at = self._at
        assert at is not None
        if at.torn:
            kept = f"journal-torn-{at.offset}-{sha256_hex(at.torn)[:12]}.bin"
            write_atomic(self.path.with_name(kept), at.torn)
            with self._open_unchanged(at.offset + len(at.torn)) as descriptor:
                os.ftruncate(descriptor, at.offset)
                os.fsync(descriptor)
            cause, note = "torn last line", f"{len(at.torn)} byte(s) set aside in {kept}"
        elif at.unterminated:
            self._extend(b"\n")
            cause, note = "missing final line feed", "line feed restored; the event stays"
        else:
            return None
        return {"byte_offset": at.offset, "cause": cause, "note": note}

    def roll(self, events: Sequence[JsonObject]) -> None:
        """Make the live file, which holds `events`, an archive. With none, only finish an earlier roll."""
        if self.archives and self.path.exists():
            # The pack copies and then deletes, so its interrupted roll leaves the same lines in both files.
            live, last = self.path.read_bytes(), self.path.with_name(self.archives[-1].file).read_bytes()
            if live.startswith(last):
                write_atomic(self.path, live.removeprefix(last))
        if events:
            name = f"journal-archive-{events[0]['seq']:06}-{events[-1]['seq']:06}.ndjson"
            self.path.rename(self.path.with_name(name))
        self.path.touch()
        sync_folder(self.path.parent)

    def _extend(self, data: bytes) -> None:
        assert self._at is not None
        size = self._at.offset
        # A power cut may lose one block and keep the next. No whole line may follow such a hole.
        defers = self.defers_sync and 0 < size % _BLOCK_BYTES < _BLOCK_BYTES - len(data)
        with self._open_unchanged(size) as descriptor:
            try:
                while data:
                    data = data[os.write(descriptor, data) :]
                if not defers:
                    os.fsync(descriptor)
                self._is_unsynced = defers
                if size == 0:
                    sync_folder(self.path.parent)
            except OSError as error:
                with suppress(OSError):  # What stays is a torn tail, for the next writer to mend.
                    os.ftruncate(descriptor, size)
                raise RecordError(
                    f"cannot append to {self.path}: {error.strerror}",
                    remedy="nothing was recorded, so free some space or mend the disk and try again",
                ) from error

    @contextmanager
    def _open_unchanged(self, size: int) -> Iterator[int]:
        descriptor = os.open(self.path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
        try:
            if os.fstat(descriptor).st_size != size:
                raise Collision(
                    f"{self.path} changed while we held the plan lock",
                    remedy="stop the writer that ignores the lock, then try again",
                )
            yield descriptor
        finally:
            os.close(descriptor)

    def _open(self) -> BinaryIO:
        try:
            return self.path.open("rb")
        except FileNotFoundError:
            return BytesIO()

    def _list_archives(self) -> list[Archive]:
        names = os.listdir(self.path.parent)  # noqa: PTH208 - a Path for each name would slow every append
        found = filter(None, map(ARCHIVE_NAME.fullmatch, names))
        return sorted(Archive(int(match[2]), int(match[1]), match[0]) for match in found)

    def _read_history(
        self, archives: list[Archive], live: BinaryIO, contract: Contract
    ) -> tuple[list[JsonObject], _Position]:
        history: list[JsonObject] = []
        at = _Position()
        for archive in archives:
            path = self.path.with_name(archive.file)
            with path.open("rb") as file:
                events, at = _scan(file, path, _carry_over(at, file), contract)
            if at.torn:
                raise _damage(path, at.lines + 1, "it is not valid JSON")
            history += events
        events, at = _scan(live, self.path, _carry_over(at, live), contract)
        return history + events, at


def _carry_over(previous: _Position, file: BinaryIO) -> _Position:
    """Where to begin in the next file. After a roll that was cut short, it still opens with the last one."""
    return previous if previous.holds_for(file) else _Position(seq=previous.seq)


def _scan(
    file: BinaryIO, path: Path, at: _Position, contract: Contract
) -> tuple[list[JsonObject], _Position]:
    events: list[JsonObject] = []
    offset, lines, anchor, seq = at.offset, at.lines, at.anchor, at.seq
    torn = b""
    file.seek(offset)
    while line := file.readline(MAX_LINE_BYTES + 1):
        if len(line) > MAX_LINE_BYTES:
            raise _damage(path, lines + 1, f"it is longer than {_LINE_LIMIT}")
        if line.isspace():
            anchor = anchor[-_ANCHOR_BYTES:] + line
        else:
            try:
                event = _parse(line)
            except ValueError as error:
                raise _damage(path, lines + 1, str(error)) from error
            if event is None:
                # Without its line feed it may still be growing, and what follows would be its own end.
                rest = file.read(MAX_LINE_BYTES) if line.endswith(b"\n") else b""
                if rest.strip():
                    raise _damage(path, lines + 1, "it is not valid JSON, and more lines follow it")
                torn = line + rest
                break
            if problem := stored_problem(event, contract, after_seq=seq):
                raise _damage(path, lines + 1, problem)
            events.append(event)
            seq, anchor = event["seq"], line
        offset, lines = offset + len(line), lines + 1
        if not line.endswith(b"\n"):
            break
    return events, _Position(offset, lines, anchor, seq, torn)


def _parse(line: bytes) -> JsonObject | None:
    """None for what an interrupted write can leave; ValueError for what it cannot."""
    try:
        event = from_json(line, allow_inf_nan=False)
    except ValueError:
        event = None
    return event if isinstance(event, dict) else _parse_unusual(line)


def _parse_unusual(line: bytes) -> JsonObject | None:
    """The slower parser takes all that the pack's does, such as a lone surrogate, and tells damage apart."""
    try:
        event = json.loads(line.decode("utf-8-sig"))
    except UnicodeDecodeError:
        return None
    except json.JSONDecodeError as error:
        if error.msg == "Extra data" and line.startswith(b"{"):
            raise ValueError("more text follows the event on the same line") from error
        if line.endswith((b"}\n", b"}\r\n")) and b"\0" not in line:
            raise ValueError(f"it is whole, but not valid JSON at column {error.colno}") from error
        return None
    except RecursionError as error:
        raise ValueError("it is nested too deeply") from error
    if not isinstance(event, dict):
        raise ValueError("it is not a JSON object")
    return event


def _damage(path: Path, line: int, problem: str) -> JournalDamaged:
    return JournalDamaged(
        f"{path}, line {line}: {problem}",
        remedy="the file was left as it is; correct that line or restore the file from a copy",
    )
