"""A plan's state: the one fold of its history. Applying an event and asking a question never scan it."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from itertools import takewhile
from typing import Literal, NamedTuple

from dwp.record import notes, statements
from dwp.record.format.contract import Contract, Task
from dwp.record.format.encoding import JsonObject
from dwp.record.format.options import PlanOptions
from dwp.record.runs import Marked, Message, Run, role_of
from dwp.record.tally import Tally
from dwp.record.vocabulary import FACTS, Mark, Role

Status = Literal["pending", "in_progress", "completed", "blocked"]


class Evaluation(NamedTuple):
    seq: int
    passed: bool
    event: JsonObject


class Reviewed(NamedTuple):
    seq: int
    verdict: statements.Review


class PlanState:
    """Events must have passed `stored_problem`. What the queries return is shared: do not change it."""

    def __init__(
        self, contract: Contract, events: Iterable[JsonObject] = (), options: PlanOptions | None = None
    ) -> None:
        self.contract = contract
        self.options = options or PlanOptions()
        self.events: list[JsonObject] = []
        self.last_seq = 0
        self.updated_at = ""
        self.blocker: JsonObject | None = None
        self.blocked_since = ""
        self.checkpoint: str | None = None
        self.review: Reviewed | None = None
        self.evaluations: dict[str, Evaluation] = {}
        self.latest_samples: dict[str, JsonObject] = {}
        self.delegations: dict[str, Run] = {}
        self.runs: dict[str, Run] = {}
        """The delegations, and the runs of the parent agent."""
        self.open_runs: dict[str, Run] = {}
        self.ended_runs: list[Run] = []
        self.consents: set[str] = set()
        self.lead: statements.Lead | None = None
        self.tally = Tally()
        self.touched: list[str] = []
        """A task is added whenever its status, start, evidence, runs or marks may have changed."""
        self._found_tasks: dict[Hashable, tuple[int, list[str]]] = {}
        self._by_type: dict[str, list[JsonObject]] = defaultdict(list)
        self._approvals: dict[str, JsonObject] = {}
        self._starts: dict[str, JsonObject] = {}
        self._gate_runs: dict[tuple[str, str], list[JsonObject]] = defaultdict(list)
        self._passes: dict[tuple[str, str, str], JsonObject] = {}
        self._cutoffs: dict[str, int] = {}
        self._unapproved_amendments: dict[str, list[JsonObject]] = defaultdict(list)
        self._task_runs: dict[str, list[Run]] = defaultdict(list)
        self._adaptations: dict[str, list[JsonObject]] = defaultdict(list)
        self._pairs: dict[str, list[JsonObject]] = defaultdict(list)
        self._task_marks: dict[str, dict[str, Marked]] = defaultdict(dict)
        self._messages: dict[str, list[Message]] = defaultdict(list)
        self._latest_marks: dict[str, int] = {}
        for event in events:
            self.apply(event)

    def apply(self, event: JsonObject) -> None:
        self.events.append(event)
        self._by_type[event["type"]].append(event)
        self.last_seq = event["seq"]
        statement = statements.read_statement(event)
        self.tally.apply(event, statement)
        if event["type"] != "view_render":
            self.updated_at = max(self.updated_at, event["ts"])
        match event["type"]:
            case "observation":
                self._apply_statement(event, statement)
            case "gate_run":
                self._gate_runs[event["task"], event["criterion"]].append(event)
                if event["exit_code"] == 0:
                    self._passes[event["task"], event["criterion"], event["trust"]] = event
                self.touched.append(event["task"])
            case "delegation":
                self._apply_run(event, role_of(event))
            case "task_start":
                self._starts[event["task"]] = event
                self.touched.append(event["task"])
            case "resource_sample":
                self.latest_samples[event.get("limit_id", "null")] = event
            case "adaptation":
                for task in set(event["affected_tasks"]):
                    self._adaptations[task].append(event)
            case "control_pair":
                self._pairs[event["criterion"]].append(event)
            case "approval":
                self._approvals.setdefault(event["contract_id"], event)
                for amendment in self._unapproved_amendments.pop(event["contract_id"], ()):
                    self._invalidate(amendment)
            case "amendment":
                revised = notes.read_amended_contract(event)
                if revised and revised not in self._approvals:
                    self._unapproved_amendments[revised].append(event)
                else:
                    self._invalidate(event)
            case "intervention" if event["category"] == "new_authority":
                self.checkpoint = event["question"]
            case "blocker":
                self._apply_blocker(event)

    def _apply_statement(self, event: JsonObject, statement: statements.Statement | None) -> None:
        seq = event["seq"]
        match statement:
            case statements.InvariantResult(invariant, passed):
                self.evaluations[invariant] = Evaluation(seq, passed, event)
            case statements.Marking(_, subject, word, detail):
                run = self.runs.get(subject)
                if run and word == Mark.RECHECK:
                    lasting = FACTS | {Mark.HELD, Mark.APPROVED}
                    run.marks = {name: mark for name, mark in run.marks.items() if name in lasting}
                marks = run.marks if run else self._task_marks[subject]
                marks[word] = Marked(seq, detail, event.get("note", ""))
                self._latest_marks[word] = seq
                if word == Mark.SAID and event.get("evidence_path"):
                    message = Message(seq, event["evidence_path"], notes.read_request(marks[word].note))
                    self._messages[run.task if run else subject].append(message)
                self.touched.append(run.task if run else subject)
            case statements.ParentLaunch(name, fields) if name not in self.runs:
                self._apply_run(fields | event | {"delegation_id": name, "state": "launched"}, statement.role)
            case statements.ParentEnd(name, state, note):
                if (run := self.open_runs.get(name)) and not run.role.is_delegate:
                    self._apply_run(event | {"delegation_id": name, "state": state, "note": note}, run.role)
                # For a parent's run, the mark of a cancellation is spelt just like an end. It counts as both.
                if (state, note) == (Mark.CANCELLED, notes.BY_AN_OPERATOR) and name in self.runs:
                    self._apply_statement(event, statements.Marking("PARENT", name, Mark.CANCELLED, note))
            case statements.Lead():
                self._apply_lead(statement)
            case statements.Consent(checkpoint):
                self.consents.add(checkpoint)
            case statements.Review():
                self.review = Reviewed(seq, statement)

    def _apply_lead(self, lead: statements.Lead) -> None:
        self.lead = lead
        for run in self.runs.values():
            if statements.is_dwpd(run.launch["actor"]):
                run.adopters.append(lead.controller)
        self.touched += self.contract.task_by_id

    @property
    def epoch(self) -> int:
        """0 until the lead first changes."""
        return self.lead.epoch if self.lead else 0

    def why_not_led_by(self, controller: str) -> str | None:
        return self.lead.in_words() if self.lead and self.lead.controller != controller else None

    def _apply_run(self, event: JsonObject, role: Role) -> None:
        run = self.runs.get(event["delegation_id"])
        if run is None:
            run = Run(event["delegation_id"], event["task"], role, launch=event)
            self.runs[run.id] = run
            self._task_runs[run.task].append(run)
        if event["state"] == "launched":
            run.launch, run.end = event, None
            self.open_runs[run.id] = run
        else:
            run.end = event
            self.open_runs.pop(run.id, None)
            self.ended_runs.append(run)
        if run.role.is_delegate:
            self.delegations[run.id] = run
        self.touched.append(run.task)

    def _apply_blocker(self, event: JsonObject) -> None:
        held, before = self._blocked(event["task"]), self.blocker or event
        if event["action"] == "raised":
            self.blocker = event
            self.blocked_since = self.blocked_since if held else event["ts"]
        elif held:
            self.blocker = None
        self.touched += before["task"], event["task"]

    def _invalidate(self, amendment: JsonObject) -> None:
        for criterion in amendment["evidence_invalidated"]:
            self._cutoffs[criterion] = max(self.cutoff(criterion), amendment["seq"])
        self.touched += self._starts

    def _blocked(self, task: str) -> bool:
        return self.blocker is not None and self.blocker["task"] == task

    def _latest_seq(self, event_type: str) -> int:
        events = self.of_type(event_type)
        return int(events[-1]["seq"]) if events else 0

    def of_type(self, event_type: str) -> Sequence[JsonObject]:
        return self._by_type.get(event_type, ())

    @property
    def positions(self) -> dict[str, int]:
        """The highest `seq` of each event type that is present."""
        return {event_type: self._latest_seq(event_type) for event_type in self._by_type}

    @property
    def approval(self) -> JsonObject | None:
        """The first approval of the live contract."""
        return self.approval_of(self.contract.id)

    def approval_of(self, contract_id: str) -> JsonObject | None:
        return self._approvals.get(contract_id)

    @property
    def approved(self) -> bool:
        return self.approval is not None

    @property
    def approval_seq(self) -> int:
        """The latest approval of any revision, or 0."""
        return self._latest_seq("approval")

    @property
    def latest_start_seq(self) -> int:
        """The latest start of any task, or 0."""
        return self._latest_seq("task_start")

    def start(self, task: str) -> JsonObject | None:
        return self._starts.get(task)

    def start_seq(self, task: str) -> int:
        """0 for a task that has not started."""
        return int(self._starts[task]["seq"]) if task in self._starts else 0

    def cutoff(self, criterion: str) -> int:
        """The amendment that last invalidated the criterion's evidence, or 0."""
        return self._cutoffs.get(criterion, 0)

    def window(self, task: str, criterion: str) -> int | None:
        """The lowest `seq` whose evidence counts. None counts before the task has started."""
        return max(self.start_seq(task), self.cutoff(criterion)) if task in self._starts else None

    def gate_runs(self, task: str, criterion: str) -> Sequence[JsonObject]:
        """Every run, stale or not, oldest first."""
        return self._gate_runs.get((task, criterion), ())

    def stale_runs(self, task: str, criterion: str) -> Sequence[JsonObject]:
        opens = self.window(task, criterion)
        return list(
            takewhile(lambda run: opens is None or run["seq"] < opens, self.gate_runs(task, criterion))
        )

    def satisfying(self, task: str, criterion: str) -> JsonObject | None:
        """The latest passing run in the window, of a class of evidence that the criterion accepts."""
        opens, declared = self.window(task, criterion), self.contract.criterion_by_id.get(criterion)
        if opens is None or declared is None:
            return None
        passes = (self._passes.get((task, criterion, trust)) for trust in declared.accepted_evidence)
        fresh = [run for run in passes if run and run["seq"] >= opens]
        return max(fresh, key=lambda run: run["seq"], default=None)

    def evidence_complete(self, task: str) -> bool:
        """True of a task with no gates even before it starts, as in the reference pack."""
        intents = self.contract.task_by_id[task].gate_intent
        return not self._blocked(task) and all(self.satisfying(task, each.criterion) for each in intents)

    def status(self, task: str) -> Status:
        if self._blocked(task):
            return "blocked"
        if task not in self._starts:
            return "pending"
        return "completed" if self.evidence_complete(task) else "in_progress"

    def tasks_where(self, holds: Callable[..., bool], *arguments: Hashable) -> Sequence[str]:
        """The touched tasks for which `holds(state, task, *arguments)`, in contract order.

        Only those touched since the last such call are tried, so `holds` may read nothing but the task's
        own records. It is also asked about names that the contract lacks.
        """
        seen, found = self._found_tasks.get((holds, arguments), (0, []))
        if news := self.touched[seen:]:
            stale, position = set(news), self.contract.position_of
            found = [task for task in found if task not in stale]
            found += (task for task in stale if holds(self, task, *arguments))
            found.sort(key=lambda task: (position.get(task, -1), task))
            self._found_tasks[holds, arguments] = seen + len(news), found
        return found

    def in_progress(self) -> list[Task]:
        return [self.contract.task_by_id[task] for task in self.tasks_where(PlanState._is_in_progress)]

    def _is_in_progress(self, task: str) -> bool:
        return task in self.contract.task_by_id and self.status(task) == "in_progress"

    @property
    def open_delegations(self) -> dict[str, Run]:
        return {name: run for name, run in self.open_runs.items() if run.role.is_delegate}

    def runs_of(self, task: str) -> Sequence[Run]:
        return self._task_runs.get(task, ())

    def delegations_of(self, task: str) -> Sequence[Run]:
        return [run for run in self.runs_of(task) if run.role.is_delegate]

    def marks_of(self, task: str) -> Mapping[str, Marked]:
        return self._task_marks.get(task, {})

    def messages_of(self, task: str) -> Sequence[Message]:
        return self._messages.get(task, ())

    def undone_seq(self, task: str) -> int:
        """Where the task was last undone, or 0. Nothing that it landed before counts."""
        undone = self.marks_of(task).get(Mark.UNDONE)
        return undone.seq if undone else 0

    def latest_mark_seq(self, word: str) -> int:
        """The last mark with this word on any delegation or task, or 0."""
        return self._latest_marks.get(word, 0)

    def adaptations_of(self, task: str) -> Sequence[JsonObject]:
        """Those that name the task as affected, authorised or refused."""
        return self._adaptations.get(task, ())

    def control_pairs(self, criterion: str) -> Sequence[JsonObject]:
        return self._pairs.get(criterion, ())
