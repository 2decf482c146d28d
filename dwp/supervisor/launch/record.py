"""From a ready task to a recorded launch: select, start, brief, and ask the gated writer."""

from dataclasses import replace

from anyio.to_thread import run_sync

from dwp.errors import DwpError
from dwp.plan import schedule
from dwp.plan.limits import admission
from dwp.plan.refusal import Refusal
from dwp.record.format.contract import Task
from dwp.record.format.encoding import JsonObject, sha256_hex
from dwp.record.state import Evaluation, Run
from dwp.supervisor.capacity.placement import ADDON_OF, Placement
from dwp.supervisor.landing import candidates
from dwp.supervisor.launch.brief import RunRequest, checked, write_brief
from dwp.supervisor.launch.spec import new_launch
from dwp.supervisor.plan_context import PlanContext
from dwp.supervisor.state import attempts, consent, invariants, parent
from dwp.supervisor.state.attempts import Fate
from dwp_transports.runs import Launch, WorktreeInputs

MAX_RECORDED_PATH = 300
MAX_OPEN_ASKS = 4  # The rule of herdr-peers, which cannot count ours.


class NotNow(DwpError):
    """The plan does not admit this launch at the moment."""


async def record_launch(
    plan: PlanContext,
    task: Task,
    delegation_id: str,
    request: RunRequest,
    placement: Placement,
    ready: WorktreeInputs,
    *,
    target: str,
    retry: bool,
) -> Launch:
    """Journal a launch and return it, for the caller to start.

    The journal comes first: if we die before the start, recovery finds the launch and closes it.
    The other order leaves a live agent that nobody knows of.
    """
    async with plan.between_landings(), plan.writing() as ledger:
        settings = plan.settings
        tip = await run_sync(plan.repo.tip, plan.branch)
        tree = await run_sync(plan.repo.tree, tip) if plan.state.contract.invariants else ""
        passes = renew_invariants(plan, tree)
        if obstacle := _obstacle(plan, task, request):
            raise NotNow(obstacle)
        last = attempts.latest(plan.state, task.id)
        if retry and last and (refusal := record_retry(plan, task, last)):
            raise NotNow(refusal.reason)

        base, handoff = (tip, "") if request.read_only else await run_sync(_starting_point, plan, task, tip)
        worktree = placement.host.worktree_of(delegation_id)
        brief = write_brief(plan, task, request, worktree=worktree, handoff=handoff)
        launch = _launch(plan, task.id, delegation_id, request, placement, ready, base=base, brief=brief)

        ledger.append("selection", schedule.waiting(plan.state, task).selection(plan.state), actor=plan.actor)
        # A second start would void the evidence that the task has.
        if not plan.state.start(task.id):
            ledger.start(task.id, actor=plan.actor, fingerprint={"revision": tip, "dirty": ""})
            invariants.carry_forward(ledger, plan.actor, passes, settings.invariants, tree)
        fields = _fields(launch, placement, target)
        if request.by_parent:
            ledger.launch_parent(delegation_id, fields | {"task": task.id}, actor=plan.actor)
        else:
            transport = settings.of_task(task.id).transport
            fields |= {"delegation_id": delegation_id, "transport": transport, "via": ADDON_OF[transport]}
            ledger.launch(task.id, fields, actor=plan.actor, transports=placement.transports, mark_tree=False)
        return launch


async def record_judging(plan: PlanContext, run_id: str, placement: Placement) -> Launch:
    """The same for a run in which the parent agent judges the invariants that have no command."""
    request = RunRequest(read_only=True, by_parent=True)
    ready = await plan.provisions(for_parent=True, host=placement.host.settings)
    async with plan.writing() as ledger:
        tip = await run_sync(plan.repo.tip, plan.branch)
        tree = await run_sync(plan.repo.tree, tip)
        due = parent.unjudged(plan.state, plan.settings, tree)
        if not due or (refusal := admission(plan.state, plan.budget.meters(), launch=True)):
            raise NotNow(refusal.reason if due and refusal else "the invariants have been judged")
        brief = checked(
            parent.judging_brief(plan.state, due, placement.host.worktree_of(run_id)), plan.settings.agent.env
        )
        launch = _launch(plan, parent.NO_TASK, run_id, request, placement, ready, base=tip, brief=brief)
        fields = _fields(launch, placement, placement.host.name) | {"task": parent.NO_TASK, "tree": tree}
        ledger.launch_parent(run_id, fields, actor=plan.actor)
        return launch


def _fields(launch: Launch, placement: Placement, target: str) -> JsonObject:
    return {
        "kind": launch.kind,
        "profile": launch.profile,
        "target": target,
        "worktree": None if launch.read_only else placement.host.worktree_of(launch.id)[-MAX_RECORDED_PATH:],
        "prompt_digest": f"sha256:{sha256_hex(launch.prompt.encode())}",
    }


def renew_invariants(plan: PlanContext, tree: str) -> dict[str, Evaluation]:
    """Make the verdicts on `tree` fresh, as the scheduler needs them, and return them."""
    passes = invariants.passes_on(plan.state, plan.settings.invariants, tree)
    if passes is None:
        raise NotNow(f"the plan's invariants are not known to hold on {plan.branch}")
    invariants.carry_forward(plan.ledger, plan.actor, passes, plan.settings.invariants, tree)
    return passes


