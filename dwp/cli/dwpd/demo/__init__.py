"""`dwpd demo`: a small repository and plan, run like any other, with a script in the agent's place."""

import os
import shlex
import sys
import tempfile
from collections.abc import Collection
from pathlib import Path

from dwp.cli.dwpd.demo import agent
from dwp.cli.dwpd.demo.on_the_page import run_on_the_page
from dwp.cli.dwpd.run import run_plan
from dwp.cli.dwpd.web import require_libraries
from dwp.cli.terminal import say
from dwp.errors import DwpError
from dwp.plan.create import create_plan
from dwp.plan.create.draft import draft_of
from dwp.plan.create.task_file import read_task_file
from dwp.record.format.encoding import JsonObject, pretty
from dwp.supervisor.git import Repository

STEP_S, WATCHED_STEP_S = 0.2, 4
REVIEWED = ("minutes", "slug")
# For each module, the test that the repository starts with.
TESTS = {
    "words": "words('Hi, you two!') == ['Hi', 'you', 'two']",
    "leap": "[leap(year) for year in (1900, 2000, 2024)] == [False, True, True]",
    "minutes": "minutes(450) == 3",
    "slug": "slug('Hello, World!') == 'hello-world'",
    "days": "days(1900) == 365",
    "link": "link(2024, 366, 'The End') == '/2024/366/the-end'",
}


def run_demo(directory: Path | None, *, web: bool) -> int:
    if web:
        require_libraries()
    root = (directory or Path(tempfile.mkdtemp(prefix="dwpd-demo-"))).resolve()
    root.mkdir(parents=True, exist_ok=True)
    if any(root.iterdir()):
        raise DwpError(f"{root} is not empty", remedy="name a new folder, or none")
    own = {"DWPD_HOME": str(root / "state"), "DWPD_CONFIG": str(root / "settings.json")}
    os.environ.update(own, GIT_CONFIG_GLOBAL=os.devnull)
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    (root / "settings.json").write_bytes(pretty(_settings(WATCHED_STEP_S if web else STEP_S)))
    folder = _make_project(root / "blog", reviewed=REVIEWED if web else ())

    say("The agent here is a script, not a model; all else is real. It gets T-leap wrong at first.")
    say("Every task also edits README.md, and their edits are merged.\n")
    status = run_on_the_page(folder) if web else run_plan(folder)
    variables = " ".join(f"{name}={shlex.quote(value)}" for name, value in own.items())
    say(f"\nSee what landed:  git -C {shlex.quote(str(root / 'blog'))} log --stat")
    say(f"See the report:   {variables} dwpd report {folder.name}")
    return status


def _settings(step_s: float) -> JsonObject:
    return {
        "addons": {"agentkit": {"enabled": True}},
        "dwpd": {
            "agent": {"kind": "scripted"},
            "commands": {"scripted": [sys.executable, "-I", agent.__file__, str(step_s)]},
            "hosts": {"local": {"ak": "builtin"}},
        },
    }


def _make_project(path: Path, *, reviewed: Collection[str]) -> Path:
    path.mkdir()
    (path / ".gitignore").write_text(".dwp/\n__pycache__/\n")
    for name, test in TESTS.items():
        (path / f"test_{name}.py").write_text(f"from {name} import {name}\n\nassert {test}\n")
    sections = (f"\n## {name}\n\n{agent.unwritten(name)}\n" for name in TESTS)
    (path / "README.md").write_text("# Blog helpers\n" + "".join(sections))
    repo = Repository(path)
    repo.git("init", "-q", "-b", "main")
    repo.git("add", "-A")
    repo.git("update-ref", "HEAD", repo.commit(repo.git("write-tree"), [], "Add the tests"))

    file = read_task_file(Path(__file__).with_name("tasks.toml"), {})
    for name in reviewed:
        file.tasks[name] = file.tasks[name].model_copy(update={"review": ["person"]})
    draft = draft_of(file, can_delegate=True, review=False)
    return create_plan(path / ".dwp" / "plans", draft, authority="dwpd demo").path
