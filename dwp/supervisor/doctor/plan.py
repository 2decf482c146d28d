"""Tries a plan's records, grants, briefs and limits, and runs its checks on its branch."""

from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from dataclasses import replace
from itertools import chain

import anyio
from anyio.to_thread import run_sync

from dwp.errors import DwpError
from dwp.plan.verify import findings
from dwp.record.evidence.control_pairs import conclusive, scripts_of
from dwp.record.evidence.gates import GateRun
from dwp.record.format.contract import Task
from dwp.record.format.surfaces import covers
from dwp.record.rules.contract_rules import command_class
from dwp.supervisor.capacity.check_slots import why_not_offered
from dwp.supervisor.capacity.fleet import Fleet
from dwp.supervisor.doctor.diagnosis import (
    Diagnosis,
    Place,
    failed,
    failed_with,
    last_line,
    ok,
    warning,
    with_last_words,
    with_sandbox_advice,
)
from dwp.supervisor.doctor.forge import diagnose_forge
from dwp.supervisor.doctor.trust import diagnose_refusal, suspect_refusal
from dwp.supervisor.doctor.unprepared import diagnose_unprepared
from dwp.supervisor.doctor.worktree_files import diagnose_litter
from dwp.supervisor.gates.check_runner import CouldNotRun, Failed
from dwp.supervisor.gates.plan_checks import PlanChecks
from dwp.supervisor.landing.blame.symptoms import NOT_RUNNABLE, missing_module
from dwp.supervisor.launch.brief import BriefRefused, write_brief
from dwp.supervisor.launch.request import RunRequest
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp.supervisor.state import attempts, invariants
from dwp.supervisor.state.admission import GRANTS
from dwp.supervisor.state.paths import DOCTOR_PREFIX
from dwp.supervisor.views.dry_run import forecast_of
from dwp.wording import listed


async def diagnose_plan(plan: PlanContext, checks: PlanChecks, fleet: Fleet) -> list[Diagnosis]:
    diagnoses = await run_sync(
        lambda: [*_records(plan), _grants(plan), *_briefs(plan), *_limits(plan), *_waits(plan)]
    )
    diagnoses += await diagnose_forge(plan)
    if not (plan.state.approved and plan.state.contract.grants("gate_command_exec")):
        return diagnoses
    found: dict[str | None, list[Diagnosis]] = {entry: [] for entry in fleet.checks.entries} or {None: []}

    async def try_on(entry: str | None) -> None:
        name = f"{DOCTOR_PREFIX}{entry or ''}"
        sandbox = plan.settings.sandbox
        if host := fleet.settings.hosts.get(entry or "local"):
            sandbox = sandbox.under(host.sandbox)
        place = Place(plan.repo, host is None or host.is_local, sandbox.enabled)
        with anyio.CancelScope() as scope, checks.when_cut_off(name, scope.cancel):
            try:
                async for tried in _on_the_tip(plan, checks, name, entry, place):
                    each = with_sandbox_advice(tried, sandbox)
                    found[entry].append(replace(each, detail=f"on {entry}, {each.detail}") if entry else each)
            except DwpError as error:
                found[entry].append(failed_with("gates", error, "remove the cause, and rehearse again"))
        if scope.cancelled_caught:
            detail = f"no check was tried on {entry}: {fleet.checks.why_waiting(entry)}"
            found[entry].append(failed("gates", detail, f"correct dwpd.hosts.{entry}, or remove it"))

    async with anyio.create_task_group() as group:
        for entry in found:
            group.start_soon(try_on, entry)
    return [*diagnoses, *_pins(plan, fleet), *chain.from_iterable(found.values())]


def _pins(plan: PlanContext, fleet: Fleet) -> Iterator[Diagnosis]:
    for task in _unfinished_tasks(plan):
        if why := why_not_offered(plan.settings.of_task(task.id).gate_host, fleet.settings.hosts):
            yield failed("gates", f"{task.id}: {why}", f"correct that, or dwpd.tasks.{task.id}.gate_host")


def _records(plan: PlanContext) -> Iterator[Diagnosis]:
    if failures := [each.message for each in findings(plan.ledger) if each.level == "failure"]:
        yield failed("records", listed(failures, 3), f"see `dwp verify {plan.folder.name}`")
    else:
        yield ok("records", "they hold together")


def _grants(plan: PlanContext) -> Diagnosis:
    if withheld := [each for each in ("agent_delegation", *GRANTS) if not plan.state.contract.grants(each)]:
        remedy = "add them to permissions.granted with `dwp ledger amend`"
        return failed("grants", f"the contract does not grant {', '.join(withheld)}", remedy)
    return ok("grants", "dwpd may delegate, gate and land")