def _obstacle(plan: PlanContext, task: Task, request: RunRequest) -> str | None:
    """Asked under the lock, since another writer may have moved the plan on since the survey."""
    state, meters = plan.state, plan.budget.meters()
    if state.contract.task_by_id.get(task.id) != task:
        return f"{task.id} has just been amended"
    if len(state.open_runs) >= plan.settings.fan_out:
        return f"the plan has {plan.settings.fan_out} open delegations, which is its fan_out"
    if consent.awaited(state):
        return f"the contract needs a go-ahead: see `dwpd consent {plan.folder.name}`"
    writing = attempts.in_flight(state, plan.actor.identity)
    if writing and not request.read_only and (request.by_parent or parent.at_work(state, writing)):
        return parent.WORKS_ALONE
    if _in_a_pane(plan, task.id, request) and (crowding := too_many_asks(plan)):
        return crowding
    if not task.gate_intent:  # The scheduler counts it as complete from the first.
        refusal = schedule.authorize_dispatch(state, meters=meters, launch=True)
    elif not state.start(task.id):
        refusal = schedule.authorize_selection(state, task.id, meters=meters)
    elif state.status(task.id) == "completed":
        return f"{task.id} is complete"
    else:
        refusal = schedule.authorize_dispatch(state, meters=meters, launch=True)
    if refusal or request.read_only:
        return refusal.reason if refusal else None
    if any(other.id == task.id for other in writing):
        return f"{task.id} has a writing delegate in flight"
    clash = schedule.serialization(task, writing)
    return clash.reason if clash else None


def _in_a_pane(plan: PlanContext, task: str, request: RunRequest) -> bool:
    return plan.settings.of_task(task).is_interactive and not request.by_parent


def too_many_asks(plan: PlanContext) -> str | None:
    transports = [each.launch.get("transport") for each in plan.state.open_runs.values()]
    if transports.count("interactive") < MAX_OPEN_ASKS:
        return None
    return f"the plan has {MAX_OPEN_ASKS} open asks, which is all that herdr-peers allows"


def record_retry(plan: PlanContext, task: Task, last: Run) -> Refusal | None:
    """Propose another attempt after a rejection or a failure, and record the scheduler's decision."""
    rejected = last.marks.get(Fate.REJECTED)
    proposal = {
        "kind": "retry",
        "trigger_observation": rejected.seq if rejected else last.latest["seq"],
        "evidence_artifact": attempts.results_of(last.id),
        "hypothesis": "a delegate that is told of the failure can put the work right",
        "action": f"delegate again, starting from the work of {last.id}",
        "rationale": rejected.detail if rejected else last.latest.get("note", last.state),
        "authority": "the contract's scheduling caps",
        "affected_tasks": [task.id],
        "affected_criteria": sorted({intent.criterion for intent in task.gate_intent}),
        "evidence_invalidated": [],
        "evidence_preserved": [],
    }
    refusal = schedule.authorize_adaptation(plan.state, proposal, meters=plan.budget.meters())
    if refusal and refusal.rule == "blind-retry":
        # Another task has run a criterion that they share, which says nothing about this failure.
        standing = plan.ledger.observe(
            f"{last.id} is still not right: {proposal['rationale']}", actor=plan.actor
        )
        proposal["trigger_observation"] = standing["seq"]
        refusal = schedule.authorize_adaptation(plan.state, proposal, meters=plan.budget.meters())
    decision = {"decision": "refused", "reason": refusal.reason} if refusal else {"decision": "authorized"}
    plan.ledger.append("adaptation", proposal | decision, actor=plan.actor)
    return refusal


def _starting_point(plan: PlanContext, task: Task, tip: str) -> tuple[str, str]:
    """The commit to work from, and what the brief should say of the earlier work in it. Blocks."""
    base, notes = None, []
    for earlier in reversed(plan.state.runs_of(task.id)):
        if Fate.LANDED in earlier.marks or Fate.CANCELLED in earlier.marks:
            break
        barred = earlier.read_only or Fate.FETCHED in earlier.marks
        work = None if barred else plan.repo.find(attempts.branch_of(plan.state, earlier.id))
        if work is None:
            continue
        rejection = plan.folder.path / attempts.rejection_file(earlier.id)
        if base is None:
            base = candidates.resume_from(plan.repo, tip=tip, work=work)
            notes.append("Your worktree holds the work of an earlier attempt at this task. Go on from it.")
            if not rejection.exists():
                notes.append(f"It ended early: {earlier.latest.get('note', earlier.state)}")
        if rejection.exists():
            notes.append(rejection.read_text(encoding="utf-8"))
            break
    return base or tip, "\n\n".join(notes)


def _launch(
    plan: PlanContext,
    task: str,
    delegation_id: str,
    request: RunRequest,
    placement: Placement,
    ready: WorktreeInputs,
    *,
    base: str,
    brief: str,
) -> Launch:
    launch = new_launch(
        delegation_id,
        plan.settings,
        placement.account,
        repo=plan.repo.path,
        base=base,
        branch=attempts.branch_of(plan.state, delegation_id),
        task=task,
        prompt=brief,
        provisions=ready,
        by_parent=request.by_parent,
        read_only=request.read_only,
    )
    return replace(
        launch,
        interactive=_in_a_pane(plan, task, request),
        allowance=plan.budget.allowance(),
        share=plan.budget.shares([delegation_id], among=plan.settings.fan_out)[0],
    )
