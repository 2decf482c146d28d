"""Completing a task that a person did, such as the final review, if its checks pass on the branch."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from anyio.to_thread import run_sync

from dwp.errors import DwpError
from dwp.plan import consent, progress
from dwp.plan.security_review import SECURITY_REVIEW, open_critical_findings, reword
from dwp.record import notes, statements
from dwp.record.format.contract import Task
from dwp.record.format.encoding import write_atomic
from dwp.record.format.surfaces import ANYTHING, covers
from dwp.record.rules.append_rules import marked, person
from dwp.record.rules.contract_rules import command_class
from dwp.record.state import PlanState
from dwp.record.vocabulary import THE_BRANCH, Mark, Role
from dwp.supervisor.gates.check_runner import Passed
from dwp.supervisor.gates.plan_checks import PlanChecks
from dwp.supervisor.git import RepositoryError
from dwp.supervisor.landing.blame import reruns
from dwp.supervisor.landing.blame.without_work import first_failure, why_broken
from dwp.supervisor.open_plan import invariant_records
from dwp.supervisor.open_plan.journal_writer import Transaction
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp.supervisor.state import attempts, corrections, holds, invariants, paths
from dwp.supervisor.state.inputs import StatusInputs
from dwp.supervisor.state.machine import may_yet_land
from dwp.supervisor.state.next_commands import Next
from dwp.supervisor.state.plan_blockers import contract_blocker
from dwp.supervisor.state.task_status import TaskStatuses
from dwp.wording import listed

SHOWN_LINES = 20


@dataclass(frozen=True)
class Word:
    """What the person says, with the marker that shows it to be theirs."""

    authority: str
    marker: str
    findings: str = ""
    since: str = ""  # the commit that their work began from


@dataclass(frozen=True)
class Outcome:
    """The task is complete if nothing is missing."""

    commit: str
    missing: list[str]
    output: str = ""  # the end of the check that failed
    uncommitted: tuple[str, ...] = ()


async def complete(plan: PlanContext, checks: PlanChecks, task: Task, word: Word) -> Outcome:
    """Nothing is recorded unless all is well, so it can be asked for again, also after a kill."""
    basis, tip = _basis(plan.state, task), await run_sync(plan.repo.tip, plan.branch)
    tree, inputs = await run_sync(plan.repo.tree, tip), await plan.inputs()
    if TaskStatuses(plan.state, inputs)[task.id].is_done:
        if word.findings:
            raise DwpError(
                f"{task.id} is complete already, so these findings were not recorded",
                remedy="pass them on to a task with `dwpd say`",
            )
        return Outcome(tip, [])
    began_at = await run_sync(_commit_named, plan, word.since) if word.since else tip
    loose = await run_sync(_uncommitted, plan, task, tip)
    missing = [*_in_the_way(plan, task, inputs), *_unsaid(plan, task, word)]
    # For a task that may change anything, every stray file would count, so those are only mentioned.
    if loose and ANYTHING not in task.touched_surface:
        missing.append(f"{plan.branch} lacks your changes to {listed(loose)}; commit them there")
    if missing:
        return Outcome(tip, missing)
    if attempts.is_the_review(plan.state, task):
        await run_sync(_add_findings, plan, word)
        if critical := await run_sync(lambda: list(open_critical_findings(plan.folder))):
            return Outcome(tip, critical)

    gates = attempts.observable(plan.state.contract, task)
    result = Passed({})
    if gates:
        commands = [each.check for each in gates]
        checked, _ = await reruns.until_passed(
            partial(checks.run, tip, commands, task=task.id, role=Role.PARENT),
            plan.settings.check_reruns,
        )
        if not isinstance(checked, Passed):
            failure = first_failure(checked)
            output = "\n".join(f"{failure.stdout}\n{failure.stderr}".strip().splitlines()[-SHOWN_LINES:])
            problem = f"on {plan.branch}, {why_broken(checked)}; put that right, and commit it"
            return Outcome(tip, [problem], output[-4000:], tuple(loose))
        result = checked

    def record(transaction: Transaction) -> None:
        if _basis(plan.state, task) != basis or any(_in_the_way(plan, task, inputs)):
            raise DwpError(f"{task.id} changed while its checks ran", remedy="give the command again")
        if attempts.is_the_review(plan.state, task):
            reword(plan.folder, plan.state, is_clean=True)
        _record(transaction, plan, task, word, result, began_at=began_at, tip=tip, tree=tree)

    await plan.journal.write(record)
    return Outcome(tip, [], uncommitted=tuple(loose))


def _basis(state: PlanState, task: Task) -> object:
    """An amendment, an undo or a message that comes while the checks run outdates the person's word."""
    return state.contract.id, state.undone_seq(task.id), len(state.messages_of(task.id))


def _commit_named(plan: PlanContext, name: str) -> str:
    with suppress(RepositoryError):
        commit = plan.repo.git("rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")
        if plan.repo.contains(plan.branch, commit):
            return commit
    raise DwpError(f"--since {name:.80} is not a commit of {plan.branch}", remedy="see `git log`")


