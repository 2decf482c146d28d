"""Nomad, as a pool needs it: one batch job for each worker.

Everything goes through the `nomad` command, which a link needs anyway, so the address, token, namespace and
certificates are whatever its usual variables say.
"""

import json
import os
import secrets
import shutil
from collections.abc import AsyncIterator, Iterator
from os.path import expanduser
from pathlib import Path
from subprocess import DEVNULL
from typing import Any, Literal, NamedTuple, TypeVar
from urllib.parse import urlencode

import anyio
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError
from pydantic.alias_generators import to_pascal

from dwp_transports.errors import HostError, HostUnreachable
from dwp_transports.hosts.bootstrap import worker_script
from dwp_transports.hosts.settings import HostSettings

DEFAULT_JOB = Path(__file__).with_name("worker.nomad.hcl")
TASK = "worker"
LOCATING_VARIABLES = ("NOMAD_ADDR", "NOMAD_NAMESPACE", "NOMAD_REGION")
PATIENCE_S = 30
_SHORT_ID = 8
_LIVE = ("pending", "running", "unknown")  # `unknown` is a node that may yet come back.

T = TypeVar("T")


class Allocation(NamedTuple):
    """A place for one worker."""

    job: str
    state: Literal["unplaced", "starting", "running", "leaving", "ended"]
    worker: str | None = None
    reason: str = ""
    is_lost: bool = False
    """It was ended because its node fell silent, so its worker may yet return."""


class _Document(BaseModel):
    """Nomad gives an empty collection as null, or leaves its key out."""

    model_config = ConfigDict(alias_generator=lambda name: to_pascal(name).replace("Id", "ID"))


class _Job(_Document):
    id: str
    status: str
    stop: bool


class _TaskEvent(_Document):
    display_message: str
    fails_task: bool


class _TaskState(_Document):
    state: str
    events: list[_TaskEvent] | None = None


class _AllocationReport(_Document):
    id: str
    job_id: str
    node_name: str
    client_status: str
    desired_status: str
    task_states: dict[str, _TaskState] | None = None

    def summary(self, *, is_stopped: bool) -> Allocation:
        worker = self.id[:_SHORT_ID]
        if self.client_status not in _LIVE:
            return Allocation(self.job_id, "ended", worker, self._why_ended(), self.client_status == "lost")
        # An allocation learns of its job's stop only once a scheduler has got round to it.
        if is_stopped or self.desired_status != "run":
            return Allocation(self.job_id, "leaving", worker)
        # An allocation runs as soon as any of its tasks does, such as one that prepares for the worker.
        task = (self.task_states or {}).get(TASK)
        is_starting = self.client_status == "pending" or (task and task.state == "pending")
        return Allocation(self.job_id, "starting" if is_starting else "running", worker)

    def _why_ended(self) -> str:
        why = f"Nomad reports its allocation on {self.node_name} {self.client_status}"
        events = [event for task in (self.task_states or {}).values() for event in task.events or ()]
        failure = next((place for place, event in enumerate(events) if event.fails_task), None)
        # The event that fails a task says only that it is not restarted.
        causes = [] if failure is None else events[max(failure - 1, 0) : failure + 1]
        return ": ".join([why, *(event.display_message for event in causes)])


class _Metrics(_Document):
    nodes_evaluated: int
    constraint_filtered: dict[str, int] | None = None
    dimension_exhausted: dict[str, int] | None = None
    quota_exhausted: list[str] | None = None

    def reasons(self) -> Iterator[str]:
        if not self.nodes_evaluated:
            yield "no node is eligible"
        for constraint, nodes in (self.constraint_filtered or {}).items():
            yield f"{constraint} rules out {nodes} of {self.nodes_evaluated} nodes"
        for dimension, nodes in (self.dimension_exhausted or {}).items():
            yield f"{dimension} is exhausted on {nodes} of {self.nodes_evaluated} nodes"
        yield from (f"the quota is exhausted: {each}" for each in self.quota_exhausted or ())


class _Evaluation(_Document):
    modify_index: int
    failed: dict[str, _Metrics] | None = Field(default=None, alias="FailedTGAllocs")


class _Accepted(_Document):
    eval_id: str


