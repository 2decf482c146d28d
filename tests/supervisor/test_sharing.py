"""Worktrees share nothing by accident: ports, temporary folders and build folders."""

import json
import socket
from pathlib import Path

import psutil
import pytest

from dwp_transports.runner.run import ports_and_temp
from dwp_transports.runner.run.directory import RunDir
from dwp_transports.runner.worktree import build_folders
from tests.support.project import task
from tests.support.tools import until

SERVE = """\
import os, pathlib, socket, sys
address = "127.0.0.1", int(os.environ["DWP_PORT"])
page = pathlib.Path(os.environ["CARGO_TARGET_DIR"], "page.txt").read_bytes()
if sys.argv[1] == "fetch":
    with socket.socket() as client:
        sys.exit(b"right" not in (page if client.connect_ex(address) else client.recv(99)))
with socket.create_server(address) as server:
    pathlib.Path(sys.argv[1]).touch()
    while True:
        server.accept()[0].sendall(page)
"""


def test_a_range_is_given_only_while_no_run_and_no_program_has_it(tmp_path, monkeypatch):
    first, second, third = runs = [RunDir(tmp_path / name) for name in "abc"]
    for run in runs:
        run.path.mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path))  # Too long for a socket.
    # No real run, such as another test's, is ever given these.
    monkeypatch.setattr(ports_and_temp, "_FIRST_PORTS", [range(32_010, 32_760, 10)])
    own = ports_and_temp.claim(first)
    port = int(own["DWP_PORT"])
    monkeypatch.setattr(ports_and_temp, "_FIRST_PORTS", [[port]])
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(f"{own['TMPDIR']}/{'s' * 59}")

    with pytest.raises(OSError, match="no 10 free ports"):
        ports_and_temp.claim(second)
    first.write("outcome", {})
    with socket.create_server(("127.0.0.1", port + 9)), pytest.raises(OSError, match="no 10 free ports"):
        ports_and_temp.claim(second)
    assert ports_and_temp.claim(second)["DWP_PORT"] == str(port)
    ports_and_temp.give_up(first)
    with pytest.raises(OSError, match="no 10 free ports"):
        ports_and_temp.claim(third)

    ports_and_temp.give_up(second)
    assert not Path(own["TMPDIR"]).exists()


@pytest.mark.parametrize(
    ("config", "env", "moved"),
    [
        ('[build]\ntarget-dir = "/shared"', {}, ["CARGO_TARGET_DIR"]),
        ("build.build-dir = '../shared'", {}, ["CARGO_BUILD_BUILD_DIR"]),
        ('[build]\ntarget-dir = "out"\n# build-dir = "/shared"', {}, []),
        ('build = { build-dir = "/shared/{workspace-path-hash}" }', {}, []),
        ('[build]\ntarget-dir = "/shared"', {"CARGO_TARGET_DIR": "out"}, []),
        ("", {"CARGO_BUILD_TARGET_DIR": "/shared"}, ["CARGO_TARGET_DIR"]),
        ("", {"MIX_BUILD_ROOT": "../shared", "UV_PROJECT_ENVIRONMENT": "/venv"}, ["MIX_BUILD_ROOT"]),
    ],
)
def test_only_a_build_folder_outside_the_checkout_is_moved(tmp_path, config, env, moved):
    (tmp_path / ".cargo").mkdir()
    (tmp_path / ".cargo/config.toml").write_text(config)

    private = build_folders.made_private(tmp_path, env)

    assert [name for name in private if private[name] != env.get(name)] == moved
    assert all(Path(private[name]).is_relative_to(tmp_path) for name in moved)


