"""Kills at random. They reach only processes that have one of the test's scratch folders as their HOME."""

import time
from contextlib import suppress
from pathlib import Path

import psutil


def is_at_home(process, homes):
    with suppress(psutil.Error):
        return process.environ().get("HOME") in map(str, homes) and process != psutil.Process()
    return False


def processes_in(*homes):
    return [each for each in psutil.process_iter() if is_at_home(each, homes)]


def kill_one(chance, daemon, homes):
    """Return what was killed, if anything. `homes` maps each scratch HOME to its host's name."""
    if chance.random() < 0.5:
        return kill_git(homes)
    victims = {}
    for process in processes_in(*homes):
        with suppress(psutil.Error):
            victims.setdefault(_role(process, daemon), []).append(process)
    roles = [each for each in ("daemon", "runner", "ssh", "keeper", "keeper", "keeper") if each in victims]
    with suppress(psutil.Error, KeyError, IndexError):
        role = chance.choice(roles)
        return _kill(chance.choice(victims[role]), role, homes)
    return None


def _role(process, daemon):
    command = " ".join(process.cmdline())
    if process.pid == daemon.pid:
        return "daemon"
    if process.name() == "ssh":
        return "ssh"
    if "runner" not in command or "launcher" in command or "python" not in process.name():
        return None
    return "keeper" if Path(process.cwd()).parent.name in ("runs", "checks") else "runner"


def kill_git(homes):
    """Git's processes live for milliseconds, so each new process is looked at until one is git."""
    give_up, older = time.monotonic() + 1, set(psutil.pids())
    while time.monotonic() < give_up:
        time.sleep(0.002)
        for pid in set(psutil.pids()) - older:
            with suppress(psutil.Error, KeyError):
                if (process := psutil.Process(pid)).name() == "git" and is_at_home(process, homes):
                    return _kill(process, "git", homes)
    return None


def _kill(process, role, homes):
    host = homes[process.environ()["HOME"]]
    process.kill()
    return f"{host} {role}"
