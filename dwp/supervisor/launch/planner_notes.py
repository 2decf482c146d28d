"""A note in the state directory for each planner's run, by which one that a killed daemon left is found."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dwp.errors import DwpError
from dwp.record.format.encoding import write_atomic
from dwp.supervisor.capacity.fleet import Fleet
from dwp.supervisor.git import Repository
from dwp.supervisor.launch.unrecorded import UnrecordedRun
from dwp_transports.hosts import Host

_FOLDER = "planners"


class PlannerNotes:
    def __init__(self, home: Path, fleet: Fleet) -> None:
        self._folder = home / _FOLDER
        self._fleet = fleet
        self._live: set[str] = set()

    @contextmanager
    def noted(self, run: UnrecordedRun, host: Host, repo: Repository) -> Iterator[None]:
        """Enter it before the run starts. The note stays unless the run is known to have ended."""
        self._live.add(run.id)
        try:
            self._folder.mkdir(exist_ok=True)
            note = {"version": 1, "host": host.name, "repo": str(repo.path)}
            write_atomic(self._folder / run.id, json.dumps(note).encode())
            yield
        finally:
            self._live.remove(run.id)
            self._forget_if_over(run)

    async def discard_abandoned(self) -> None:
        """Discard the runs that this daemon does not follow. One whose host is away is left for next time."""
        for path in list(self._folder.glob("[!.]*")):
            if path.name in self._live:
                continue
            with suppress(DwpError, OSError, ValueError, LookupError):
                note = json.loads(path.read_bytes())
                host = self._fleet.host(note["host"])
                await self._fleet.settled(host.name)
                run = UnrecordedRun(host, Repository(Path(note["repo"])), path.name)
                await run.discard()
                self._forget_if_over(run, is_gone=bool(self._fleet.why_gone(host.name)))

    def _forget_if_over(self, run: UnrecordedRun, *, is_gone: bool = False) -> None:
        if run.outcome or is_gone:
            (self._folder / run.id).unlink(missing_ok=True)
