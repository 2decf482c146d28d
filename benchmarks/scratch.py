"""A HOME, settings, plans and a daemon that touch nothing of the user's."""

import json
import os
import subprocess
import sys
from pathlib import Path

from dwp.record.files.folder import PlanFolder
from dwp.record.materialize import materialize
from dwp_transports.runner.util.processes import Tree
from tests.support import contracts
from tests.support.tools import until


def use_scratch_home(home):
    home.mkdir()
    (home / ".gitconfig").write_text(
        "[user]\nname = Bench\nemail = bench@example.invalid\n[init]\ndefaultBranch = main\n"
    )
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    os.environ.clear()
    os.environ.update(HOME=str(home), PATH=path, GIT_CONFIG_NOSYSTEM="1", DWPD_HOME=str(home / "state"))


def write_settings(settings):
    (config := Path.home() / ".dwp" / "config.json").parent.mkdir(exist_ok=True)
    config.write_text(json.dumps({"addons": {"agentkit": {"enabled": True}}, "dwpd": settings}))


def make_plan(repo, name, tasks):
    folder = repo / ".dwp" / "plans" / name
    folder.mkdir(parents=True)
    (folder / "README.md").write_text("# A plan to measure with\n")
    draft = contracts.contract(name, tasks)
    materialize(PlanFolder(folder), draft, authority="developer", mechanism="plan_authorship")
    return folder


def await_clean_up():
    """A runner deletes its last worktrees after its daemon has exited."""
    ours = Tree("DWPD_HOME", os.environ["DWPD_HOME"])
    until(lambda: not ours.members())


def start_daemon(log, patience=60):
    """Returns `dwpd serve` once it listens, or has exited."""
    with log.open("w") as file:
        daemon = subprocess.Popen(["dwpd", "serve"], cwd=log.parent, stdout=file, stderr=file)
    until(lambda: '"serving"' in log.read_text() or daemon.poll() is not None, patience)
    return daemon
