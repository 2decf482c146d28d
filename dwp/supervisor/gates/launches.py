"""Turns a check's request into a run for a host, and that host's report into a result."""

import json
import os
from dataclasses import replace
from pathlib import Path

from dwp.errors import DwpError
from dwp.record.evidence.gates import GateRun
from dwp.record.format.encoding import sha256_hex
from dwp.supervisor.gates.check_runner import (
    CheckRequest,
    CheckResult,
    Committed,
    CouldNotRun,
    Failed,
    Passed,
)
from dwp.supervisor.git import Repository
from dwp_transports.errors import HostError
from dwp_transports.hosts import Host, HostSettings
from dwp_transports.hosts.checks import CheckReport
from dwp_transports.runner.checks.commit_hooks import HOOK_FILES
from dwp_transports.runner.util import file_bundle
from dwp_transports.runs import Launch


def digest_of(request: CheckRequest, tree: str, host: HostSettings) -> str:
    """The same for two requests if one's result on that host serves the other. A candidate that is built
    again has the same tree, but may be another commit."""
    inputs, trial = request.worktree_inputs, request.trial
    files = {**inputs.files, **(trial.hooks.untracked if trial else {})}
    parts = [
        [tree, request.commands, request.timeout_s, request.outputs, request.gate_env, request.pin],
        [request.sandbox.under(host.sandbox).model_dump(), request.agents_secrets, host.include_files],
        [inputs.setup, sorted((path, file.digest, file.executable) for path, file in files.items())],
        trial and [trial.hooks.folder, trial.hooks.names, trial.parent, trial.messages],
    ]
    return sha256_hex(json.dumps(parts, default=list).encode())[:32]


def launch_of(request: CheckRequest, check_id: str, owner: str, repo: Repository, host: Host) -> Launch:
    """Blocks."""
    inputs, trial = request.worktree_inputs, None
    if request.inputs_for and not host.shares_repository:
        inputs = request.inputs_for(host.settings)
    if request.trial:
        hooks = request.trial.hooks
        folder, files = Path(hooks.folder), hooks.untracked
        is_sandboxed = request.sandbox.under(host.settings.sandbox).enabled
        is_sent = folder.is_absolute() and (is_sandboxed or not host.shares_repository)
        if is_sent:
            paths = (each.relative_to(folder) for each in folder.rglob("*") if each.suffix != ".sample")
            files = file_bundle.read(folder, map(os.fspath, paths))
        inputs = replace(inputs, files={**inputs.files, **{HOOK_FILES + n: f for n, f in files.items()}})
        trial = {
            "folder": None if is_sent else hooks.folder,
            "names": list(hooks.names),
            "parent": request.trial.parent,
            "messages": list(request.trial.messages),
        }
    return Launch(
        id=check_id,
        repo=repo.path,
        base=request.commit,
        branch="",
        prompt="",
        kind="",
        message="",
        timeout_s=request.timeout_s,
        worktree_inputs=inputs,
        git_timeout_s=repo.timeout_s,
        sandbox=request.sandbox,
        env_names=request.agents_secrets,
        check={
            "owner": owner,
            "commands": list(request.commands),
            "trial": trial,
            "outputs": list(request.outputs),
            "afresh": request.afresh,
            "find_litter": request.find_litter,
            "gate_env": None if request.gate_env is None else list(request.gate_env),
            "forge_tokens": list(request.forge_tokens),
        },
    )


def result_of(report: CheckReport, request: CheckRequest, host: Host, tree: str) -> CheckResult:
    if report.verdict == "refused":
        raise DwpError(report.problem, remedy=report.remedy)
    # The journal's events have no key for a host, so it stands before a folder that is on another machine.
    place = "" if host.shares_repository else f"{host.name}:"
    runs = {
        name: GateRun(
            **step.model_dump(exclude={"cwd"}), cwd=place + step.cwd, host=host.name, tree=tree or None
        )
        for name, step in report.steps.items()
    }
    if report.verdict == "passed":
        asked = request.trial.hooks.names if request.trial else request.commands
        if runs.keys() == set(asked) and all(run.passed for run in runs.values()):
            if request.trial:
                return Passed(runs, Committed(report.patch, report.message))
            return Passed(runs, made=report.patch, litter=report.litter, setup_litter=report.setup_litter)
    elif runs and report.verdict == "failed":
        return Failed(runs, report.changed_files, report.litter)
    elif runs:
        return CouldNotRun(next(iter(runs.values())))
    raise HostError(f"host {host.name} sent a check's result that does not answer its request")


def not_run(request: CheckRequest, host: Host, tree: str, reason: str, *, is_lost: bool) -> CouldNotRun:
    step = GateRun(
        command=f"run the checks on {host.name}",
        cwd=".",
        timeout_seconds=request.timeout_s,
        exit_code=1,
        stdout="",
        stderr=reason,
        host=host.name,
        tree=tree or None,
    )
    return CouldNotRun(step, is_lost)
