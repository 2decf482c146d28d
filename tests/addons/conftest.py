import json
import os
import sys
from pathlib import Path

import pytest

from tests.support.contracts import contract, task


@pytest.fixture(autouse=True)
def programs(home, monkeypatch):
    """A folder on a PATH that otherwise holds only the project and the system's basics."""
    folder = home / "bin"
    folder.mkdir()
    monkeypatch.setenv("PATH", os.pathsep.join([str(folder), str(Path(sys.executable).parent), os.defpath]))
    return folder


@pytest.fixture
def repo(tmp_path):
    folder = tmp_path / "mon dépôt"
    folder.mkdir()
    return folder


@pytest.fixture
def plan(repo):
    folder = repo / ".dwp" / "plans" / "PLAN_001_an_example"
    folder.mkdir(parents=True)
    document = contract(folder.name, [task("T-one", surface="one.txt", check="true")])
    (folder / "contract.json").write_text(json.dumps(document))
    return folder
