"""The gated writer: the one class that appends to a plan's journal.

Each verb takes the lock, catches up with other writers, asks the rules beside this module, and appends.
Nothing slow happens under the lock: a gate runs before it is taken.
"""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple, NoReturn

from dwp.record import notes, statements
from dwp.record.errors import BlockerRefused, CompletionRefused, DelegationRefused, RecordError, StartRefused
from dwp.record.evidence import evidence_cache
from dwp.record.evidence.control_pairs import PairRun
from dwp.record.evidence.fingerprints import file_digest, gate_fingerprint, start_fingerprint, tree_mark
from dwp.record.evidence.gates import DEFAULT_TIMEOUT_S, Command, GateRun, command_text, log_name, run_gate
from dwp.record.files import staging
from dwp.record.files.leftovers import sweep
from dwp.record.files.snapshot import snapshot
from dwp.record.format.encoding import JsonObject, pretty, write_atomic
from dwp.record.format.events import Actor, InvalidEvent
from dwp.record.live_journal import LiveJournal
from dwp.record.rules import amendment_rules, append_rules, blocker_rules, delegation_rules, task_rules
from dwp.record.rules.signoff_rules import signoff_fields
from dwp.record.runs import is_read_only
from dwp.record.state import PlanState
from dwp.record.vocabulary import THE_BRANCH, Mark


class Gated(NamedTuple):
    event: JsonObject
    fingerprint: str
    reused: bool


