"""What only the daemon needs to remember. A task's progress is never here: that is the journal's."""

import os
import secrets
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from dwp.errors import DwpError
from dwp.supervisor.settings import Account
from dwp.supervisor.state.retry.cooldowns import Cooldown

VERSION = 2
_SCHEMA = """
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS identity (id TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS plans (folder BLOB PRIMARY KEY, branch TEXT NOT NULL, mode TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS parks (
        kind TEXT, profile TEXT, host TEXT, cause TEXT, detail TEXT, until REAL, strikes INTEGER,
        PRIMARY KEY (kind, profile, host));
    INSERT INTO identity SELECT '{identity}' WHERE NOT EXISTS (SELECT * FROM identity);
    ALTER TABLE plans ADD COLUMN identity TEXT;
    PRAGMA user_version = {version};
    COMMIT;
"""
"""It makes a new file, and brings one of version 1 up to date."""


Mode = Literal["driven", "attended", "paused", "completed"]
"""dwpd launches a plan's ready tasks only while it is `driven`. What is in flight is always seen through."""


@dataclass(frozen=True)
class KnownPlan:
    folder: Path
    branch: str
    mode: Mode
    identity: str | None = None
    """Tells the plan from a later one in the same folder. Version 1 did not record it."""


class Store:
    """The SQLite file of a state directory. Reading one that does not exist creates nothing."""

    def __init__(self, home: Path) -> None:
        self.home = home
        self._path = home / "dwpd.sqlite"
        self._cooldowns: list[Cooldown] | None = None
        self._selectors: tuple[object, dict[Path, str]] = None, {}
        self._changing = threading.Lock()

    def create(self) -> None:
        with self._open() as database:
            if _version(database) < VERSION:
                database.executescript(_SCHEMA.format(identity=secrets.token_hex(4), version=VERSION))

    def identity(self) -> str | None:
        """Tells this state directory's delegations from those that another one launched."""
        return next((identity for (identity,) in self._select("SELECT id FROM identity")), None)

    def plans(self) -> dict[Path, KnownPlan]:
        rows = self._select("SELECT * FROM plans ORDER BY rowid")
        known = (KnownPlan(Path(os.fsdecode(folder)), *rest) for folder, *rest in rows)
        return {plan.folder: plan for plan in known}

    def plans_named(self, name: str) -> list[Path]:
        return [folder for folder in self.plans() if folder.name == name]

    def selector_of(self, folder: Path) -> str:
        """What names this plan to a command that is run in any folder. Every pass of a lane asks."""
        with self._changing:
            if (stamp := self._stamp()) != self._selectors[0]:
                self._selectors = stamp, {}
            known = self._selectors[1]
            if folder not in known:
                known[folder] = folder.name if self.plans_named(folder.name) == [folder] else str(folder)
            return known[folder]

    def _stamp(self) -> object:
        """It tells a command that lasts, such as `dwpd web`, that the daemon has written the file."""
        with suppress(OSError):
            found = self._path.stat()
            return found.st_ino, found.st_ctime_ns
        return None

    def remember(self, plan: KnownPlan) -> None:
        with self._changing, self._open() as database:
            self._selectors = None, {}  # Two writes can fall within one tick of the file system's clock.
            row = (bytes(plan.folder), plan.branch, plan.mode, plan.identity)
            database.execute("INSERT OR REPLACE INTO plans VALUES (?, ?, ?, ?)", row)

    def cooldowns(self) -> list[Cooldown]:
        """Only the first call reads the file, because only the state directory's one daemon writes it."""
        if self._cooldowns is None:
            self._cooldowns = self._read_cooldowns()
        return self._cooldowns

    def add_cooldown(self, cooldown: Cooldown) -> None:
        row = (*cooldown.account, *cooldown[1:])
        self._change_cooldowns("INSERT OR REPLACE INTO parks VALUES (?, ?, ?, ?, ?, ?, ?)", row)

    def remove_cooldown(self, cooldown: Cooldown) -> None:
        key = (*cooldown.account, cooldown.host)
        self._change_cooldowns("DELETE FROM parks WHERE (kind, profile, host) = (?, ?, ?)", key)

    def _change_cooldowns(self, statement: str, values: tuple[object, ...]) -> None:
        with self._changing:
            with self._open() as database:
                database.execute(statement, values)
            self._cooldowns = self._read_cooldowns()

    def _read_cooldowns(self) -> list[Cooldown]:
        rows = self._select("SELECT * FROM parks")
        return [Cooldown(Account(kind, profile), *rest) for kind, profile, *rest in rows]

    def _select(self, query: str) -> list[sqlite3.Row]:
        if not self._path.exists():
            return []
        with self._open() as database:
            return database.execute(query).fetchall() if _version(database) else []

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self._path)) as database, database:
                if _version(database) > VERSION:
                    raise DwpError(f"{self._path} was written by a later dwpd", remedy="upgrade dwpd")
                yield database
        except sqlite3.Error as error:
            raise DwpError(f"cannot use {self._path}: {error}") from error


def _version(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])
