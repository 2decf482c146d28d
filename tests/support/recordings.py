"""What the real agent CLIs printed in each case of `record_agents.py`."""

import json
from dataclasses import dataclass

from tests.support.tools import PROJECT

FOLDER = PROJECT / "tests" / "fixtures" / "agents"


@dataclass(frozen=True)
class Recording:
    version: str
    argv: list[str]
    exit: int
    ended_at: int
    tokens_served: int
    stderr: str
    stdout: str

    @classmethod
    def load(cls, name):
        facts = json.loads((FOLDER / f"{name}.json").read_text())
        return cls(**facts, stdout=(FOLDER / f"{name}.stdout").read_text(encoding="utf-8"))

    def save(self, name):
        facts = {key: value for key, value in vars(self).items() if key != "stdout"}
        (FOLDER / f"{name}.json").write_text(json.dumps(facts, indent=2) + "\n")
        (FOLDER / f"{name}.stdout").write_text(self.stdout, encoding="utf-8")