def _briefs(plan: PlanContext) -> Iterator[Diagnosis]:
    for task in _unfinished_tasks(plan):
        try:
            write_brief(plan, RunRequest(task), worktree="its worktree")
        except BriefRefused as refusal:
            yield failed("brief", f"{task.id}: {refusal.message}", refusal.remedy or "correct its markdown")


def _limits(plan: PlanContext) -> Iterator[Diagnosis]:
    for advisory in plan.budget.advisories():
        yield warning("limits", advisory, "add a limit on what can be metered, such as tokens or hours")
    if enforced := [
        f"{row.limit.limit:,.15g} {row.limit.unit}" for row in plan.budget.rows() if row.enforced
    ]:
        yield ok("limits", f"{', '.join(enforced)}: enforced")


def _waits(plan: PlanContext) -> Iterator[Diagnosis]:
    for wait in forecast_of(plan).waits:
        yield warning("waits", ": ".join(filter(None, [wait.task, wait.reason])), wait.next)


def _unfinished_tasks(plan: PlanContext) -> list[Task]:
    return [task for task in plan.state.contract.tasks if plan.state.status(task.id) != "completed"]


async def _on_the_tip(
    plan: PlanContext, checks: PlanChecks, trial: str, entry: str | None, place: Place
) -> AsyncIterator[Diagnosis]:
    """`entry` is the host or pool to try, or None for the controller."""
    contract, tip = plan.state.contract, await run_sync(plan.tip)
    owners: dict[str, list[str]] = defaultdict(list)
    must_hold = invariants.commands(plan.state, plan.settings.invariants)
    for command in plan.state.options.check:
        owners[command].append("the plan")
    for name, command in must_hold.items():
        owners[command].append(name)
    for task in _unfinished_tasks(plan):
        if plan.settings.of_task(task.id).gate_host not in (None, entry):
            continue
        for intent in attempts.observable(contract, task):
            allowed = command_class(intent.check) in contract.scope.allowed_command_classes
            if intent.check in plan.state.options.check:
                continue
            if allowed and not (plan.state.options.is_final_review(task) and intent.check in owners):
                owners[intent.check].append(task.id)
    known_litter: set[str] = set()
    while owners:  # The runner stops at the first command that changes a tracked file.
        result = await checks.run(tip, list(owners), task=trial, find_litter=True, host=entry)
        if isinstance(result, CouldNotRun):
            said = with_last_words(result.step.stderr, last_line(result.step.stdout))
            yield await run_sync(diagnose_unprepared, place, said)
            return
        changed = result.changed_files if isinstance(result, Failed) else []
        for number, (command, run) in enumerate(result.runs.items(), start=1):
            who = listed(owners.pop(command), 3)
            if changed and number == len(result.runs):
                detail = f"{who}: `{command}` changes {listed(changed, 3)}"
                yield warning("gate", detail, "work is rejected if it still does; have the check only look")
            else:
                yield await run_sync(_diagnose_run, plan, place, who, run, command in must_hold.values())
            if rules := [each for each in result.litter.get(command, ()) if each not in known_litter]:
                known_litter.update(rules)
                yield diagnose_litter(f"{who}: `{command}`", rules)


def _diagnose_run(plan: PlanContext, place: Place, who: str, run: GateRun, is_invariant: bool) -> Diagnosis:
    """Blocks."""
    name, subject = "invariant" if is_invariant else "gate", f"{who}: `{run.command}`"
    said = ": ".join(filter(None, [f"exit {run.exit_code}", last_line(run.stderr) or last_line(run.stdout)]))
    if not conclusive(run):
        return failed(
            name, f"{subject} did not finish ({said})", "see that it ends, or raise dwpd.gate_timeout_s"
        )
    output = f"{run.stdout}\n{run.stderr}"
    if not run.passed and (refusal := diagnose_refusal(place, output, subject)):
        return refusal
    if is_invariant or run.command in plan.state.options.check:
        remedy = f"make it pass on the branch {plan.branch}, as nothing is launched until then"
        return (
            ok(name, f"{subject} holds") if run.passed else failed(name, f"{subject} fails ({said})", remedy)
        )
    if run.passed:
        remedy = "unless it only guards against breakage, have it test the new work"
        return warning(name, f"{subject} passes already, so it would also pass if nothing were done", remedy)
    yet_to_be_written = any(
        covers(plan.state.contract.scope.allowed_paths, each) for each in scripts_of(str(run.command))
    )
    provide = "install it, or have `dwpd init --setup COMMAND` provide it in each worktree"
    if run.exit_code in NOT_RUNNABLE and not yet_to_be_written:
        return failed(
            name, f"{subject} cannot run ({said})", f"checks run in /bin/sh; for a program, {provide}"
        )
    if missing_module(run):
        return warning(name, f"{subject} lacks its module ({said})", f"unless a task writes that, {provide}")
    return suspect_refusal(output, subject) or ok(name, f"{subject} fails until the work is done ({said})")
