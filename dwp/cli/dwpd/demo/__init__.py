"""`dwpd demo`: a small repository and plan, run like any other, with a script in the agent's place."""

import os
import shlex
import sys
import tempfile
from pathlib import Path

from dwp.cli.dwpd.demo import agent
from dwp.cli.dwpd.run import run_plan
from dwp.cli.terminal import say
from dwp.errors import DwpError
from dwp.record.encoding import JsonObject, pretty, timestamp
from dwp.record.folder import PlanFolder
from dwp.record.generations import GENERATIONS
from dwp.record.materialize import materialize
from dwp.supervisor.git import Repository

PLAN = "PLAN_001_blog_helpers"

# For each module: what it must do, what it comes after, and the test that the repository starts with.
TASKS = {
    "words": ("Split text into words", [], "words('Hi, you two!') == ['Hi', 'you', 'two']"),
    "leap": ("Tell leap years", [], "[leap(year) for year in (1900, 2000, 2024)] == [False, True, True]"),
    "minutes": ("Estimate reading time", [], "minutes(450) == 3"),
    "slug": ("Make URL slugs", ["words"], "slug('Hello, World!') == 'hello-world'"),
    "days": ("Count the days of a year", ["leap"], "days(1900) == 365"),
    "link": (
        "Build a post's permalink",
        ["slug", "days"],
        "link(2024, 366, 'The End') == '/2024/366/the-end'",
    ),
}


def run_demo(directory: Path | None) -> int:
    root = (directory or Path(tempfile.mkdtemp(prefix="dwpd-demo-"))).resolve()
    root.mkdir(parents=True, exist_ok=True)
    if any(root.iterdir()):
        raise DwpError(f"{root} is not empty", remedy="name a new folder, or none")
    own = {"DWPD_HOME": str(root / "state"), "DWPD_CONFIG": str(root / "settings.json")}
    os.environ.update(own, GIT_CONFIG_GLOBAL=os.devnull)
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    (root / "settings.json").write_bytes(pretty(_settings()))
    folder = _make_project(root / "blog")

    say("The agent here is a script, not a model; all else is real. It gets T-leap wrong at first.\n")
    status = run_plan(folder)
    variables = " ".join(f"{name}={shlex.quote(value)}" for name, value in own.items())
    say(f"\nSee what landed:  git -C {shlex.quote(str(root / 'blog'))} log --stat")
    say(f"See the records:  {variables} dwpd status")
    return status


def _settings() -> JsonObject:
    return {
        "addons": {"agentkit": {"enabled": True}},
        "dwpd": {
            "agent": {"kind": "scripted"},
            "commands": {"scripted": [sys.executable, "-I", agent.__file__]},
            "hosts": {"local": {"ak": "builtin"}},
        },
    }


def _make_project(path: Path) -> Path:
    folder = path / ".dwp" / "plans" / PLAN
    folder.mkdir(parents=True)
    (path / ".gitignore").write_text(".dwp/\n__pycache__/\n")
    for name, (_, _, test) in TASKS.items():
        (path / f"test_{name}.py").write_text(f"from {name} import {name}\n\nassert {test}\n")
    repo = Repository(path)
    repo.git("init", "-q", "-b", "main")
    repo.git("add", "-A")
    repo.git("update-ref", "HEAD", repo.commit(repo.git("write-tree"), [], "Add the tests"))

    sections = (f"## T-{name}\n\n{title}, in `{name}.py`.\n" for name, (title, _, _) in TASKS.items())
    (folder / "README.md").write_text("\n".join(["# Helpers for a blog\n", *sections]))
    materialize(PlanFolder(folder), _contract(), authority="dwpd demo", mechanism="plan_authorship")
    return folder


def _contract() -> JsonObject:
    checks = {name: f"python3 test_{name}.py" for name in TASKS}
    return {
        "schema": GENERATIONS[7].contract_url,
        "spec_version": "7.0.0",
        "plan": PLAN,
        "revision": 1,
        "created_at": timestamp(),
        "outcome": {
            "statement": "A blog has its helpers.",
            "success_definition": "The tests pass.",
            "out_of_scope": [],
        },
        "acceptance": {
            "criteria": [
                {
                    "id": f"AC-{name}",
                    "statement": test,
                    "observable_check": checks[name],
                    "accepted_evidence": ["observed"],
                }
                for name, (_, _, test) in TASKS.items()
            ]
        },
        "invariants": [],
        "scope": {
            "allowed_paths": ["*.py"],
            "allowed_command_classes": ["python3"],
            "forbidden_operations": ["push"],
        },
        "authorization": {
            "mechanism": "plan_authorship",
            "authority": "dwpd demo",
            "boundaries": "The demo's own repository.",
            "timestamp": timestamp(),
            "consent_checkpoints": [],
        },
        "permissions": {
            "granted": ["agent_delegation", "fs_write_repo_scope", "gate_command_exec", "git_operations"],
            "not_granted": ["network_access"],
        },
        "dependencies": [],
        "resource_envelope": {
            "limits": [{"id": "wall_clock_h", "limit": 1, "unit": "hours", "enforcement": "advisory"}]
        },
        "tasks": [
            {
                "id": f"T-{name}",
                "title": title,
                "prerequisites": [f"T-{other}" for other in after],
                "touched_surface": [f"{name}.py"],
                "gate_intent": [{"criterion": f"AC-{name}", "check": checks[name]}],
                "parallel_safe": True,
            }
            for name, (title, after, _) in TASKS.items()
        ],
    }
