"""Random operations by two writers, against a model of the rules that shares no code with the ledger."""

from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from dwp.record.errors import Refused
from dwp.record.evidence.gates import GateRun
from dwp.record.format.events import journal_problems
from tests.support.ledgers import AGENT, CLEAN, HEADLESS, LAUNCH, Plan, draft

TASKS = st.sampled_from(["T-a", "T-b"])
IDS = st.sampled_from(["d1", "d2", "d3"])


class Writers(RuleBasedStateMachine):
    @initialize()
    def begin(self):
        self.scratch = TemporaryDirectory()
        document = draft(invariants=[{"id": "INV-x", "statement": "x"}])
        self.plan = Plan(Path(self.scratch.name), git=False).materialized(document)
        self.writers = [self.plan.ledger(), self.plan.ledger()]
        self.started, self.passed, self.verified, self.used, self.open = set(), set(), set(), set(), {}
        self.written = b""

    def teardown(self):
        if hasattr(self, "scratch"):
            self.scratch.cleanup()

    @property
    def ledger(self):
        self.writers.reverse()
        return self.writers[0]

    @contextmanager
    def allowed_if(self, allowed):
        before = self.plan.journal.read_bytes().count(b'"type":"refusal"')
        try:
            yield
        except Refused as refusal:
            assert not allowed and self.plan.events()[-1]["reason"] == refusal.reason
        else:
            assert allowed
        assert self.plan.journal.read_bytes().count(b'"type":"refusal"') == before + (not allowed)

    @rule(task=TASKS, raw=st.booleans())
    def start(self, task, raw):
        with self.allowed_if(task == "T-a" or "T-a" in self.passed):
            if raw:
                self.ledger.append("task_start", {"task": task}, actor=AGENT)
            else:
                self.ledger.start(task, actor=AGENT, fingerprint=CLEAN | {"dirty": str(len(self.written))})
            self.started.add(task)
            self.passed.discard(task)
            self.verified.discard(task)

    @rule(task=TASKS, code=st.sampled_from([0, 0, 1]))
    def gate(self, task, code):
        if task in self.started:
            run = GateRun(command="test", cwd=".", timeout_seconds=1, exit_code=code, stdout="", stderr="")
            self.ledger.record_gate(task, task.replace("T-", "AC-"), run)
            self.passed |= {task} if code == 0 else set()

    @rule(verdict=st.sampled_from(["pass", "fail: no"]))
    def evaluate(self, verdict):
        self.ledger.observe(f"INV-x: {verdict}", actor=AGENT)
        self.verified = {"T-a", "T-b"} if verdict == "pass" else set()

    @rule(task=TASKS)
    def complete(self, task):
        with self.allowed_if(task in self.passed & self.verified and task not in self.open.values()):
            self.ledger.complete(task)

    @rule(task=TASKS, id=IDS, worktree=st.sampled_from([None, "../w"]))
    def launch(self, task, id, worktree):
        payload = LAUNCH | {"delegation_id": id, "worktree": worktree}
        safe = task == "T-a" or worktree is None
        with self.allowed_if(safe and task in self.started - self.passed and id not in self.used):
            self.ledger.launch(task, payload, actor=AGENT, transports=HEADLESS, mark_tree=False)
            self.used.add(id)
            self.open[id] = task

    @rule(task=TASKS, id=IDS, state=st.sampled_from(["completed", "failed", "cancelled"]))
    def end(self, task, id, state):
        with self.allowed_if(self.open.get(id) == task):
            if state == "cancelled":
                self.ledger.cancel(task, id, actor=AGENT)
            else:
                self.ledger.collect(task, id, state, actor=AGENT)
            del self.open[id]

    @rule()
    def crash_in_mid_line(self):
        self.plan.journal.write_bytes(self.written + b'{"actor":')
        self.ledger.project()

    @invariant()
    def the_journal_only_grows_and_every_reader_agrees_with_the_model(self):
        written, self.written = self.written, self.plan.journal.read_bytes()
        assert self.written.startswith(written)
        ledger, events = self.writers[1], self.plan.events()
        ledger.refresh()
        assert ledger.state.events == events
        assert journal_problems(events, ledger.state.contract) == []
        assert ledger.state.open_delegations.keys() == self.open.keys()
        for task in ("T-a", "T-b"):
            begun = "completed" if task in self.passed else "in_progress"
            assert ledger.state.status(task) == (begun if task in self.started else "pending")


TestWriters = Writers.TestCase
TestWriters.settings = settings(max_examples=20, stateful_step_count=40)