@pytest.mark.long
def test_ports_and_folders_stay_apart_through_kills_and_go_with_the_run(project):
    note = 'echo "$DWP_PORT $TMPDIR" > "$SIGNALS/$NAME$ATTEMPT"; touch "$TMPDIR/left"'
    project.configure(setup=['echo "$DWP_PORT" > "$TMPDIR/set-up"'])
    project.plan(task("a"), task("b"))
    for name in "ab":
        project.agent(
            name,
            f'{note}; tell $NAME; await go; grep -x $DWP_PORT "$TMPDIR/set-up" && echo right > $NAME.txt',
        )
    daemon = project.spawn("run", project.folder)
    project.wait_for("a", "b")
    (port_a, temp_a), (port_b, temp_b) = ((project.signals / f"{name}1").read_text().split() for name in "ab")
    assert abs(int(port_a) - int(port_b)) >= 10
    assert temp_a != temp_b
    assert "$DWP_PORT" in project.brief("a")

    daemon.kill()
    daemon.wait()
    run = Path(f"/tmp/dwp-ports-{port_a}").readlink()
    (keeper,) = (each for each in project.processes() if _is_in(each, run))
    keeper.kill()
    assert Path(temp_a, "left").exists()
    again = project.spawn("run", project.folder)
    until(lambda: not Path(temp_a).exists())
    assert Path(temp_b, "left").exists()
    project.tell("go")

    assert again.wait() == 0, again.output.read_text()
    assert sorted(project.landed()) == ["a", "b"]
    assert not Path(temp_b).exists()
    project.assert_sound()


def _is_in(process, folder):
    try:
        return process.cwd() == str(folder)
    except psutil.NoSuchProcess:
        return False


@pytest.mark.long
def test_doctor_names_what_is_shared(project, home, monkeypatch):
    (home / ".cargo").mkdir()
    (home / ".cargo/config.toml").write_text(f'[build]\ntarget-dir = "{home}/target"\n')
    monkeypatch.setenv("UV_PROJECT_ENVIRONMENT", str(home / "venv"))
    (project.signals / "rehearsal.sh").write_text("echo ready > dwpd-rehearsal.txt")

    checks = json.loads(project.dwpd("doctor", "--json").stdout)["checks"]

    assert any("fixed ports are shared" in each["detail"] for each in checks)
    folders = {each["detail"].split()[0]: each["state"] for each in checks if each["name"] == "build folder"}
    assert folders == {"UV_PROJECT_ENVIRONMENT": "warning", "build.target-dir": "ok"}


@pytest.mark.long
def test_f61_f71_a_check_meets_no_server_and_no_build_of_another_task(project, home, monkeypatch):
    """`build` stands in for Cargo. Like many test runners, the check uses a server that is up already."""
    monkeypatch.setenv("CARGO_TARGET_DIR", str(home / "target"))
    project.commit("page.txt", "right\n")
    project.commit(
        "build",
        'mkdir -p "$CARGO_TARGET_DIR"; cp page.txt "$CARGO_TARGET_DIR"\n'
        'echo "$DWP_PORT $TMPDIR $CARGO_TARGET_DIR" >> "$1"\n',
    )
    project.commit("serve.py", SERVE)
    agent = {"kind": "script", "pass_env": ["CARGO_TARGET_DIR"]}
    project.configure(agent=agent, check_reruns=0, setup=['echo "$DWP_PORT" > "$TMPDIR/set-up"'])
    check = (
        f'sh build "{project.signals}/check"; grep -x "$DWP_PORT" "$TMPDIR/set-up" && python3 serve.py fetch'
    )
    project.commit("check", check)
    project.plan(task("style"), task("page", check="sh check"))
    hook = project.repo / ".git/hooks/pre-commit"
    hook.parent.mkdir(exist_ok=True)
    hook.write_text(f'#!/bin/sh\necho "$DWP_PORT" > "{project.signals}/hook"; test -f "$TMPDIR/set-up"\n')
    hook.chmod(0o755)
    project.agent(
        "style",
        'sh build "$SIGNALS/agent"; python3 serve.py "$SIGNALS/up" & await go; echo right > style.txt',
    )
    project.agent(
        "page",
        "await up; echo broken > page.txt; [ $ATTEMPT = 1 ] || { tell go; echo right again > page.txt; }",
    )

    project.run()

    assert len(project.starts("page")) == 2  # The broken page failed while the other server was up.
    assert project.git("show", "main:page.txt") == "right again"
    # Only the first check ran beside that agent. A later one may be given the ports that it has freed.
    of_agent, of_check = (
        (project.signals / name).read_text().splitlines()[0].split(" ", 2) for name in ("agent", "check")
    )
    assert not set(of_agent) & set(of_check)
    assert not Path(of_check[1]).exists()
    assert int((project.signals / "hook").read_text()) > 1024
    assert not (home / "target").exists()
    assert ".dwp-build" not in project.git("ls-tree", "-r", "main")
    project.assert_sound()
