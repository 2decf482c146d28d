"""Reaching a runner: settings, the bootstrap, SSH, and links that go silent."""

import os
import shutil
import socket
import sys
from pathlib import Path

import anyio
import pytest
from pydantic import ValidationError

from dwp_transports import runner
from dwp_transports.errors import HostUnreachable
from dwp_transports.hosts import HostSettings, open_host
from dwp_transports.hosts.ssh.address import Address
from tests.support.hosts import alive, eventually, finish, launch, own_runner, pid_in, serving
from tests.support.sshd import Sshd, need_openssh, new_key, ssh_agent
from tests.support.tools import git, missing_peer, run

pytestmark = [pytest.mark.anyio, pytest.mark.long]

SILENCE_S = 3  # A busy machine must not pass for a silent one. A silence is noticed within 4 s.


def sources_in(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*.py")}


def far(name="far", **settings):
    settings = HostSettings(**{"ak": "builtin", **settings})
    return open_host(name, settings, home=Path.home(), commands={"sh": ["sh", "-c", "{prompt}"]})


async def problem_of(host):
    """Why the first attempt at a link failed; None if it did not."""
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(host.serve)
        with anyio.fail_after(60):
            await host.changed()
        problem = host.problem
        tasks.cancel_scope.cancel()
    return problem


async def install_runner():
    """A short limit on silence also leaves little time for this."""
    assert await problem_of(far(connect=["env"])) is None


async def output_of(host, script):
    return (await host.probe(["sh", "-c", script], timeout_s=60)).stdout.decode().strip()


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("mini", (None, "mini", None)),
        ("me@corp@mini.lan:2222", ("me@corp", "mini.lan", 2222)),
        ("me@[::1]:22", ("me", "::1", 22)),
        ("fe80::1%eth0", (None, "fe80::1%eth0", None)),
        ("ssh://me@mini:22", ("me", "mini", 22)),
    ],
)
def test_an_address_is_taken_apart(text, address):
    assert Address.parse(text) == address


@pytest.mark.parametrize(
    ("settings", "why"),
    [
        ({"ssh": "mini", "connect": ["ssh", "mini"]}, "remove one"),
        ({"ssh_config": "file"}, "only to a host with `ssh`"),
        ({"connect": []}, "at least 1"),
        ({"connect": ["a\0"]}, "pattern"),
        ({"silence_s": float("nan")}, "silence_s"),
        *[({"ssh": bad}, "not an SSH alias") for bad in ("", "-V", "a b", "mini:0", "mini:70000", "me@")],
    ],
)
def test_bad_settings_are_refused(settings, why):
    with pytest.raises(ValidationError, match=why):
        HostSettings(**settings)


@pytest.mark.parametrize(
    ("program", "says", "found"),
    [
        ("python3", None, "no working python3"),
        ("python3", "Python 3.8.10", "only python3 3.8"),
        ("git", None, "no working git"),
        ("git", "git version 2.9.5", "only git 2.9"),
    ],
)
async def test_a_missing_or_old_program_is_named_and_path_cures_it(home, program, says, found):
    bare, extra = home / "bare", home / "it's $extra"
    for folder in bare, extra:
        folder.mkdir()
    for name in "sh", "python3", "git":
        real = Path(sys.executable).resolve() if name == "python3" else shutil.which(name)
        ((extra if name == program else bare) / name).symlink_to(real)
    if says:
        (bare / program).write_text(f"#!/bin/sh\necho {says}\n")
        (bare / program).chmod(0o755)
    connect = ["env", f"PATH={bare}"]

    problem = await problem_of(far("mini", connect=connect))

    assert f"host mini has {found} on its PATH ({bare})" in problem and "hosts.mini.path" in problem
    async with serving(far(connect=connect, path=["~/it's $extra"])) as host:
        assert await output_of(host, 'echo "$PATH"') == f"{extra}:{bare}"


@pytest.mark.parametrize(
    ("connect", "why"),
    [
        (["no-such-carrier"], "hosts.far.connect"),
        (["sh", "-c", "head -c 5000000 /dev/zero >&2; printf '\\nno such pod\\n' >&2"], ": no such pod"),
        (["sh", "-c", "head -c 1200000 /dev/zero"], "over 1 MiB"),
        (["env", "HOME=/dev/null"], "Not a directory"),
    ],
)
async def test_a_carrier_that_fails_says_why(connect, why):
    problem = await problem_of(far(connect=connect))
    assert why in problem and len(problem) < 1500


