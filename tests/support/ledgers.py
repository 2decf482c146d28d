"""A small plan in a real repository, and `dwp ledger` to drive it."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from dwp.cli.dwp import main
from dwp.record.files.folder import PlanFolder
from dwp.record.format.events import Actor
from dwp.record.ledger import Ledger
from dwp.record.materialize import materialize
from tests.support.contracts import contract, task
from tests.support.tools import make_repo

NAME = "PLAN_001_small_plan"
AGENT = Actor("agent", "caller")
CLEAN = {"revision": "abc", "dirty": ""}
HEADLESS = {"agentkit": "headless"}
LAUNCH = {"transport": "headless", "via": "agentkit", "prompt_digest": "sha256:" + "0" * 64}


def draft(parallel_safe=True, **overrides):
    """T-a, and T-b after it, which is never parallel_safe."""
    tasks = [
        task("T-a", surface="a.txt", check="test -f a.txt", parallel_safe=parallel_safe),
        task("T-b", surface="b.txt", check="sh b.txt", after="T-a", parallel_safe=None),
    ]
    return contract(NAME, tasks, **overrides)


class Plan:
    def __init__(self, parent, *, git=True):
        self.repo = make_repo(parent / "my répo") if git else parent
        self.path = self.repo / ".dwp" / "plans" / NAME
        self.path.mkdir(parents=True)
        (self.path / "README.md").write_text("# A small plan\n")
        self.journal = self.path / "journal.ndjson"
        self.lock = self.path / ".ledger.lock"

    def materialized(self, document=None):
        folder = PlanFolder(self.path)
        materialize(folder, document or draft(), authority="developer", mechanism="plan_authorship")
        return self

    def ledger(self):
        return Ledger(PlanFolder(self.path))

    def events(self):
        return [json.loads(line) for line in self.journal.read_bytes().splitlines()]

    def files(self):
        return {file: file.read_bytes() for file in self.path.rglob("*") if file.is_file()}

    def dwp(self, words, *more, data=None, expect=0):
        """Call the command's entry point in this process, which spares an interpreter's start each time."""
        argv = ["dwp", "ledger", "--plan", str(self.path), *words.split(), *map(str, more)]
        argv += [] if data is None else ["--json", json.dumps(data)]
        out, err = io.StringIO(), io.StringIO()
        with (
            patch("sys.argv", argv),
            redirect_stdout(out),
            redirect_stderr(err),
            pytest.raises(SystemExit) as end,
        ):
            main()
        assert end.value.code == expect, out.getvalue() + err.getvalue()
        return SimpleNamespace(out=out.getvalue(), err=err.getvalue())
