"""What the real agent CLIs printed in each case of `record.py`."""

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
        """`name` is a CLI and a case, such as `codex-usage-limit`."""
        cli, _, case = name.partition("-")
        stdout = (FOLDER / cli / f"{case}.stdout").read_text(encoding="utf-8")
        return cls(**_index(cli)[case], stdout=stdout)

    def save(self, name):
        cli, _, case = name.partition("-")
        facts = {key: value for key, value in vars(self).items() if key != "stdout"}
        (FOLDER / cli).mkdir(exist_ok=True)
        (FOLDER / cli / "index.json").write_text(json.dumps(_index(cli) | {case: facts}, indent=2) + "\n")
        (FOLDER / cli / f"{case}.stdout").write_text(self.stdout, encoding="utf-8")


def recorded_names():
    return {f"{file.parent.name}-{file.stem}" for file in FOLDER.glob("*/*.stdout")}


def _index(cli):
    file = FOLDER / cli / "index.json"
    return json.loads(file.read_text()) if file.exists() else {}
