"""What a run has printed, done and changed so far. Reading any of it changes nothing in a plan."""

import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from anyio.to_thread import run_sync

from dwp.errors import DwpError
from dwp.record.runs import Run
from dwp.supervisor.capacity.fleet import Fleet
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp.supervisor.runs import log_archive
from dwp_transports.hosts import directory_of
from dwp_transports.hosts.local import log_file
from dwp_transports.runner.agents.registry import cli_of, steps_in
from dwp_transports.runner.agents.steps import Step
from dwp_transports.runner.util.json_lines import MAX_LINE
from dwp_transports.runner.util.redaction import unfinished_lines

# A line that may be an event, or else all the lines up to the next such.
_EVENT_OR_OUTPUT = re.compile(r"\{.*\n|(?:(?!\{).*\n)++")
_EVENT = re.compile(r"(?m)^\{.*\}\n")
_LONGEST_SECRET = 16 << 10


class LogPart(NamedTuple):
    data: bytes
    ended: bool
    """The run had ended before this was read, so an empty part is the end of the log."""


class Steps(NamedTuple):
    steps: list[Step]
    offset: int
    """Where to read on."""
    ended: bool
    """There will be no more."""
    skipped_to: Sequence[int] = ()
    """Where each reading that was skipped would have ended. The steps follow the last of these."""


class RunReader:
    def __init__(self, home: Path, fleet: Fleet, plan: PlanContext, run: Run) -> None:
        self._home = home
        self._fleet = fleet
        self._plan = plan
        self._run = run

    async def log(self, offset: int) -> LogPart:
        fleet, run_id, host = self._fleet, self._run.id, self._run.host
        kept = await run_sync(log_archive.read, self._home, run_id, offset)
        if kept is not None:
            return LogPart(kept, ended=True)
        await fleet.settled(host)
        is_over = run_id not in self._plan.state.open_runs
        status = None if is_over and fleet.why_gone(host) else await fleet.host(host).status(run_id)
        if status is None and is_over:
            raise _cleaned_up(self._plan, self._run)
        data = await fleet.host(host).read_log(run_id, offset, log_archive.CHUNK) if status else b""
        return LogPart(data, ended=status is not None and status.state == "ended")

    async def steps(self, offset: int, *, skip: bool = False) -> Steps:
        """The steps in the whole lines that follow `offset`, with secrets redacted.

        With `skip`, the readings before the last are not turned into steps, which is what takes time.
        """
        skipped_to = []
        part = await self.log(offset)
        while skip and (length := _skippable(self._plan, part.data)):
            skipped_to.append(offset := offset + length)
            part = await self.log(offset)
        data = part.data
        while part.data and not _readable(self._plan, data) and len(data) <= MAX_LINE:
            part = await self.log(offset + len(data))
            data += part.data
        ended = part.ended and not part.data
        steps = await run_sync(_whole_steps, self._plan, self._run, offset, LogPart(data, ended))
        return steps._replace(skipped_to=skipped_to)

    async def diff(self, *, stat: bool) -> bytes | None:
        """All that an open run has changed, committed or not. None once its work has come home."""
        if self._run.id not in self._plan.state.open_runs:
            return None
        await self._fleet.settled(self._run.host)
        return await self._fleet.host(self._run.host).diff(self._run.id, stat=stat)