class Ledger(LiveJournal):
    """The verbs that a plan's journal can be written with."""

    def approve(self, fields: JsonObject, *, note: str | None = None) -> JsonObject:
        """Record the approval that materialising ends with, unless the live contract has one."""
        with self.locked():
            person = Actor("human", fields["authority"])
            return self.state.approval or self._record("approval", fields, person, note)

    def amend(
        self,
        draft: JsonObject,
        *,
        authority: str,
        reason: str,
        marker: str | None,
        mechanism: str | None = None,
        source: str = "the draft",
    ) -> list[str] | None:
        """Stage the draft, record what it invalidates, approve it, switch. Run again, it resumes.

        Returns the criteria that need new evidence, or None if the live contract already is this draft.
        """
        person = append_rules.person(authority)
        with self.locked():
            sweep(self.folder.path)
            live, revised = self.state.contract, amendment_rules.next_revision(self.state, draft, source)
            if revised is None:
                return None
            self.folder.options_of(revised)  # A revision whose options cannot be read would close the plan.
            fields = amendment_rules.amendment_fields(live, revised, authority=person.identity, reason=reason)
            note = append_rules.marked(notes.amendment(revised.revision, revised.id), marker)
            amendment = self._draft("amendment", fields, person, note)
            consent = {
                "authority": person.identity,
                "mechanism": mechanism or live.authorization.mechanism,
                "plan_digest": self.folder.plan_digest(),
            }
            note = append_rules.marked(
                f"approves revision {revised.revision} ({reason})", marker, shorten=True
            )
            approval = append_rules.new_event(revised, self._next_seq, "approval", consent, person, note)

            staging.stage(self.folder, self.state, revised)
            if not amendment_rules.is_recorded(self.state, revised):
                self._write(amendment)
            if not self.state.approval_of(revised.id):
                self._write(approval | {"seq": self._next_seq})
            staging.switch(self.folder, revised)
            self.refresh()
            return list(fields["evidence_invalidated"])

    def import_event(self, event_type: str, fields: JsonObject, *, actor: Actor) -> JsonObject:
        """Carry over a start, gate or observation of an older plan, once. Prerequisites are not asked for."""
        append_rules.check_imported(event_type, fields)
        with self.locked():
            event = self._draft(event_type, fields, actor)
            return append_rules.duplicate_of(self.state, event) or self._write(event)

    def append(
        self,
        event_type: str,
        payload: JsonObject,
        *,
        actor: Actor,
        note: str | None = None,
        trust: str | None = None,
        evidence_path: str | None = None,
        idempotent: bool = False,
        marker: str | None = None,
    ) -> JsonObject:
        """Append an event that has no verb of its own. A human actor needs an authority `marker`."""
        fields = append_rules.raw_fields(
            event_type, payload, actor, marker, note=note, trust=trust, evidence_path=evidence_path
        )
        with self.locked():
            event = self._draft(event_type, fields, actor)
            if event.get("trust") in ("observed", "imported"):
                append_rules.evidence_file(self.folder, event["evidence_path"])
            if event_type == "task_start":
                self._admit(event["task"])
            earlier = append_rules.duplicate_of(self.state, event) if idempotent else None
            return earlier or self._write(event)

    def observe(
        self,
        statement: statements.Statement | str,
        *,
        actor: Actor,
        note: str | None = None,
        log: tuple[str, str] | None = None,
        evidence_path: str | None = None,
    ) -> JsonObject:
        """`observed` if a helper backs it with a `log` (name, text) or a file; otherwise `asserted`."""
        with self.locked():
            if log:
                evidence_path = f"gates/observations/{log_name(self._next_seq, log[0])}"
            elif evidence_path:
                append_rules.evidence_file(self.folder, evidence_path)
            fields = {"statement": str(statement), "trust": "asserted"}
            if evidence_path:
                fields["evidence_path"] = evidence_path
                fields["trust"] = "observed" if actor.kind == "helper" else "asserted"
            return self._write(self._draft("observation", fields, actor, note), log=log[1] if log else None)

    def mark(
        self,
        subject: str,
        mark: Mark,
        detail: str = "",
        *,
        actor: Actor,
        note: str | None = None,
        log: tuple[str, str] | None = None,
    ) -> JsonObject:
        """Record what became of a run or a task. It shows in the state's marks."""
        with self.locked():
            if run := self.state.runs.get(subject):
                about: statements.About = "DELEGATION" if run.role.is_delegate else "PARENT"
            elif subject in self.state.contract.task_by_id:
                about = "TASK"
            elif subject == THE_BRANCH:
                about = "PLAN"
            else:
                raise RecordError(f"cannot mark {subject!r} as {mark.value!r}")
            return self.observe(
                statements.Marking(about, subject, mark, detail), actor=actor, note=note, log=log
            )

    def refuse(self, subject: str, stage: str, reason: str) -> JsonObject:
        with self.locked():
            return self._record("refusal", {"subject": subject, "stage": stage, "reason": reason}, self.actor)

    def start(self, task: str, *, actor: Actor, fingerprint: JsonObject | None = None) -> JsonObject:
        """Open a new evidence window, unless this repeats the task's latest start."""
        fields = {"task": task, "fingerprint": fingerprint or start_fingerprint(self.folder.repo_root)}
        with self.locked():
            self._admit(task)
            event = self._draft("task_start", fields, actor)
            return append_rules.duplicate_of(self.state, event) or self._write(event)

    def reopen(self, task: str, *, actor: Actor, fingerprint: JsonObject) -> JsonObject:
        """Void a started task's evidence. Its prerequisites were asked for when it first started."""
        with self.locked():
            task_rules.require_start(self.state, task)
            return self._record("task_start", {"task": task, "fingerprint": fingerprint}, actor)

    def gate(
        self,
        task: str,
        criterion: str,
        command: Command,
        *,
        timeout_s: float = DEFAULT_TIMEOUT_S,
        selection: str = "",
        reuse: bool = True,
    ) -> Gated:
        """Run a gate in the repository and record it, or reuse a run that had the same inputs."""
        with self.locked():
            state, root = self.state, self.folder.repo_root
            task_rules.check_gate(state, task, criterion, command)
            window = state.window(task, criterion)
        surface = state.contract.task_by_id[task].touched_surface
        fingerprint = gate_fingerprint(root, command, surface, selection)
        if reuse and (
            event := evidence_cache.reusable(self.folder.path, state, task, criterion, fingerprint)
        ):
            return Gated(event, fingerprint, reused=True)
        run = run_gate(command, cwd=root, timeout_s=timeout_s)
        with self.locked():
            if self.state.window(task, criterion) != window:
                raise RecordError(
                    f"{task} was restarted or amended while its gate ran, so the run is no evidence",
                    remedy="run the gate again",
                )
            event = self.record_gate(task, criterion, run)
            evidence_cache.remember(self.folder.path, event, fingerprint)
        return Gated(event, fingerprint, reused=False)

    def reusable(
        self, task: str, command: Command, *, criterion: str | None = None, selection: str = ""
    ) -> tuple[str, JsonObject | None]:
        """A gate's fingerprint, and the run that `gate` would reuse for this criterion or any. No lock."""
        state = self.state
        declared = task_rules.declared_task(state.contract, task)
        fingerprint = gate_fingerprint(self.folder.repo_root, command, declared.touched_surface, selection)
        runs = (
            evidence_cache.reusable(self.folder.path, state, task, each, fingerprint)
            for each in ([criterion] if criterion else task_rules.criteria_of(declared))
        )
        return fingerprint, max(filter(None, runs), key=lambda run: run["seq"], default=None)

    def signoff(
        self,
        criterion: str,
        *,
        evidence_path: str,
        authority: str,
        marker: str | None,
        task: str | None = None,
    ) -> JsonObject:
        """Record a person's word that a criterion holds, with the hash of the file that they judged."""
        person = append_rules.person(authority)
        note = notes.signoff(file_digest(append_rules.evidence_file(self.folder, evidence_path)))
        with self.locked():
            fields = signoff_fields(self.state, criterion, task, evidence_path)
            return self._record("gate_run", fields, person, append_rules.marked(note, marker))

    def record_gate(self, task: str, criterion: str, run: GateRun, *, note: str | None = None) -> JsonObject:
        """Record a run that `run_gate` made. The caller vouches that it began in the present window."""
        with self.locked():
            task_rules.check_gate(self.state, task, criterion, run.command)
            log = f"gates/{task}/{log_name(self._next_seq, command_text(run.command))}"
            fields = {"task": task, "criterion": criterion, "trust": "observed", "evidence_path": log}
            event = self._draft("gate_run", fields | run.event_fields(), self.actor, note)
            return self._write(event, log=run.log_text())

    def record_pair(self, task: str, criterion: str, pair: PairRun, *, note: str) -> JsonObject:
        """Record a control pair that `control_pairs` ran. The caller vouches for its window."""
        with self.locked():
            fields, logs = pair.event_fields(task, criterion, self._next_seq)
            event = self._draft("control_pair", fields, self.actor, note)
            for path, text in logs.items():
                self._write_log(path, text)
            return self._write(event)

    def complete(self, task: str) -> list[str]:
        """Check that a task is complete; no event says so. Returns the advisories that this recorded."""
        with self.locked():
            if reason := task_rules.completion_refusal(self.state, task):
                self.refuse(task, "gate", reason)
                raise CompletionRefused(reason)
            advisories = task_rules.control_advisories(self.state, task)
            for statement in advisories:
                fields = {"statement": statement, "trust": "asserted", "evidence_path": "contract.json"}
                self._record("observation", fields, self.actor, "advisory: it does not hold up completion")
            return advisories

    def launch(
        self,
        task: str,
        payload: JsonObject,
        *,
        actor: Actor,
        transports: Mapping[str, str],
        mark_tree: bool = True,
        why_no_room: Callable[[PlanState], str | None] = lambda _: None,
    ) -> JsonObject:
        """Record a launch, before anything is started.

        `transports` maps each addon that is an effective source of `subagents` to its transport.
        `mark_tree` is False for a read-only delegate that gets a checkout of its own.
        `why_no_room` speaks for the plan's limits, unless the caller has asked them under the lock.
        """
        mark = tree_mark(self.folder.repo_root) if mark_tree and is_read_only(payload) else None
        fields = delegation_rules.launch_fields(task, payload, mark)
        with self.locked():
            refusal = delegation_rules.launch_refusal(self.state, fields, transports, mark)
            if reason := refusal or why_no_room(self.state):
                self._refuse_delegation(task, reason)
            return self._record("delegation", fields, actor)

    def collect(
        self,
        task: str,
        delegation_id: str,
        state: str,
        *,
        actor: Actor,
        result_path: str | None = None,
        note: str | None = None,
    ) -> JsonObject:
        with self.locked():
            self._require_open(task, delegation_id)
            if state not in ("completed", "failed"):
                raise RecordError(f"`state` is {state!r}", remedy="collect as `completed` or `failed`")
            return self._end(delegation_id, state, actor, note, result_path)

    def cancel(self, task: str, delegation_id: str, *, actor: Actor, note: str | None = None) -> JsonObject:
        with self.locked():
            self._require_open(task, delegation_id)
            return self._end(delegation_id, "cancelled", actor, note, None)

    def block(self, task: str, details: JsonObject, *, actor: Actor, note: str | None = None) -> JsonObject:
        with self.locked():
            if reason := blocker_rules.block_refusal(self.state, task, details):
                self._refuse_blocker(f"block {task}", reason)
            try:
                event = self._record("blocker", details | {"task": task, "action": "raised"}, actor, note)
            except InvalidEvent as error:
                self._refuse_blocker(f"block {task}", "; ".join(error.problems))
            self.project()
            return event

    def unblock(self, task: str, *, actor: Actor, note: str | None = None) -> JsonObject:
        with self.locked():
            if reason := blocker_rules.unblock_refusal(self.state, task):
                self._refuse_blocker(f"unblock {task}", reason)
            event = self._record("blocker", {"task": task, "action": "resolved"}, actor, note)
            self.project()
            return event

    def roll(self) -> Path:
        """Archive the live journal and write the snapshot. Run again, it finishes an interrupted roll."""
        with self.locked():
            sweep(self.folder.path)
            events = self._journal.unarchived(self.state.events)
            if not events and not self._journal.archives:
                raise RecordError(f"{self.folder.name} has no events, so there is nothing to archive")
            self._journal.roll(events)
            self._fold()
            self.project()
            return self.folder.path / self._journal.archives[-1].file

    def snapshot(self) -> JsonObject:
        """What `state.json` would hold if it were projected now."""
        return snapshot(self.state, self._journal.archives)

    def project(self) -> JsonObject:
        """Write `state.json`, and return what it holds."""
        with self.locked():
            document = self.snapshot()
            write_atomic(self.folder.path / "state.json", pretty(document))
            return document

    def _admit(self, task: str) -> None:
        if refusal := task_rules.start_refusal(self.state, task):
            subject, reason = refusal
            self.refuse(subject, "task_start", reason)
            raise StartRefused(reason)

    def _require_open(self, task: str, delegation_id: str) -> None:
        if reason := delegation_rules.end_refusal(self.state, task, delegation_id):
            self._refuse_delegation(task, reason)

    def _end(
        self, delegation_id: str, outcome: str, actor: Actor, note: str | None, result_path: str | None
    ) -> JsonObject:
        delegation = self.state.delegations[delegation_id]
        mark = notes.read_tree_mark(delegation.launch.get("note", ""))
        if mark is not None and mark != tree_mark(self.folder.repo_root):
            reason = f"the tree changed under the read-only delegation {delegation_id}, so it has failed"
            self._record("delegation", delegation_rules.end_fields(delegation, "failed"), actor, reason)
            self._refuse_delegation(delegation.task, reason)
        result = delegation_rules.result_fields(result_path, self.folder.path, self.folder.repo_root)
        return self._record(
            "delegation", delegation_rules.end_fields(delegation, outcome) | result, actor, note
        )

    def _refuse_blocker(self, subject: str, reason: str) -> NoReturn:
        self.refuse(subject, "authorize", reason)
        raise BlockerRefused(reason)

    def _refuse_delegation(self, task: str, reason: str) -> NoReturn:
        self.refuse(f"delegate {task}", "dispatch", reason)
        raise DelegationRefused(reason)
