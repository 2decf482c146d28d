"""Which controller leads each plan. A host refuses any other, once the lead has changed."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..run.directory import RequestRefused, RunDir, make_root
from ..util.durable import write_atomic
from ..util.frames import Frame
from ..util.json_lines import Json
from ..util.locks import folder_lock

_KEY = re.compile(r"[0-9a-f]{64}")
_FOR_THE_LEAD_ONLY = ("wait", "stop", "release", "note_retrieved")


class Leads:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._folder = root / "leads"
        self._without_rivals: set[str] = set()

    def read(self, header: Json, _: bytes) -> Frame:
        return Frame({"lead": self._of(header["plan"])})

    def claim(self, header: Json, _: bytes) -> Frame:
        """Answer with the lead that holds afterwards, and every run of the plan that ever started here."""
        with self._locked(shared=False):
            lead = self._raise_to(header["plan"], header["lead"])
            runs = [request for _, request in self._runs_of(header["plan"])]
        keys = "id", "origin", "base", "kind", "profile", "interactive", "started_at"
        return Frame({"lead": lead, "runs": [{key: run[key] for key in keys} for run in runs]})

    @contextmanager
    def guarding(self, header: Json) -> Iterator[None]:
        """Refuse a request from a former lead. A start and a claim never overlap, so no run is missed."""
        if header["op"] == "start" and (origin := header["launch"].get("origin")):
            with self._locked(shared=True):
                self._admit(origin["plan"], origin["lead"])
                yield
            return
        if header["op"] in _FOR_THE_LEAD_ONLY and header.get("controller"):
            for name in header.get("runs") or [header["run"]]:
                if plan := _request_of(RunDir.of(self._root, name)).get("origin", {}).get("plan"):
                    _refuse_unless_led_by(self._of(plan), header["controller"])
        yield

    def _admit(self, plan: str, claimed: Json) -> None:
        lead = self._raise_to(plan, claimed)
        _refuse_unless_led_by(lead, claimed["controller"])
        if lead or plan in self._without_rivals:
            return
        # Until the lead first changes, only a live run shows that another controller has the plan.
        for run, request in self._runs_of(plan, live_only=True):
            if (other := request["origin"]["lead"])["controller"] != claimed["controller"]:
                raise RequestRefused(
                    f"{other['controller']} on {other['machine']} runs {run.path.name} of this plan;"
                    " use `dwpd handover` there, or `dwpd adopt --force` here"
                )
        self._without_rivals.add(plan)

    def _raise_to(self, plan: str, claimed: Json) -> Json | None:
        lead = self._of(plan)
        if claimed["epoch"] <= (lead["epoch"] if lead else 0):
            return lead
        write_atomic(self._file(plan), json.dumps({**claimed, "version": 1}).encode())
        return claimed

    def _of(self, plan: str) -> Json | None:
        try:
            return dict(json.loads(self._file(plan).read_bytes()))
        except FileNotFoundError:
            return None

    def _file(self, plan: str) -> Path:
        if not _KEY.fullmatch(plan):
            raise RequestRefused(f"{plan[:80]!r} does not name a plan")
        return self._folder / f"{plan}.json"

    @contextmanager
    def _locked(self, *, shared: bool) -> Iterator[None]:
        if not self._folder.is_dir():
            make_root(self._root)
            self._folder.mkdir(mode=0o700, exist_ok=True)
        with folder_lock(self._folder, shared=shared):
            yield

    def _runs_of(self, plan: str, *, live_only: bool = False) -> Iterator[tuple[RunDir, Json]]:
        for run in map(RunDir, (self._root / "runs").glob("*")):
            request = {} if live_only and run.written_at("outcome") else _request_of(run)
            if request.get("origin", {}).get("plan") == plan:
                yield run, request


def _request_of(run: RunDir) -> Json:
    with suppress(RequestRefused, OSError):  # An unknown or damaged run belongs to no plan.
        return run.request()
    return {}


def _refuse_unless_led_by(lead: Json | None, controller: str) -> None:
    if lead and lead["controller"] != controller:
        raise RequestRefused(
            f"the plan is led by {lead['controller']} on {lead['machine']}, since epoch {lead['epoch']}"
        )
