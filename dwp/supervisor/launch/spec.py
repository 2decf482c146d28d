"""What the settings make of a launch, whoever it is for."""

import os
from pathlib import Path

from dwp.record.format.encoding import MIB
from dwp.record.vocabulary import Role
from dwp.supervisor.landing.rules.messages import left_uncommitted
from dwp.supervisor.settings import Settings
from dwp.supervisor.state.run_spec import RunSpec
from dwp_transports.runs import Launch, WorktreeInputs


def new_launch(
    run_id: str,
    settings: Settings,
    spec: RunSpec,
    *,
    repo: Path,
    base: str,
    branch: str,
    task: str,
    prompt: str,
    worktree_inputs: WorktreeInputs,
    role: Role = Role.DELEGATE,
) -> Launch:
    """A headless run with no allowance, on the first account of `spec`."""
    account = spec.accounts[0]
    agent, read_only = settings.agent_for(role), not role.writes
    return Launch(
        id=run_id,
        repo=repo,
        base=base,
        branch=branch,
        prompt=prompt,
        worktree_inputs=worktree_inputs,
        kind=account.kind,
        profile=account.profile,
        model=spec.model,
        effort=spec.effort,
        git_timeout_s=settings.git_timeout_s,
        ask=agent.ask or read_only or os.environ.get("AGENTKIT_PERMISSIONS") == "ask",
        read_only=read_only,
        trust_cwd=agent.trust_cwd,
        timeout_s=agent.timeout_s,
        sandbox=settings.sandbox,
        log_cap=settings.log_cap_mib * MIB,
        env_names=agent.variables,
        env={"DWP_DELEGATION": run_id, "DWP_TASK": task, "HERDR_PEERS_DEPTH": "1"},
        message=left_uncommitted(run_id),
    )
