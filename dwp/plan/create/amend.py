"""From an edited task file to the next revision of the plan that it made."""

from dataclasses import replace

from dwp.errors import DwpError
from dwp.plan import progress
from dwp.plan.create.criteria import sign_off_of, with_lasting_ids
from dwp.plan.create.draft import Draft, with_routing
from dwp.plan.limit_records import recover
from dwp.plan.limits import holds
from dwp.plan.markdown import added_sections
from dwp.plan.origin import is_from_a_task_file
from dwp.record.format.contract import Contract
from dwp.record.format.encoding import JsonObject, write_atomic
from dwp.record.format.options import is_citation
from dwp.record.ledger import Ledger
from dwp.record.rules.amendment_rules import amendment_fields, gates_outside, next_revision
from dwp.record.rules.append_rules import marked, person
from dwp.record.state import PlanState
from dwp.record.vocabulary import Mark

_EDITED = "its task file was edited"
_FROM_THE_FILE = ("title", "outcome", "acceptance", "scope", "dependencies", "resource_envelope", "tasks")


def done_again(state: PlanState, draft: Draft) -> list[str]:
    """The completed tasks that would lose their evidence. Raises if the draft cannot follow the plan."""
    return [task for task in with_changed_criteria(state, draft) if state.status(task) == "completed"]


def with_changed_criteria(state: PlanState, draft: Draft) -> list[str]:
    """The plan's tasks that the draft would judge in another way."""
    revised = next_revision(state, _revision(state, draft), "the task file")
    if revised is None:
        return []
    voided = set(amendment_fields(state.contract, revised, authority="", reason="")["evidence_invalidated"])
    kept = (task for task in revised.tasks if task.id in state.contract.task_by_id)
    return sorted(task.id for task in kept if any(each.criterion in voided for each in task.gate_intent))


def lost_criteria(state: PlanState, draft: Draft) -> list[str]:
    """Those that have been run and cannot be kept, since their task is gone or has no check left."""
    revised = next_revision(state, _revision(state, draft), "the task file")
    return gates_outside(state, revised) if revised else []


def amend_plan(ledger: Ledger, draft: Draft, *, authority: str, marker: str, reason: str = _EDITED) -> None:
    """Also lifts the hold of each limit that the draft raises."""
    with ledger.locked():
        before = {each.id: each.limit for each in ledger.state.contract.resource_envelope.limits}
        revision = _revision(ledger.state, draft)
        next_revision(ledger.state, revision, "the task file")  # A refusal must leave the markdown alone.
        # Once the markdown is replaced, a second try after a crash could not tell what had changed.
        for task in _reworded(ledger, draft):
            ledger.mark(task, Mark.AMENDED, reason, actor=person(authority), note=marked(None, marker))
        for name, text in _pages(ledger, draft).items():  # First, since the approval cites its digest.
            write_atomic(ledger.folder.path / name, text.encode())
        ledger.folder.write_options(draft.options)
        ledger.amend(revision, authority=authority, reason=reason, marker=marker)
        raised = [each["id"] for each in draft.limits if each["limit"] > before.get(each["id"], 0)]
        for hold in holds(ledger.state):
            if hold.limit_id in raised:
                recover(ledger, hold.limit_id, reason)
        progress.write(ledger)


def _pages(ledger: Ledger, draft: Draft) -> dict[str, str]:
    """The draft's markdown, with the sections that a person has added to the README."""
    pages, readme = draft.markdown(), ledger.folder.path / "README.md"
    if readme.is_file():
        ours = ["## Checks that every task must pass", "## Shared files", pages[readme.name]]
        known = "\n".join([*ours, ledger.state.contract.outcome.statement])
        pages[readme.name] += added_sections(readme.read_text("utf-8-sig", errors="replace"), known)
    return pages


def _reworded(ledger: Ledger, draft: Draft) -> list[str]:
    """The tasks under way that change in ways which an amendment's own event does not show."""
    state, pages = ledger.state, draft.markdown()

    def changes(task: str) -> bool:
        page = ledger.folder.path / f"{task}.md"
        old, new = (
            (each.of_task(task), each.protected(task), each.choice) for each in (state.options, draft.options)
        )
        return old != new or not page.is_file() or page.read_bytes() != pages[page.name].encode()

    begun = {task.id for task in state.in_progress()}
    return [task.id for task in draft.tasks if task.id in begun and changes(task.id)]


def _has_a_sign_off(contract: Contract, task: str) -> bool:
    criterion = contract.criterion_by_id.get(sign_off_of(task))
    return criterion is not None and "observed" not in criterion.accepted_evidence


def _revision(state: PlanState, draft: Draft) -> JsonObject:
    """What a task file cannot say, such as invariants and most grants, stays as it is."""
    live = state.contract
    if not is_from_a_task_file(live):
        raise DwpError(f"{live.plan} was not made from a task file", remedy="use `dwp ledger amend`")
    # Turning reviews on or off must not have finished work done again.
    done = {task.id for task in live.tasks if state.status(task.id) == "completed"}
    if (draft.options.land, draft.options.branch if draft.options.opens_pull_requests else None) != (
        state.options.land,
        state.options.branch if state.options.opens_pull_requests else None,
    ):
        raise DwpError(
            "an amendment cannot change `land`, or the base of a plan's pull requests",
            remedy="create a new plan for the tasks that are left",
        )
    signed = {task for task in done if _has_a_sign_off(live, task)} | (set(draft.signed) - done)
    tasks = with_lasting_ids(state, draft.tasks, signed)
    fresh = replace(draft, tasks=tasks, signed=signed).contract(
        live.plan, authority=live.authorization.authority
    )
    fresh["outcome"] = live.document["outcome"] | {"statement": draft.goal}
    fresh["scope"]["forbidden_operations"] = live.document["scope"]["forbidden_operations"]
    fresh["dependencies"] += [each.model_dump() for each in live.dependencies if not is_citation(each)]
    revision = {**live.document, **{key: fresh[key] for key in _FROM_THE_FILE}}
    if draft.options.routes != state.options.routes:
        revision["permissions"] = with_routing(live.document["permissions"], granted=draft.options.routes)
    return revision
