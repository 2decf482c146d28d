"""Running counts of what a plan has used and reserved, so that a limit is judged without a scan."""

from collections import Counter
from datetime import UTC, datetime
from typing import NamedTuple

from dwp.record import statements
from dwp.record.format.encoding import JsonObject
from dwp.record.vocabulary import Role


class Record(NamedTuple):
    """A `LIMIT:` or `RESERVATION:` observation."""

    seq: int
    word: str
    detail: str
    event: JsonObject


class Reservation(NamedTuple):
    """The impact that an authorised adaptation declared."""

    amount: float
    unit: str
    tasks: list[str]


def is_dwpds(sample: JsonObject) -> bool:
    """Whether one of dwpd's own meters observed this sample."""
    return bool(sample["trust"] == "observed" and statements.is_dwpd(sample["actor"]))


class Tally:
    """Fed by `PlanState`. Samples and `LIMIT:` records are the latest for each limit id."""

    def __init__(self) -> None:
        self.span: tuple[float, float] | None = None  # the earliest and latest event, in epoch seconds
        self.dispatches = 0
        self.retries = 0
        self.unrun_retries: list[JsonObject] = []
        self.observed: dict[str, JsonObject] = {}
        self.observed_elsewhere: dict[str, JsonObject] = {}
        self.asserted: dict[str, JsonObject] = {}
        self.metered_by_dwpd: set[str] = set()
        self.limit_records: dict[str, Record] = {}
        self.reservations: dict[str, Reservation] = {}
        self.settlements: dict[str, list[Record]] = {}
        self._selections: Counter[str] = Counter()
        self._launches: Counter[str] = Counter()
        self._failed: dict[tuple[str, str], bool] = {}

    def apply(self, event: JsonObject, statement: statements.Statement | None) -> None:
        if (at := epoch(event["ts"])) is not None:
            first, last = self.span or (at, at)
            self.span = min(first, at), max(last, at)
        match event["type"]:
            case "selection":
                self._apply_dispatch(event["task"], self._selections, self._launches)
            case "delegation" if event["state"] == "launched":
                self._apply_dispatch(event["task"], self._launches, self._selections)
            case "gate_run":
                self._apply_gate(event)
            case "resource_sample" if "limit_id" in event:
                self._apply_sample(event["limit_id"], event)
            case "adaptation" if event["decision"] == "authorized":
                self._apply_adaptation(event)
            case "observation":
                self._apply_statement(event, statement)

    def is_selected(self, task: str) -> bool:
        """Whether a selection has counted the task's next launch already."""
        return self._selections[task] > self._launches[task]

    def _apply_dispatch(self, task: str, counted: Counter[str], other: Counter[str]) -> None:
        """A selection and the launch that follows it are one dispatch: a task has the greater count."""
        counted[task] += 1
        self.dispatches += counted[task] > other[task]

    def _apply_gate(self, run: JsonObject) -> None:
        gate = run["task"], run["criterion"]
        self.retries += self._failed.get(gate, False)
        self._failed[gate] = run["exit_code"] != 0
        self.unrun_retries = [retry for retry in self.unrun_retries if not _answers(run, retry)]

    def _apply_sample(self, limit_id: str, sample: JsonObject) -> None:
        if sample["trust"] != "observed":
            self.asserted[limit_id] = sample
            return
        self.observed[limit_id] = sample
        if is_dwpds(sample):
            self.metered_by_dwpd.add(limit_id)
        else:
            self.observed_elsewhere[limit_id] = sample

    def _apply_adaptation(self, event: JsonObject) -> None:
        criteria = event.get("affected_criteria")  # Like the impact, a stored event need not have it.
        if event["kind"] == "retry" and isinstance(criteria, list) and criteria:
            self.unrun_retries.append(event)
        match event.get("resource_impact"):
            case {"declared": int(amount) | float(amount), "unit": str(unit)} if amount > 0:
                self.reservations[f"seq-{event['seq']}"] = Reservation(amount, unit, event["affected_tasks"])

    def _apply_statement(self, event: JsonObject, statement: statements.Statement | None) -> None:
        match statement:
            case statements.LimitChange(limit, word, detail):
                self.limit_records[limit] = Record(event["seq"], word, detail, event)
            case statements.Settlement(reservation, word, detail):
                self.settlements.setdefault(reservation, []).append(Record(event["seq"], word, detail, event))
            # The parent agent's runs for a task are counted by their selections.
            case statements.ParentLaunch() if statement.role is Role.JUDGE:
                self.dispatches += 1


def _answers(run: JsonObject, retry: JsonObject) -> bool:
    tasks = retry["affected_tasks"]
    return run["criterion"] in retry["affected_criteria"] and (not tasks or run["task"] in tasks)


def epoch(timestamp: str) -> float | None:
    """None for a time that no calendar has, which the journal's pattern lets through."""
    try:
        moment = datetime.fromisoformat(timestamp.upper())
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