class Nomad:
    """Any method may raise `HostUnreachable`: outcome unknown. `HostError` is a definite no."""

    def __init__(self, name: str, settings: HostSettings, *, owner: str) -> None:
        """`owner` tells this controller's jobs from those of another."""
        assert settings.nomad
        self._name = name
        self.settings = settings
        self._pool = settings.nomad
        self._prefix = f"dwpd-{owner}-{name}+"  # No host's name has a plus.
        self._allocation_ids: dict[str, str] = {}

    def settings_of(self, worker: str) -> HostSettings:
        """A worker is a host behind a command."""
        allocation = self._allocation_ids.get(worker, worker)
        connect = ["nomad", "alloc", "exec", "-i", "-t=false", f"-task={TASK}", allocation]
        return self.settings.model_copy(update={"connect": connect, "dir": f"{self._folder}/{worker}"})

    @property
    def _folder(self) -> str:
        return self.settings.dir or "local/dwpd"

    async def allocations(self) -> list[Allocation]:
        """A worker that is not among them is gone for good."""
        jobs = await self._api(list[_Job], f"jobs?{urlencode({'prefix': self._prefix})}")
        if not jobs:
            return []
        ours = urlencode({"filter": f'JobID contains "{self._prefix}"'})
        reports = await self._api(list[_AllocationReport], f"allocations?{ours}")
        self._allocation_ids = {each.id[:_SHORT_ID]: each.id for each in reports}
        stopped = {job.id for job in jobs if job.stop}
        allocations = [each.summary(is_stopped=each.job_id in stopped) for each in reports]
        filled = {allocation.job for allocation in allocations if allocation.state in ("starting", "running")}
        wanted = (job.id for job in jobs if job.status == "pending" and not job.stop)
        unplaced = [job for job in wanted if job not in filled]
        # The jobs are alike, so one speaks for all.
        reason = await self._why_unplaced(unplaced[0]) if unplaced else ""
        return allocations + [Allocation(job, "unplaced", reason=reason) for job in unplaced]

    async def start_workers(self, count: int) -> AsyncIterator[str]:
        """Ask for more workers, and yield each one's job."""
        job = await self._job()
        for _ in range(count):
            name = self._prefix + secrets.token_hex(4)
            await self._api(_Accepted, "jobs", "POST", {"Job": job | {"ID": name, "Name": name}})
            yield name

    async def stop_worker(self, job: str) -> None:
        await self._api(_Accepted, f"job/{job}", "DELETE")

    async def _job(self) -> dict[str, Any]:
        template = expanduser(self._pool.job or DEFAULT_JOB)  # noqa: PTH111  (A Path raises for ~nobody)
        setting = f"hosts.{self._name}.nomad.job"
        try:
            job: dict[str, Any] = json.loads(await _nomad("job", "run", "-output", template))["Job"]
        except HostUnreachable as error:
            raise HostError(f"cannot use {template} ({setting}): {error}") from error
        groups = job["TaskGroups"] or []
        task = next((task for group in groups for task in group["Tasks"] or () if task["Name"] == TASK), None)
        if len(groups) != 1 or task is None:
            raise HostError(f'{template} ({setting}) must have one group, with a task named "{TASK}"')
        for field in "Namespace", "Region":  # The job would go where we do not look for it.
            if job[field] and not os.environ.get(variable := f"NOMAD_{field.upper()}"):
                raise HostError(
                    f"{template} ({setting}) names a {field.lower()}", remedy=f"give that in {variable}"
                )
        script = worker_script(self.settings, self._folder, "$NOMAD_SHORT_ALLOC_ID", self._pool.orphan_s)
        task["Config"] = (task["Config"] or {}) | {"command": "sh", "args": ["-c", script]}
        task["RestartPolicy"] = {"Attempts": 0, "Mode": "fail"}
        for each in groups[0]["Tasks"]:  # Or another task would keep the allocation after the worker's end.
            each["Leader"] = each is task
        groups[0] |= {"Count": 1, "ReschedulePolicy": {"Attempts": 0, "Unlimited": False}}
        return job | {"Type": "batch"}

    async def _why_unplaced(self, job: str) -> str:
        evaluations = await self._api(list[_Evaluation], f"job/{job}/evaluations")
        failed = [each for each in evaluations if each.failed]
        latest = max(failed, key=lambda each: each.modify_index, default=None)
        reasons = [
            reason for group in ((latest and latest.failed) or {}).values() for reason in group.reasons()
        ]
        return f"Nomad cannot place a worker: {'; '.join(reasons)}" if reasons else ""

    async def _api(self, shape: type[T], path: str, method: str = "GET", body: object = None) -> T:
        answer = await _nomad("operator", "api", "-X", method, f"/v1/{path}", body=body)
        try:
            return TypeAdapter(shape).validate_json(answer)
        except ValidationError as error:  # The command prints a refusal as it would an answer.
            raise HostError(
                f"Nomad answered: {_one_line(answer)}",
                remedy="check NOMAD_TOKEN, NOMAD_NAMESPACE and the job",
            ) from error


async def _nomad(*arguments: str, body: object = None) -> bytes:
    if not (program := shutil.which("nomad")):
        raise HostUnreachable("this machine has no program 'nomad'", remedy="install it")
    # Not our own input, which the command would take for a body; nor a pipe, which it may close unread.
    sent, stdin = (json.dumps(body).encode(), None) if body else (None, DEVNULL)
    with anyio.move_on_after(PATIENCE_S):
        try:
            done = await anyio.run_process(
                [program, *arguments], input=sent, stdin=stdin, check=False, start_new_session=True
            )
        except* (OSError, anyio.BrokenResourceError) as errors:
            raise HostUnreachable(f"cannot run {program}: {errors.exceptions[0]!r}") from errors
        if done.returncode:
            raise HostUnreachable(_one_line(done.stderr))
        return done.stdout
    raise HostUnreachable(f"Nomad did not answer within {PATIENCE_S} s", remedy="check NOMAD_ADDR")


def _one_line(output: bytes) -> str:
    return " ".join(output[:500].decode(errors="replace").split())
