"""When a delegation may be launched and ended, and what its events hold."""

import secrets
import time
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from dwp.record import notes
from dwp.record.errors import RecordError
from dwp.record.evidence.fingerprints import NO_TREE, file_digest, inside
from dwp.record.format.encoding import JsonObject
from dwp.record.format.generations import EVENTS_SINCE
from dwp.record.runs import Run, is_read_only
from dwp.record.state import PlanState

_CARRIED = ("delegation_id", "transport", "via", "kind", "profile", "target", "worktree")


def new_delegation_id() -> str:
    return time.strftime("d%Y%m%dT%H%M%S", time.gmtime()) + secrets.token_hex(3)


def launch_fields(task: str, payload: JsonObject, mark: str | None) -> JsonObject:
    """`mark` is the tree's, for a read-only delegate that shares the parent's checkout."""
    fields = {key: payload[key] for key in (*_CARRIED, "prompt_digest") if key in payload}
    if fields.get("delegation_id") is None:
        fields["delegation_id"] = new_delegation_id()
    note = notes.launch(payload.get("note"), mark)
    return fields | {"task": task, "state": "launched"} | ({} if note is None else {"note": note})


def launch_refusal(
    state: PlanState, launch: JsonObject, transports: Mapping[str, str], mark: str | None
) -> str | None:
    contract, task, via = state.contract, launch["task"], launch.get("via")
    if contract.generation.number < EVENTS_SINCE["delegation"]:
        return f"a v{contract.generation.number} plan has no delegation; do the task yourself"
    if not contract.grants("agent_delegation"):
        return "the contract does not grant agent_delegation"
    if task not in contract.task_by_id:
        return f"task {task} is not in the contract"
    if state.start(task) is None:
        return f"{task} has not started"
    if state.status(task) == "completed":
        return f"{task} is already completed"
    if not contract.task_by_id[task].parallel_safe:
        if not is_read_only(launch):
            return f'{task} is not parallel_safe, so its delegate must be read-only ("worktree": null)'
        if mark == NO_TREE:
            return (
                "a read-only delegate needs a git repository with a commit, to show that it changed nothing"
            )
    if not isinstance(via, str) or via not in transports:
        return f"addon {via!r} is not an effective source of subagents; see `dwp resources abilities`"
    if transports[via] != launch.get("transport"):
        return f"addon {via} declares the transport {transports[via]}, not {launch.get('transport')!r}"
    if isinstance(launch["delegation_id"], str) and launch["delegation_id"] in state.delegations:
        return f"the delegation id {launch['delegation_id']} is already used in this plan"
    return None


def end_refusal(state: PlanState, task: str, delegation_id: str) -> str | None:
    delegation = state.delegations.get(delegation_id)
    if delegation is None:
        return f"no delegation has the id {delegation_id!r}"
    if delegation.task != task:
        return f"delegation {delegation_id} belongs to {delegation.task}, not {task}"
    if delegation.end:
        return f"delegation {delegation_id} has already ended as {delegation.state}"
    return None


def end_fields(delegation: Run, outcome: str) -> JsonObject:
    carried = {key: delegation.launch[key] for key in _CARRIED if key in delegation.launch}
    return carried | {"task": delegation.task, "state": outcome}


def result_fields(result_path: str | None, *bases: Path) -> JsonObject:
    """The path, and the digest of the first file that it names without leaving one of `bases`."""
    if result_path is None:
        return {}
    relative = PurePosixPath(result_path)
    if not result_path or "\0" in result_path or relative.is_absolute() or ".." in relative.parts:
        raise RecordError(
            f"result_path {result_path!r} is not allowed",
            remedy="give a path relative to the plan folder or the repository, with no `..`",
        )
    for base in bases:
        if (base / relative).is_file() and inside(base, base / relative):
            return {"result_path": result_path, "result_digest": f"sha256:{file_digest(base / relative)}"}
    return {"result_path": result_path}
