"""GNU parallel and pueue, each running task.sh once for every task of a workload."""

import json
import os
import shlex
import shutil
import subprocess
from pathlib import Path

from benchmarks.figures import Unmeasured, command
from dwp_transports.runner.run.command_line import BUILTIN, launcher_env, run_command
from tests.support.tools import PROJECT, is_listening, until

SCRIPT = Path(__file__).with_name("task.sh")
PATIENCE_S = 1800
_FROM_CONDA = "`micromamba install -c conda-forge pueue`, and put pueue and pueued on PATH or in .peers/bin"
HOW_TO_GET = {
    "parallel": "`apt install parallel` or `brew install parallel`",
    "flock": "`apt install util-linux` or `brew install flock`",
    "pueue": _FROM_CONDA,
    "pueued": _FROM_CONDA,
}


def program(name):
    if found := shutil.which(name, path=f"{PROJECT / '.peers' / 'bin'}{os.pathsep}{os.environ['PATH']}"):
        return found
    raise Unmeasured(f"{name} is missing; get it with {HOW_TO_GET[name]}")


def jobs(work, *, bare):
    """A shell command for each task. Unless `bare`, its agent starts as dwpd starts it."""
    launcher = {"ak": BUILTIN, "commands": {"script": work.agent}}
    request = {"kind": "script", "profile": "@default", "timeout_s": 3600, "ask": False}
    env = launcher_env(launcher, [], {})
    assignments = "".join(f"{name}={shlex.quote(value)} " for name, value in env.items())
    for task, gate in work.gates.items():
        launch = run_command(request | {"launcher": launcher, "worktree": str(work.root / task)})
        argv = ["sh", str(SCRIPT), str(work.root), task, gate, *(work.agent if bare else launch)]
        yield assignments + shlex.join(argv)


def parallel(work, lines):
    (listing := work.root / "jobs").write_text("\n".join(lines) + "\n")
    options = "--jobs", work.width, "--arg-file", listing
    command(program("parallel"), *options, env=os.environ | {"PARALLEL_SHELL": "/bin/sh"})


def pueue(work, lines):
    (folder := work.root / "pueue").mkdir()
    config, socket, ended = folder / "pueue.yml", folder / "socket", work.root / "ended"
    places = {"pueue_directory": str(folder), "runtime_directory": str(folder)}
    shared = places | {"use_unix_socket": True, "unix_socket_path": str(socket)}
    config.write_text(json.dumps({"shared": shared}))  # JSON is YAML.
    client = program("pueue"), "--config", config
    ended.touch()
    with (folder / "daemon.log").open("w") as log:
        daemon = subprocess.Popen([program("pueued"), "--config", config], stdout=log, stderr=log)
    try:
        until(lambda: is_listening(socket) or daemon.poll() is not None)
        command(*client, "parallel", work.width)
        for line in lines:
            command(*client, "add", "--", line, cwd=work.root)
        # `pueue wait` looks only now and then, and that delay is no part of the work.
        until(lambda: ended.read_text().count("\n") == len(lines), PATIENCE_S)
        command(*client, "shutdown")
        daemon.wait()
    finally:
        daemon.kill()
        daemon.wait()
    if failed := [line for line in ended.read_text().splitlines() if not line.endswith(" 0")]:
        raise Unmeasured(f"under pueue, these tasks ended with these statuses: {', '.join(failed)}")


PEERS = {"GNU parallel": (parallel, ["parallel", "flock"]), "pueue": (pueue, ["pueue", "pueued", "flock"])}


def installed(report):
    """The peers that can run here. `report` hears of each that cannot."""
    found = {}
    for name, (peer, programs) in PEERS.items():
        try:
            for each in programs:
                program(each)
            found[name] = peer
        except Unmeasured as missing:
            report(str(missing))
    return found


def time_peer(peer, work, *, bare=False):
    return work.time(peer, work, list(jobs(work, bare=bare)))
