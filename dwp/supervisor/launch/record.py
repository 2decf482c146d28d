"""Recording a launch. The journal comes first, and the agent is started only afterwards.

If we die in between, recovery finds the launch and closes it. The other order would leave a live agent
that nobody knows of.
"""

from dataclasses import dataclass, replace

from anyio.to_thread import run_sync

from dwp.errors import DwpError
from dwp.plan import schedule
from dwp.record import notes, statements
from dwp.record.evidence.dropped_landings import landings_of
from dwp.record.format.contract import Task
from dwp.record.format.encoding import JsonObject, sha256_hex
from dwp.record.vocabulary import Mark, Role
from dwp.supervisor.capacity.placement import ADDON_OF, Placement
from dwp.supervisor.launch import conversation
from dwp.supervisor.launch.brief import write_brief
from dwp.supervisor.launch.request import RunRequest
from dwp.supervisor.launch.retry_record import record_retry
from dwp.supervisor.launch.spec import new_launch
from dwp.supervisor.launch.starting_point import starting_point
from dwp.supervisor.open_plan import invariant_records
from dwp.supervisor.open_plan.journal_writer import Transaction
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp.supervisor.state import attempts, corrections, invariants, paths
from dwp.supervisor.state.admission import Admission, Until
from dwp.supervisor.state.inputs import StatusInputs
from dwp.supervisor.state.review import reviews
from dwp.supervisor.state.review.agent_reviews import Stage
from dwp_transports.hosts.leads import Origin
from dwp_transports.runs import Launch, WorktreeInputs

MAX_RECORDED_PATH = 300


class NotNow(DwpError):
    """The launch may well be possible later."""


class CannotRun(DwpError):
    """The launch is not possible, however long it waits."""


@dataclass(frozen=True)
class Slot:
    """All that has been set aside for a run that is about to be recorded."""

    run_id: str
    placement: Placement
    target: str
    worktree_inputs: WorktreeInputs


def admit(plan: PlanContext, request: RunRequest, inputs: StatusInputs) -> None:
    if request.task and plan.state.contract.task_by_id.get(request.task_id) != request.task:
        raise NotNow(f"{request.task_id} has just been amended")
    admission = Admission.now(plan.state, replace(inputs, meters=plan.budget.meters()))
    if obstacle := admission.obstacle(request.task, request.role):
        raise (CannotRun if obstacle.until is Until.AMENDMENT else NotNow)(obstacle.reason)


async def record_launch(plan: PlanContext, request: RunRequest, slot: Slot, inputs: StatusInputs) -> Launch:
    """Journal a launch and return it, for the caller to start."""
    async with plan.between_landings():
        return await _record_launch(plan, request, slot, inputs)


async def _record_launch(plan: PlanContext, request: RunRequest, slot: Slot, inputs: StatusInputs) -> Launch:
    earlier_runs = len(plan.state.runs_of(request.task_id))
    earlier_messages = len(plan.state.messages_of(request.task_id))
    tip, tree, launch, start = await run_sync(_prepare, plan, request, slot)

    def record(transaction: Transaction) -> Launch:
        # Ask again, since another writer may have moved the plan on.
        admit(plan, request, replace(inputs, tree=tree))
        if len(plan.state.runs_of(request.task_id)) != earlier_runs and request.role is not Role.READER:
            raise NotNow("another run has been launched for it meanwhile")
        if len(plan.state.messages_of(request.task_id)) != earlier_messages:
            raise NotNow("a message has come for it meanwhile")
        if request.role is Role.REVIEWER and launch.base != _commit_to_review(plan, request.task_id):
            raise NotNow("its change has moved on meanwhile")
        if request.task:
            with transaction.ledger.sharing_the_next_sync():
                _select(plan, transaction, request, request.task, tip=tip, tree=tree)
        elif not invariants.without_a_verdict(plan.state, plan.settings.invariants, tree):
            raise NotNow("the invariants have been judged")
        _record_run(plan, transaction, request, slot, launch, tip=tip, tree=tree)
        if launch.model or launch.effort:
            transaction.mark(launch.id, Mark.MODEL, notes.model(launch.model, launch.effort))
        if start:
            transaction.mark(launch.id, *start)
        share = plan.budget.shares([slot.run_id], among=plan.settings.fan_out)[0]
        origin = Origin(
            plan=plan.key,
            lead=plan.claim(plan.state.epoch),
            task=request.task_id,
            role=request.role.name,
            tip=tip,
            prompt_digest=plan.state.runs[launch.id].launch["prompt_digest"],
        )
        return replace(launch, allowance=plan.budget.allowance(), share=share, origin=origin.model_dump())

    return await plan.journal.write(record)