async def test_runs_are_watched_cancelled_and_collected_by_a_newer_runner(home, repo, tmp_path, monkeypatch):
    runners = home / ".local/state/dwpd/hosts/far/runner"
    script = "echo x > a; echo $$ > ../$DWP_TASK; while [ ! -e ../go ]; do sleep 0.05; done"
    async with serving(far(connect=["env"])) as host:
        for name in "d1", "d2":
            await host.start(launch(repo, script, name, env={"DWP_TASK": f"{name}.pid"}, timeout_s=60))
            await pid_in(Path(host.worktree_of(f"{name}.pid")))
    [older] = runners.iterdir()
    assert sources_in(older) == sources_in(Path(runner.__file__).parent)
    changed_at = runners.stat().st_mtime_ns
    assert await problem_of(far(connect=["env"])) is None
    assert runners.stat().st_mtime_ns == changed_at

    newer = shutil.copytree(Path(runner.__file__).parent, tmp_path / "newer")
    (newer / "rpc/server.py").write_text((newer / "rpc/server.py").read_text() + "# A later release.\n")
    monkeypatch.setattr(runner, "__file__", str(newer / "__init__.py"))
    async with serving(far(connect=["env"])) as host:
        assert len(set(runners.iterdir()) - {older}) == 1 and (older / "__main__.py").exists()
        assert (await host.status("d1")).state == "running"
        await host.stop("d1", "enough")
        assert (await host.wait("d1")).ending == "stopped"
        Path(host.worktree_of("go")).touch()
        assert (await host.wait("d2")).exit_code == 0
        for name in "d1", "d2":
            assert git(repo, "show", f"{await host.retrieve(name, repo, f'dwp/plan/{name}')}:a") == "x"


@pytest.mark.parametrize("link", ["local", "ssh"])
async def test_a_silent_link_is_noticed_and_the_true_result_arrives_later(new_host, machine, repo):
    async with serving(new_host()) as host:  # A short limit also leaves little time to install the runner.
        await host.start(launch(repo, "echo once >> ../count; while [ ! -e ../go ]; do sleep 0.05; done"))
    async with serving(new_host(silence_s=SILENCE_S)) as host:
        frozen = machine.sshd.processes() if machine.sshd else [own_runner()]
        for each in frozen:
            each.suspend()
        with pytest.raises(HostUnreachable):
            await host.wait("d1")
        assert (host.state, host.problem) == ("unreachable", f"the runner was silent for {SILENCE_S} s")
        Path(host.worktree_of("go")).touch()
        for each in frozen:
            each.resume()
        await host.ready()
        assert (await host.wait("d1")).exit_code == 0
        assert Path(host.worktree_of("count")).read_text() == "once\n"


async def test_a_runner_that_is_slow_to_start_is_not_taken_for_silent(tmp_path):
    (python := tmp_path / "python3").write_text(
        f'#!/bin/sh\ncase "$*" in *__main__.py) sleep 1.5;; esac\nexec "{sys.executable}" "$@"\n'
    )
    python.chmod(0o755)
    await install_runner()
    assert await problem_of(far(connect=["env"], path=[str(tmp_path)], silence_s=0.5)) is None


async def test_a_frame_slower_than_the_silence_limit_gets_through_both_ways(tmp_path):
    (slow := tmp_path / "slow.py").write_text(
        "import os, time\nwhile chunk := os.read(0, 4096):\n    os.write(1, chunk)\n    time.sleep(0.02)\n"
    )
    throttle = f"'{sys.executable}' -I -S '{slow}'"
    carrier = ["sh", "-c", f'{throttle} | "$0" | {throttle}']
    await install_runner()
    async with serving(far(connect=carrier, silence_s=SILENCE_S)) as host:
        words = ["x" * 100_000] * 10  # They take about 5 s each way.
        echoed = await host.probe(["echo", *words], timeout_s=60)
        assert echoed.stdout.decode().split() == words and host.links_lost == 0