def stored_steps(plan: PlanContext, run: Run, offset: int, *, skip: bool = False) -> Steps:
    """What `RunReader.steps` gives, read from this machine's disk without a daemon. Blocks."""
    home, host = plan.store.home, plan.settings.hosts.get(run.host)
    is_over = run.id not in plan.state.open_runs
    files = [log_archive.folder_of(home) / run.id]
    if host and host.is_local:
        files.append(log_file(directory_of(run.host, host, home), run.id))
    for file in files:
        with suppress(FileNotFoundError), file.open("rb") as log:
            skipped_to = []
            log.seek(offset)
            data = log.read(log_archive.CHUNK)
            while skip and (length := _skippable(plan, data)):
                skipped_to.append(offset := log.seek(offset + length))
                data = log.read(log_archive.CHUNK)
            if not _readable(plan, data):
                data += log.readline(MAX_LINE)
            steps = _whole_steps(plan, run, offset, LogPart(data, is_over and not log.read(1)))
            return steps._replace(skipped_to=skipped_to)
    if not (host and host.is_local):
        raise DwpError(
            f"the log of {run.id} is on {run.host}, which only a daemon reaches",
            remedy="start one with `dwpd serve`, or use `dwpd logs`",
        )
    if is_over:
        raise _cleaned_up(plan, run)
    return Steps([], offset, ended=False)


def _readable(plan: PlanContext, data: bytes) -> int:
    """The length of the whole lines, less the last few if they begin a secret, which must be read whole."""
    end = data.rfind(b"\n") + 1
    tail = data[max(end - _LONGEST_SECRET, 0) : end].decode(errors="backslashreplace").replace("\r\n", "\n")
    # An event holds its secrets whole, so a key's header in one is no reason to wait.
    output = _EVENT.split(tail)[-1]
    for _ in range(unfinished_lines(output, os.environ, plan.settings.agent.env)):
        end = data.rfind(b"\n", 0, end - 1) + 1
    return end


def _skippable(plan: PlanContext, data: bytes) -> int:
    """The whole lines of a full reading. So a log is cut, and redacted, just as if nothing were skipped."""
    return _readable(plan, data) if len(data) == log_archive.CHUNK else 0


def _cleaned_up(plan: PlanContext, run: Run) -> DwpError:
    return DwpError(
        f"the log of {run.id} was cleaned up on {run.host}",
        remedy=f"its result is in {plan.results(run.id)}; `keep_days` sets how long logs stay",
    )


def _whole_steps(plan: PlanContext, run: Run, offset: int, read: LogPart) -> Steps:
    """A line or a secret that may yet grow is left for the next reading."""
    data = read.data
    if not read.ended and ((length := _readable(plan, data)) or len(data) <= MAX_LINE):
        data = data[:length]
    steps = read_steps(data, str(run.launch.get("kind")), plan.redactor())
    return Steps(list(steps), offset + len(data), read.ended)


def read_steps(log: bytes, kind: str, redact: Callable[[str], str]) -> Iterator[Step]:
    """Lines of plain output stay together, since a secret may span several."""
    text = log.decode(errors="backslashreplace").removesuffix("\n") + "\n" if log else ""
    is_known_cli = cli_of(kind) is not None
    pieces = _EVENT_OR_OUTPUT.findall(text.replace("\r\n", "\n"))
    steps = (step for piece in pieces for step in _steps_of(piece[:-1], is_known_cli=is_known_cli))
    for is_output, group in groupby(steps, key=lambda step: step.kind == "output"):
        for step in [Step("output", "\n".join(each.text for each in group))] if is_output else group:
            yield step._replace(text=redact(step.text), detail=_redacted_lines(step, redact))


def _redacted_lines(step: Step, redact: Callable[[str], str]) -> str:
    """The marks of an edit's lines would hide a secret that spans them."""
    if step.kind != "edit":
        return step.detail and redact(step.detail)
    marked = []
    for sign, group in groupby(step.detail.splitlines(), key=lambda line: line[:1]):
        marked += [sign + line for line in redact("\n".join(line[1:] for line in group)).split("\n")]
    return "\n".join(marked)


def _steps_of(line: str, *, is_known_cli: bool) -> list[Step]:
    """Known CLIs and ACP have events that say nothing to a person. Any other command's JSON is its output."""
    try:
        event = json.loads(line) if line.startswith("{") else None
    except (ValueError, RecursionError):
        event = None
    if event and "type" in event:
        is_known = is_known_cli or str(event["type"]).startswith("acp.")
        if (steps := steps_in(event)) or is_known:
            return steps
    return [Step("output", line)]
