"""Completing the hub's task whose child verifies. Its own checks must pass too."""

from anyio.to_thread import run_sync

from dwp.record import notes
from dwp.record.format.contract import Task
from dwp.record.rules.contract_rules import command_class
from dwp.record.vocabulary import Mark, Role
from dwp.supervisor.gates.check_runner import Passed
from dwp.supervisor.gates.plan_checks import PlanChecks
from dwp.supervisor.landing.blame.without_work import why_broken
from dwp.supervisor.open_plan import invariant_records
from dwp.supervisor.open_plan.journal_writer import Transaction
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp.supervisor.state import attempts, invariants


async def complete(plan: PlanContext, checks: PlanChecks, task: Task) -> bool:
    """False if it has to be tried again."""
    contract, configured = plan.state.contract, plan.settings.invariants
    tip = await run_sync(plan.repo.tip, plan.branch)
    tree = await run_sync(plan.repo.tree, tip)
    commands = [gate.check for gate in task.gate_intent]
    if any(command_class(each) not in contract.scope.allowed_command_classes for each in commands):
        problem = "its check is outside the contract's allowed_command_classes; first amend the contract"
        plan.relations.failed_checks[task.id] = problem
        return True
    result = await checks.run(tip, commands, task=task.id, role=Role.PARENT) if commands else Passed({})
    if not isinstance(result, Passed):
        problem = f"its child verifies, but {why_broken(result)}; first put that right"
        plan.relations.failed_checks[task.id] = plan.one_line(problem)
        return True

    def record(transaction: Transaction) -> bool:
        ledger, state = transaction.ledger, transaction.state
        passes = invariants.passes_on(state, configured, tree)
        if state.contract.id != contract.id or (passes is None and contract.invariants):
            return False
        if state.status(task.id) == "completed" and attempts.is_on_branch(state, task.id):
            return False
        if not state.start(task.id):
            invariant_records.carry_forward(transaction, passes or {}, configured, tree)
            ledger.start(task.id, actor=transaction.actor, fingerprint={"revision": tip, "dirty": ""})
        invariant_records.carry_forward(transaction, passes or {}, configured, tree)
        ledger.observe(f"the child plan of {task.id} is complete, and verifies", actor=transaction.actor)
        for gate in task.gate_intent:
            ledger.record_gate(
                task.id, gate.criterion, result.runs[gate.check], note=notes.gate_on_branch(tip)
            )
        transaction.mark(task.id, Mark.COMMITTED, tip)
        ledger.project()
        return True

    return await plan.journal.write(record)
