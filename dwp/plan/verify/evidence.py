"""Checking the journal against what lies outside it: cited files, results, commits, an export's digests."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping

from dwp.record import notes
from dwp.record.errors import RecordError
from dwp.record.evidence.dropped_landings import Dropped, Landing, find_dropped, landings_of
from dwp.record.evidence.fingerprints import file_digest
from dwp.record.export import Sources, citations, landings
from dwp.record.files.folder import PlanFolder
from dwp.record.format.contract import Contract
from dwp.record.rules.signoff_rules import signed_digest
from dwp.record.rules.task_rules import criteria_of
from dwp.record.runs import Run
from dwp.record.state import PlanState
from dwp.record.vocabulary import Mark
from dwp_transports.runner.util.git import Git, GitError


def missing_files(state: PlanState, sources: Sources, *, vouched: bool) -> Iterator[str]:
    """`vouched` picks the files that a writer saw, rather than those that somebody only named."""
    for path, event in citations(state):
        seen = event.get("trust") in ("observed", "imported") or "result_digest" in event
        if seen == vouched and sources.file(path) is None:
            yield f"seq {event['seq']} cites {path}, which is missing; restore it from a copy"


def altered_results(state: PlanState, sources: Sources) -> Iterator[str]:
    for path, event in citations(state):
        digest = event.get("result_digest") if path == event.get("result_path") else None
        if digest and (file := sources.file(path)) and digest != f"sha256:{file_digest(file)}":
            yield f"{path} has changed since seq {event['seq']} recorded its digest; restore it from a copy"
        signed = signed_digest(event)
        counts = signed and state.satisfying(event["task"], event["criterion"]) is event
        if signed and counts and (file := sources.file(path)) and not file_digest(file).startswith(signed):
            yield f"{path} has changed since it was signed off at seq {event['seq']}; sign it off again"


def altered_files(state: PlanState, sources: Sources) -> Iterator[str]:
    if sources.export is None:
        return
    remedy = "copy or export the plan again"
    if sources.export.contract_id != state.contract.id:
        yield f"the export was made under another contract; {remedy}"
    for name, digest in sources.export.files.items():
        if (file := sources.member(name)) is None:
            yield f"{name} is missing from the export; {remedy}"
        elif file_digest(file) != digest:
            yield f"{name} has changed since the export; {remedy}"


def unproven_landings(
    folder: PlanFolder, state: PlanState, sources: Sources, revisions: Mapping[str, Contract]
) -> Iterator[str]:
    """Landing notes on each gate run the commit and the tree that it ran on. The commit must agree."""
    recorded_under = {event["seq"]: event["contract_id"] for event in state.of_type("observation")}
    asked = {} if sources.export else _dropped_landings(folder, state)
    yield from (_how_to_go_on(folder, each) for each in asked.values() if each)
    for delegation, commit in landings(state):
        landed = f"{delegation.task} landed as {commit:.64}"
        if (body := sources.commit(commit)) is None:
            # Git discards a rewritten commit, and then only the branch can say that it has the change.
            if delegation.id not in asked and not _was_given_up(state, delegation):
                yield f"{landed}, but that commit is not here; fetch it, or verify where the plan ran"
            continue
        tree = body.partition(b"\n")[0].removeprefix(b"tree ").decode(errors="replace")
        note = notes.gate_of_landed(commit, tree, delegation.id)
        seq = delegation.marks[Mark.LANDED].seq
        contract = revisions.get(recorded_under[seq], state.contract)
        if (task := contract.task_by_id.get(delegation.task)) is None:
            yield f"{landed} under a contract that has no such task; restore the journal from a copy"
            continue
        for criterion in criteria_of(task):
            proven = any(
                (run.get("note"), run["exit_code"], run["trust"]) == (note, 0, "observed")
                and run["seq"] < seq
                for run in state.gate_runs(task.id, criterion)
            )
            if not proven and "observed" in contract.criterion_by_id[criterion].accepted_evidence:
                yield f"{landed}, but {criterion} did not pass on its tree {tree}; treat the task as unproven"


def _dropped_landings(folder: PlanFolder, state: PlanState) -> dict[str, Dropped | None]:
    """By run, each landing whose branch is here to be asked. One that was merged may have been deleted."""
    on_branch: dict[str, list[Landing]] = defaultdict(list)
    for task in state.contract.task_by_id:
        for landing in landings_of(state, task):
            if landing.branch:
                on_branch[landing.branch].append(landing)
    git, answers = Git(folder.repo_root), dict[str, Dropped | None]()
    for branch, landed in on_branch.items():
        try:
            if tip := git.commit_at(f"refs/heads/{branch}"):
                answers |= {each.run: None for each in landed}
                answers |= {each.landing.run: each for each in find_dropped(git, tip, landed)}
        except GitError as error:
            raise RecordError(f"cannot read the history of {branch}: {error}") from error
    return answers


def _how_to_go_on(folder: PlanFolder, dropped: Dropped) -> str:
    task, plan = dropped.landing.task, shlex.quote(str(folder.path))
    again = f"recheck {task} --plan {plan}" if dropped.has_work else f"retry {plan} --task {task}"
    remedy = f"land it again with `dwpd {again}`, or remove the task by an amendment"
    return f"{task} {dropped.said_of(str(dropped.landing.branch))}; {remedy}"


def _was_given_up(state: PlanState, run: Run) -> bool:
    """Whether the plan no longer rests on this landing."""
    if run.marks[Mark.LANDED].seq < state.undone_seq(run.task):
        return True
    dropped = state.marks_of(run.task).get(Mark.DROPPED)
    return run.task not in state.contract.task_by_id or bool(dropped and Mark.RELEASED in run.marks)