def _prepare(
    plan: PlanContext, request: RunRequest, slot: Slot
) -> tuple[str, str, Launch, conversation.Start | None]:
    """The branch's tip, its tree, the launch, and how that stands to an earlier conversation. Blocks."""
    tip = plan.repo.tip(plan.branch)
    tree = plan.repo.tree(tip) if plan.state.contract.invariants else ""
    base, handoff = starting_point(plan, request.task_id, tip) if request.role.writes else (tip, "")
    if request.role is Role.REVIEWER:
        base = _commit_to_review(plan, request.task_id)
    worktree = slot.placement.host.worktree_of(slot.run_id)
    try:
        worktree_inputs = plan.with_task_files(slot.worktree_inputs, request.task_id, request.role)
    except DwpError as error:
        raise CannotRun(str(error)) from error
    launch = new_launch(
        slot.run_id,
        plan.settings,
        slot.placement.spec,
        repo=plan.repo.path,
        base=base,
        branch=paths.branch_of(plan.state, slot.run_id),
        task=request.task_id,
        prompt=write_brief(plan, request, worktree=worktree, tree=tree, handoff=handoff),
        worktree_inputs=worktree_inputs,
        role=request.role,
    )
    task = plan.state.contract.task_by_id.get(request.task_id)
    named_files = list(task.touched_surface) if task and request.role.writes else []
    in_a_pane = plan.settings.is_in_a_pane(request.task_id, request.role)
    launch = replace(launch, interactive=in_a_pane, named_files=named_files)
    last = conversation.latest_conversation(plan, request)
    if last is None:
        return tip, tree, launch, None
    if reason := conversation.why_afresh(plan, request, last, launch, slot.placement.host.name):
        return tip, tree, launch, conversation.Start(Mark.AFRESH, reason)
    _, news = starting_point(plan, request.task_id, tip, heard_by=last.run.id)
    launch = conversation.continued(plan, request, last, launch, worktree=worktree, handoff=news)
    return tip, tree, launch, conversation.Start(Mark.RESUMED, f"the conversation of {last.run.id}")


def _commit_to_review(plan: PlanContext, task: str) -> str:
    if run := reviews.waiting_at(plan.state, task, Stage.DUE):
        return notes.read_candidate(run.marks[Mark.AWAITING].detail)
    raise NotNow("its work no longer waits for a reviewer")


def _select(
    plan: PlanContext, transaction: Transaction, request: RunRequest, task: Task, *, tip: str, tree: str
) -> None:
    """Have the standard's scheduler authorise the task, and start it if this is its first run."""
    state, ledger, configured = plan.state, transaction.ledger, plan.settings.invariants
    passes = renew_invariants(plan, transaction, tree)
    is_complete = state.status(task.id) == "completed"
    if is_complete and request.role.writes and corrections.unsent(state, task.id):
        _reopen_for_a_follow_up(transaction, task, tip)
        invariant_records.carry_forward(transaction, passes, configured, tree)
    # The scheduler counts a task that has no gate as complete from the first.
    if task.gate_intent and state.status(task.id) == "completed":
        raise NotNow(f"{task.id} is complete")
    if task.gate_intent and not state.start(task.id):
        beside = [] if state.options.merges else attempts.holding_files(state)
        refusal = schedule.authorize_selection(state, task.id, meters=plan.budget.meters(), beside=beside)
    else:
        refusal = schedule.authorize_dispatch(state, meters=plan.budget.meters(), launch=True)
    if not refusal and request.is_retry and (last := attempts.latest(state, task.id)):
        refusal = record_retry(transaction, task, last, plan.budget.meters())
    if refusal:
        raise NotNow(refusal.reason)

    ledger.append("selection", schedule.waiting(state, task).selection(state), actor=plan.actor)
    # A second start would void the evidence that the task has.
    if not state.start(task.id):
        ledger.start(task.id, actor=plan.actor, fingerprint={"revision": tip, "dirty": ""})
        invariant_records.carry_forward(transaction, passes, configured, tree)


def _reopen_for_a_follow_up(transaction: Transaction, task: Task, tip: str) -> None:
    """A control must fail without any of the task's work, so the task keeps the revision that it began at."""
    start = transaction.state.start(task.id) if landings_of(transaction.state, task.id) else None
    fingerprint = (start or {}).get("fingerprint") or {"revision": tip, "dirty": ""}
    transaction.ledger.reopen(task.id, actor=transaction.actor, fingerprint=fingerprint)


def renew_invariants(plan: PlanContext, transaction: Transaction, tree: str) -> invariants.Passes:
    """Make the verdicts on `tree` fresh, as the scheduler needs them, and return them."""
    passes = invariants.passes_on(plan.state, plan.settings.invariants, tree)
    if passes is None:
        raise NotNow(f"the plan's invariants are not known to hold on {plan.branch}")
    invariant_records.carry_forward(transaction, passes, plan.settings.invariants, tree)
    return passes


def _record_run(
    plan: PlanContext,
    transaction: Transaction,
    request: RunRequest,
    slot: Slot,
    launch: Launch,
    *,
    tip: str,
    tree: str,
) -> None:
    worktree = slot.placement.host.worktree_of(launch.id)[-MAX_RECORDED_PATH:]
    fields: JsonObject = {
        "kind": launch.kind,
        "profile": launch.profile,
        "target": slot.target,
        "worktree": worktree if request.role.writes else None,
        "prompt_digest": f"sha256:{sha256_hex(launch.prompt.encode())}",
    }
    if request.role.is_delegate:
        transport = slot.placement.spec.transport
        fields |= {"delegation_id": launch.id, "transport": transport, "via": ADDON_OF[transport]}
        fields["note"] = notes.review_of(launch.base) if request.role is Role.REVIEWER else notes.base(tip)
        transaction.ledger.launch(
            request.task_id, fields, actor=plan.actor, transports=slot.placement.transports, mark_tree=False
        )
    else:
        fields |= {"tree": tree} if request.role is Role.JUDGE else {}
        fields |= {"transport": "interactive"} if launch.interactive else {}
        transaction.ledger.observe(
            statements.ParentLaunch.of(launch.id, request.role, request.task_id, fields),
            actor=plan.actor,
            note=notes.base(tip),
        )