async def test_ssh_uses_one_session_for_thirty_runs_and_a_stop_gets_through(sshd, repo):
    async def cancel(name):
        await host.stop(name, "enough")
        assert (await host.wait(name)).ending == "stopped"

    names = [f"d{number}" for number in range(30)]
    async with serving(far(**sshd.entry())) as host:
        async with anyio.create_task_group() as tasks:
            for name in names:
                tasks.start_soon(host.start, launch(repo, f"echo $$ > ../{name}.pid; exec sleep 600", name))
        agents = [await pid_in(Path(host.worktree_of(f"{name}.pid"))) for name in names]
        async with anyio.create_task_group() as tasks:
            for name in names:
                tasks.start_soon(cancel, name)
    assert not any(map(alive, agents))
    if sshd.real:
        assert sshd.log.read_text().count("Starting session") == 1


async def test_a_run_outlives_an_sshd_restart(sshd, repo):
    async with serving(far(**sshd.entry())) as host:
        await host.start(launch(repo, "while [ ! -e ../go ]; do sleep 0.05; done; id -u > a"))
        sshd.stop()
        await eventually(lambda: "cannot reach far" in (host.problem or ""))
        sshd.start()
        await host.ready()
        Path(host.worktree_of("go")).touch()
        await host.wait("d1")
        commit = await host.retrieve("d1", repo, "dwp/plan/d1")
    assert git(repo, "show", f"{commit}:a") == str(sshd.account.pw_uid)


async def test_two_long_aliases_of_one_machine_stay_apart(sshd, repo):
    aliases = [f"{'long-' * 11}{end}" for end in "ab"]
    sshd.config.write_text(sshd.stanza().replace("Host far", f"Host {' '.join(aliases)}"))
    deep = sshd.home / ("deep" * 50)
    deep.mkdir()
    sshd.hand_over(deep)
    sshd.on_login(HOME=deep)
    async with (
        serving(far(aliases[0], **sshd.entry(ssh=aliases[0]))) as one,
        serving(far(aliases[1], **sshd.entry(ssh=aliases[1]))) as other,
    ):
        assert (await finish(one, repo, "true")).exit_code == 0
        assert await other.status("d1") is None
        assert other.worktree_of("d1") == f"{deep}/.local/state/dwpd/hosts/{aliases[1]}/worktrees/d1"


async def test_an_ipv6_address_needs_no_alias():
    try:
        sshd = Sshd(address="::1")
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    with sshd:
        sshd.config.write_text(sshd.stanza(Hostname=None, Port=None, User=None).replace("Host far", "Host *"))
        address = f"{sshd.account.pw_name}@[::1]:{sshd.port}"
        assert await problem_of(far(**sshd.entry(ssh=address))) is None


@pytest.mark.parametrize("through_jump", [False, True])
async def test_host_keys_are_always_checked(sshd, through_jump):
    async def problem(**options):
        # The same server under a second name is the target behind the jump.
        behind = sshd.stanza(ProxyJump="far", UserKnownHostsFile=sshd.known_hosts, Hostname=sshd.address)
        sshd.config.write_text(sshd.stanza(**options) + behind.replace("Host far", "Host behind"))
        return await problem_of(far(**sshd.entry(ssh="behind" if through_jump else "far")))

    assert await problem(UserKnownHostsFile=f"{sshd.folder}/absent {sshd.known_hosts}") is None
    unknown = await problem(UserKnownHostsFile=sshd.folder / "absent", StrictHostKeyChecking="no")
    assert "host key of far is unknown" in unknown and f"`ssh -F {sshd.config} far`" in unknown
    assert "a real UserKnownHostsFile" in await problem(UserKnownHostsFile="none")
    for algorithm in "ssh-ed25519", "ecdsa-sha2-nistp256":
        sshd.change_host_key(algorithm)
        sshd.restart()
        changed = await problem()
        assert "host key of far has changed" in changed
        assert f"ssh-keygen -R '[127.0.0.1]:{sshd.port}' -f {sshd.known_hosts}" in changed