def _uncommitted(plan: PlanContext, task: Task, tip: str) -> list[str]:
    return [
        each
        for each in plan.repo.outside(tip)
        if covers(task.touched_surface, each) and not each.startswith(".dwp/")
    ]


def _in_the_way(plan: PlanContext, task: Task, inputs: StatusInputs) -> Iterator[str]:
    state = plan.state
    statuses, last = TaskStatuses(state, inputs), attempts.latest(state, task.id)
    if blocker := contract_blocker(state, inputs):
        yield f"{blocker.reason}: {blocker.next}"
    if reason := consent.why_held(state, task.id):
        yield f"{reason}: {inputs.command(Next.CONSENT)}"
    if task.id in inputs.missing.dropped or task.id in inputs.missing.held:
        yield ": ".join(filter(None, [statuses[task.id].reason, statuses[task.id].next]))
    elif unmet := [each for each in task.prerequisites if statuses[each].state != "completed"]:
        yield f"{listed(unmet)} must be complete first"
    if last and (last.end is None or (last.launched_by == inputs.identity and may_yet_land(last))):
        cancel = inputs.command(Next.CANCEL, run=last.id)
        yield f"{last.id} is under way; wait for it, or end it with `{cancel}`"
    if (child := inputs.children.get(task.id)) and child.step != "close_child":
        yield f"its child plan must be complete, and verify: {child.reason}"
    if corrections.open_undo(state, task.id):
        yield "it is being undone; wait until that is over"
    if state.blocker and state.blocker["task"] == task.id:
        unblock = inputs.command(Next.UNBLOCK, task=task.id)
        yield f"it is blocked, and needs {state.blocker['needs']}; once it has that: {unblock}"
    for gate in attempts.observable(state.contract, task):
        if command_class(gate.check) not in state.contract.scope.allowed_command_classes:
            yield f"`{gate.check}` is outside the contract's allowed_command_classes; amend the contract"


def _unsaid(plan: PlanContext, task: Task, word: Word) -> Iterator[str]:
    review = plan.folder.path / SECURITY_REVIEW
    if (
        attempts.is_the_review(plan.state, task)
        and not word.findings.strip()
        and not (review.is_file() and review.stat().st_size)
    ):
        yield f"the review's findings are missing; give them with --findings TEXT, or write them in {review}"
    if attempts.needs_its_beginning(plan.state, task) and not word.since:
        yield "its check must be shown to fail without your work; name the commit before it with --since"


def _add_findings(plan: PlanContext, word: Word) -> None:
    path = plan.folder.path / SECURITY_REVIEW
    before = path.read_bytes() if path.exists() else b""
    entry = f"## Reviewed by {word.authority}\n\n{plan.redacted(word.findings.strip())}\n".encode()
    if word.findings.strip() and entry not in before:
        plan.folder.make_subfolder(path.parent)
        write_atomic(path, before + b"\n" + entry if before else entry)


def _record(
    transaction: Transaction,
    plan: PlanContext,
    task: Task,
    word: Word,
    result: Passed,
    *,
    began_at: str,
    tip: str,
    tree: str,
) -> None:
    """The person's word comes first, so that no task is ever complete without it."""
    ledger, state, configured = transaction.ledger, transaction.state, plan.settings.invariants
    signer, note = person(word.authority), marked(None, word.marker)
    passes = invariants.passes_on(state, configured, tree) or {}
    statement = f"{task.id} was done by hand, and is on {plan.branch} at {tip}"
    evidence = paths.sign_off_file(task.id, state.last_seq)
    plan.folder.make_subfolder((plan.folder.path / evidence).parent)
    text = f"{word.authority} says that {statement}.\n\n{plan.redacted(word.findings.strip())}"
    write_atomic(plan.folder.path / evidence, f"{text.strip()}\n".encode())
    ledger.observe(statement, actor=signer, note=note, evidence_path=evidence)
    if attempts.is_the_review(state, task):
        ledger.observe(statements.Review("clean"), actor=signer, note=note)
    if word.since or not state.start(task.id):
        ledger.start(task.id, actor=transaction.actor, fingerprint={"revision": began_at, "dirty": ""})
    invariant_records.carry_forward(transaction, passes, configured, tree)
    gates = attempts.observable(state.contract, task)
    for criterion in dict.fromkeys(each.criterion for each in task.gate_intent if each not in gates):
        ledger.signoff(
            criterion, task=task.id, evidence_path=evidence, authority=word.authority, marker=word.marker
        )
    where = notes.gate_on_branch(tip, by_hand=True)
    for gate in gates:
        ledger.record_gate(task.id, gate.criterion, result.runs[gate.check], note=where)
    if state.options.check and result.runs.keys() >= set(state.options.check):
        transaction.mark(THE_BRANCH, Mark.PASSED, note=holds.branch_stamp(state, tree))
    transaction.mark(task.id, Mark.COMMITTED, tip, note=notes.DONE_BY_HAND)
    progress.write(ledger)
