"""A plan's state: the one fold of its history. Applying an event and asking a question never scan it."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Literal, NamedTuple

from dwp.record.format.contract import Contract, Task
from dwp.record.format.encoding import JsonObject
from dwp.record.tally import Tally

Status = Literal["pending", "in_progress", "completed", "blocked"]

CONSENT = "CONSENT: "
REVIEW_STATES = ("clean", "critical", "missing", "error", "incomplete")

_EVALUATION = re.compile(r"(INV-[a-z0-9-]+): (pass|fail|fail:.*)", re.DOTALL)
_REVIEW = re.compile(f"REVIEW: ({'|'.join(REVIEW_STATES)})(:.*)?", re.DOTALL)
_MARK = re.compile(r"(?:DELEGATION|PARENT|TASK): ([A-Za-z0-9._-]+): ([a-z]+)(?:: (.*))?", re.DOTALL)
_RUN_STATES = ("launched", "completed", "failed", "cancelled")
_AMENDMENT_TAG = re.compile(r"amendment to revision [0-9]+ contract ([0-9a-f]{64})")


class Evaluation(NamedTuple):
    seq: int
    passed: bool
    event: JsonObject


class Mark(NamedTuple):
    """What became of a run or a task: an observation `DELEGATION|PARENT|TASK: <id>: <word>[: <detail>]`."""

    seq: int
    detail: str


def read_mark(statement: str) -> tuple[str, str, str] | None:
    """The id, word and detail of a mark."""
    found = _MARK.fullmatch(statement)
    return (found[1], found[2], found[3] or "") if found else None


@dataclass
class Run:
    """Or a run of the parent agent, which the journal holds as marks and the fold gives the same shape."""

    id: str
    task: str
    launch: JsonObject
    end: JsonObject | None = None
    marks: dict[str, Mark] = field(default_factory=dict)
    by_parent: bool = False

    @property
    def latest(self) -> JsonObject:
        return self.end or self.launch

    @property
    def state(self) -> str:
        return str(self.latest["state"])

    @property
    def read_only(self) -> bool:
        return is_read_only(self.launch)


def is_read_only(launch: JsonObject) -> bool:
    """Only an explicit null says so: a launch that names no worktree at all is a writer."""
    return "worktree" in launch and launch["worktree"] is None


class PlanState:
    """Events must have passed `stored_problem`. What the queries return is shared: do not change it."""

    def __init__(self, contract: Contract, events: Iterable[JsonObject] = ()) -> None:
        self.contract = contract
        self.events: list[JsonObject] = []
        self.last_seq = 0
        self.updated_at = ""
        self.blocker: JsonObject | None = None
        self.blocked_since = ""
        self.checkpoint: str | None = None
        self.review: JsonObject | None = None
        self.evaluations: dict[str, Evaluation] = {}
        self.latest_samples: dict[str, JsonObject] = {}
        self.delegations: dict[str, Run] = {}
        self.runs: dict[str, Run] = {}
        """The delegations, and the runs of the parent agent."""
        self.open_runs: dict[str, Run] = {}
        self.ended_runs: list[Run] = []
        self.consents: set[str] = set()
        self.tally = Tally()
        self.touched: list[str] = []
        """A task is added whenever its status, start, evidence, runs or marks may have changed."""
        self._sifted: dict[Hashable, tuple[int, list[str]]] = {}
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
        self._task_marks: dict[str, dict[str, Mark]] = defaultdict(dict)
        self._latest_marks: dict[str, int] = {}
        for event in events:
            self.apply(event)

    def apply(self, event: JsonObject) -> None:
        self.events.append(event)
        self._by_type[event["type"]].append(event)
        self.last_seq = event["seq"]
        self.tally.apply(event)
        if event["type"] != "view_render":
            self.updated_at = max(self.updated_at, event["ts"])
        match event["type"]:
            case "observation":
                self._apply_observation(event)
            case "gate_run":
                self._gate_runs[event["task"], event["criterion"]].append(event)
                if event["exit_code"] == 0:
                    self._passes[event["task"], event["criterion"], event["trust"]] = event
                self.touched.append(event["task"])
            case "delegation":
                self._apply_delegation(event)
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
                tag = _AMENDMENT_TAG.search(event.get("note", ""))
                if tag and tag[1] not in self._approvals:
                    self._unapproved_amendments[tag[1]].append(event)
                else:
                    self._invalidate(event)
            case "intervention" if event["category"] == "new_authority":
                self.checkpoint = event["question"]
            case "blocker":
                self._apply_blocker(event)

    def _apply_observation(self, event: JsonObject) -> None:
        statement = event["statement"]
        if found := _EVALUATION.fullmatch(statement):
            self.evaluations[found[1]] = Evaluation(event["seq"], found[2] == "pass", event)
        elif mark := read_mark(statement):
            subject, word, detail = mark
            if statement.startswith("PARENT: ") and word in _RUN_STATES:
                self._apply_parent_run(event, *mark)
            else:
                run = self.runs.get(subject)
                (run.marks if run else self._task_marks[subject])[word] = Mark(event["seq"], detail)
                self._latest_marks[word] = event["seq"]
                self.touched.append(run.task if run else subject)
        elif statement.startswith(CONSENT) and event["actor"]["kind"] == "human":
            self.consents.add(statement.removeprefix(CONSENT))
        elif _REVIEW.fullmatch(statement):
            self.review = event

    def _apply_delegation(self, event: JsonObject, *, by_parent: bool = False) -> None:
        run = self.runs.get(event["delegation_id"])
        if run is None:
            run = Run(event["delegation_id"], event["task"], launch=event, by_parent=by_parent)
            self.runs[run.id] = run
            self._task_runs[run.task].append(run)
        if event["state"] == "launched":
            run.launch, run.end = event, None
            self.open_runs[run.id] = run
        else:
            run.end = event
            self.open_runs.pop(run.id, None)
            self.ended_runs.append(run)
        if not run.by_parent:
            self.delegations[run.id] = run
        self.touched.append(run.task)

    def _apply_parent_run(self, event: JsonObject, name: str, word: str, detail: str) -> None:
        known = self.runs.get(name)
        if word != "launched":
            if known and known.by_parent and not known.end:
                self._apply_delegation(event | {"delegation_id": name, "state": word, "note": detail})
        elif known is None:
            with suppress(ValueError, RecursionError):  # Anybody can write an observation.
                if isinstance(fields := json.loads(detail), dict) and isinstance(fields.get("task"), str):
                    self._apply_delegation(
                        fields | event | {"delegation_id": name, "state": word}, by_parent=True
                    )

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
        seen, found = self._sifted.get((holds, arguments), (0, []))
        if news := self.touched[seen:]:
            stale, position = set(news), self.contract.position_of
            found = [task for task in found if task not in stale]
            found += (task for task in stale if holds(self, task, *arguments))
            found.sort(key=lambda task: (position.get(task, -1), task))
            self._sifted[holds, arguments] = seen + len(news), found
        return found

    def in_progress(self) -> list[Task]:
        return [self.contract.task_by_id[task] for task in self.tasks_where(PlanState._is_in_progress)]

    def _is_in_progress(self, task: str) -> bool:
        return task in self.contract.task_by_id and self.status(task) == "in_progress"

    @property
    def open_delegations(self) -> dict[str, Run]:
        return {name: run for name, run in self.open_runs.items() if not run.by_parent}

    def runs_of(self, task: str) -> Sequence[Run]:
        return self._task_runs.get(task, ())

    def delegations_of(self, task: str) -> Sequence[Run]:
        return [run for run in self.runs_of(task) if not run.by_parent]

    def marks_of(self, task: str) -> Mapping[str, Mark]:
        return self._task_marks.get(task, {})

    def latest_mark_seq(self, word: str) -> int:
        """The last mark with this word on any delegation or task, or 0."""
        return self._latest_marks.get(word, 0)

    def adaptations_of(self, task: str) -> Sequence[JsonObject]:
        """Those that name the task as affected, authorised or refused."""
        return self._adaptations.get(task, ())

    def control_pairs(self, criterion: str) -> Sequence[JsonObject]:
        return self._pairs.get(criterion, ())