async def test_the_agent_signs_but_is_not_forwarded_and_no_terminal_is_made(sshd, monkeypatch):
    if not shutil.which("ssh-agent"):
        missing_peer("needs ssh-agent")
    options = {"IdentityFile": sshd.folder / "absent", "ForwardAgent": "yes", "RequestTTY": "force"}
    options |= {"RemoteForward": f"{sshd.home}/forwarded 127.0.0.1:{sshd.port}", "SessionType": "none"}
    sshd.config.write_text(sshd.stanza(**options, RemoteCommand="false"))
    assert "accepted none of your SSH keys" in await problem_of(far(**sshd.entry()))

    monkeypatch.setenv("SSH_AUTH_SOCK", str(sshd.folder / "agent"))
    sshd.on_login('echo "${SSH_AUTH_SOCK-no agent}, ${SSH_TTY-no terminal}" > seen')
    with ssh_agent(sshd.folder / "agent", sshd.identity):
        assert await problem_of(far(**sshd.entry())) is None
    assert (sshd.home / "seen").read_text() == "no agent, no terminal\n"
    assert not (sshd.home / "forwarded").exists()


async def test_a_configuration_that_cannot_work_is_explained(sshd):
    new_key(sshd.folder / "other")
    with socket.create_server(("127.0.0.1", 0)) as mute:
        for config, why in [
            (sshd.stanza(ProxyJump="far"), "cannot use the SSH configuration"),
            ("Nonsense yes\n", "Bad configuration option: nonsense"),
            (sshd.stanza(IdentityFile=sshd.folder / "other"), "ssh-add"),
            (sshd.stanza(Port=mute.getsockname()[1], ConnectTimeout=1), "timed out"),
        ]:
            sshd.config.write_text(config)
            assert why in await problem_of(far(**sshd.entry()))
    assert "hosts.far.ssh_config" in await problem_of(far(**sshd.entry(ssh_config=os.devnull + "/x")))


async def test_openssh_itself_serves_as_a_carrier_and_as_a_proxy(sshd):
    need_openssh()
    ssh = ["ssh", "-F", str(sshd.config)]
    async with serving(far(connect=[*ssh, "far"])) as host:
        assert await output_of(host, "echo $HOME") == str(sshd.home)

    (proxied := sshd.folder / "proxied").write_text(sshd.stanza(ProxyCommand=f"{' '.join(ssh)} -W %h:%p far"))
    assert await problem_of(far(**sshd.entry(ssh_config=str(proxied)))) is None
    assert sshd.log.read_text().count("Accepted publickey") == 3


async def test_whatever_ssh_reaches_is_reached(sshd, home, monkeypatch):
    need_openssh()
    folder, port = sshd.folder, sshd.port
    shutil.copy(sshd.config, direct := folder / "direct")
    (home / "proxy").write_text(f'#!/bin/sh\nexec ssh -F {direct} -W "$1:$2" far\n')
    (home / "proxy").chmod(0o755)
    shutil.copy(sshd.known_hosts, folder / f"known-127.0.0.1-{port}")
    (folder / "only.pub").write_text((folder / "authorized_keys").read_text())
    shutil.copy(sshd.identity, locked := folder / "locked")
    run("ssh-keygen", "-p", "-a", "1", "-P", "", "-N", "a passphrase", "-f", locked, expect=0)
    others = [folder / f"other{number}" for number in range(8)]
    for other in others:
        new_key(other)
    for variable in "SSH_AUTH_SOCK", "MY_AGENT":
        monkeypatch.setenv(variable, str(folder / "agent"))
    portless, by_agent = sshd.stanza(Port=None), {"IdentityFile": folder / "only.pub"}
    jumps = "".join(sshd.stanza().replace("Host far", f"Host {name}") for name in ("one", "two"))
    configurations = [
        sshd.stanza(ProxyCommand="~/proxy %h %p"),
        sshd.stanza(ProxyCommand="$HOME/proxy $(echo %h) %p"),
        sshd.stanza(ProxyJump="one,two") + jumps,
        f'Match exec "test %h = far"\n  Port {port}\n{portless}',
        f"Match host=far\n  Port {port}\n{portless}",
        sshd.stanza(ConnectTimeout="1m", ServerAliveInterval="1m30s"),
        sshd.stanza(IdentityAgent="SSH_AUTH_SOCK", **by_agent),
        sshd.stanza(IdentityAgent="$MY_AGENT", IdentitiesOnly="yes", **by_agent),
        sshd.stanza(UserKnownHostsFile=f"{folder}/known-%h-%p"),
        sshd.stanza(IdentityFile=locked),
        sshd.stanza(CertificateFile=folder / "absent-cert.pub"),
    ]
    with ssh_agent(folder / "agent", *others, sshd.identity):
        for configuration in configurations:
            sshd.config.write_text(configuration)
            assert await problem_of(far(**sshd.entry())) is None, configuration
