"""Checking that a plan's records hold together. It takes no lock and writes nothing."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from dwp.errors import DwpError
from dwp.plan.security_review import SECURITY_REVIEW, open_critical_findings, reworded
from dwp.plan.verify import evidence
from dwp.record.errors import JournalDamaged
from dwp.record.export import Sources
from dwp.record.files.folder import MAX_MANIFEST_BYTES, PlanFolder, UnusablePlan
from dwp.record.format.contract import Contract, load_contract
from dwp.record.format.encoding import MIB, pretty, read_json
from dwp.record.format.events import numbered_problems
from dwp.record.ledger import Ledger
from dwp.record.rules.amendment_rules import gates_outside
from dwp.record.rules.contract_rules import chain_problems, draft_problems
from dwp.record.state import PlanState
from dwp.wording import listed

MISREAD = f"the reference pack may misread the wording of {SECURITY_REVIEW}; `dwp resume` rewords it"
MAX_SNAPSHOT_BYTES = 64 * MIB


@dataclass(frozen=True)
class Finding:
    level: Literal["failure", "remark"]
    check: str
    message: str


def verify(folder: PlanFolder) -> list[Finding]:
    """The plan is sound if no finding is a failure. Raises UnusablePlan for one of v5 or older."""
    try:
        ledger = Ledger(folder)
    except UnusablePlan:
        raise
    except JournalDamaged as error:
        return [Finding("failure", "journal", str(error))]
    except DwpError as error:
        return [Finding("failure", "contract", str(error))]
    return findings(ledger)


def findings(ledger: Ledger) -> list[Finding]:
    """`verify` for a plan that has been read."""
    folder, state, sources = ledger.folder, ledger.state, Sources(ledger.folder)
    revisions = {state.contract.id: state.contract}
    name = sources.export.plan if sources.export else folder.name
    # In order: the first check fills `revisions`, and each runs only when the loop below reaches it.
    checks: list[tuple[Literal["failure", "remark"], str, Iterator[str]]] = [
        ("failure", "contract", _chain(folder, revisions)),
        ("failure", "manifest", _manifest(folder, name, state.contract, revisions)),
        ("failure", "journal", _history(state, revisions)),
        ("failure", "tail", _tail(ledger)),
        ("failure", "approval", _approval(state)),
        ("failure", "snapshot", _snapshot_schema(folder, state.contract)),
        (
            "failure" if state.contract.tasks[-1].has_a_review_title else "remark",
            "review",
            _security_review(folder, state),
        ),
        ("failure", "export", evidence.altered_files(state, sources)),
        ("failure", "evidence", evidence.missing_files(state, sources, vouched=True)),
        ("failure", "result", evidence.altered_results(state, sources)),
        ("failure", "landing", evidence.unproven_landings(folder, state, sources, revisions)),
        ("remark", "evidence", evidence.missing_files(state, sources, vouched=False)),
        ("remark", "snapshot", _snapshot_age(ledger)),
        ("remark", "contract", _advice(state, revisions)),
        ("remark", "pack", _what_the_pack_rejects(folder, state)),
    ]
    found: list[Finding] = []
    for level, check, messages in checks:
        try:
            found.extend(Finding(level, check, message) for message in messages)
        except (DwpError, OSError) as error:
            found.append(Finding(level, check, str(error)))
    return found


def _chain(folder: PlanFolder, revisions: dict[str, Contract]) -> Iterator[str]:
    stored = {file: load_contract(file) for file in [folder.path / "contract.json", *folder.revision_files()]}
    revisions.update({contract.id: contract for contract in stored.values()})
    numbered: dict[int, str] = {}
    for file, contract in stored.items():
        if numbered.setdefault(contract.revision, contract.id) != contract.id:
            yield f"{file.name}: another contract is also revision {contract.revision}; keep the approved one"
        yield from (f"{file.name}: {each}" for each in chain_problems(contract, list(revisions.values())))


def _manifest(
    folder: PlanFolder, name: str, live: Contract, revisions: Mapping[str, Contract]
) -> Iterator[str]:
    remedy = "restore manifest.json from a copy"
    if name != live.plan:
        yield f"the plan is kept as {name}, but its contract says {live.plan}; give it that name"
    match read_json(folder.path / "manifest.json", limit=MAX_MANIFEST_BYTES):
        case {"schema": schema, "plan": plan, "contract": {"id": str(contract_id)}}:
            if schema != live.generation.manifest_url:
                yield f"the manifest's `schema` is not that of a v{live.generation.number} plan; {remedy}"
            if plan != live.plan:
                yield f"the manifest's `plan` is not {live.plan}; {remedy}"
            if contract_id not in revisions:
                yield f"the manifest points to no revision of this contract; {remedy}"
        case _:
            yield f"the manifest lacks `schema`, `plan` or `contract.id`; {remedy}"


def _history(state: PlanState, revisions: Mapping[str, Contract]) -> Iterator[str]:
    """Each event answers to the revision that it was recorded under, since a later one may drop its task."""
    for event in state.events:
        contract = revisions.get(event["contract_id"])
        # An amendment is approved before its revision joins the chain.
        if contract is None and event["type"] != "approval":
            yield f"seq {event['seq']} cites a contract that is not here; restore that revision"
        for seq, problem in numbered_problems([(event["seq"], event)], contract or state.contract):
            yield f"seq {seq}: {problem}"


def _tail(ledger: Ledger) -> Iterator[str]:
    if ledger.torn:
        yield "the journal's last line is torn; `dwp resume` sets it aside"


def _approval(state: PlanState) -> Iterator[str]:
    if not state.approved:
        yield "no approval cites the live contract; run the interrupted materialize or amend again"


def _snapshot_schema(folder: PlanFolder, contract: Contract) -> Iterator[str]:
    if (path := folder.path / "state.json").exists():
        stored = read_json(path, limit=MAX_SNAPSHOT_BYTES)
        if not isinstance(stored, dict) or stored.get("schema") != contract.generation.snapshot_url:
            yield "state.json has the wrong `schema`; `dwp resume` writes it again"


def _snapshot_age(ledger: Ledger) -> Iterator[str]:
    path, fresh = ledger.folder.path / "state.json", pretty(ledger.snapshot())
    if not path.exists():
        yield "there is no state.json; `dwp resume` writes it"
    elif path.stat().st_size != len(fresh) or path.read_bytes() != fresh:
        yield "state.json differs from the journal, which wins; `dwp resume` writes it again"


def _security_review(folder: PlanFolder, state: PlanState) -> Iterator[str]:
    if any(state.status(task.id) != "completed" for task in state.contract.tasks):
        return
    if not (folder.path / SECURITY_REVIEW).is_file():
        yield f"every task is complete, but there is no {SECURITY_REVIEW}; review the work and write it"
        return
    yield from open_critical_findings(folder)


def _what_the_pack_rejects(folder: PlanFolder, state: PlanState) -> Iterator[str]:
    if lost := gates_outside(state, state.contract):
        yield (
            f"the reference pack rejects this plan, as gates were recorded for {listed(lost)}, which the"
            " contract no longer has; `dwpd create --amend` puts back the criteria of a task that has a check"
        )
    if reworded(folder, state):
        yield MISREAD


def _advice(state: PlanState, revisions: Mapping[str, Contract]) -> Iterator[str]:
    yield from draft_problems(state.contract)
    if not (last := state.contract.tasks[-1]).has_a_review_title:
        yield f"the last task, {last.id}, is not a final review"
    for approval in state.of_type("approval"):
        if approval["contract_id"] not in revisions:
            yield f"seq {approval['seq']} approves a revision that is not in the chain; finish its amendment"
