"""A real Nomad, in a network namespace of its own. dwpd gets a token with just the documented policy."""

import json
import os
import shlex
import shutil
import signal
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
from anyio.from_thread import start_blocking_portal

from dwp_transports.hosts.pools.nomad import Nomad
from dwp_transports.hosts.settings import HostSettings, PoolSettings
from tests.support.network import network
from tests.support.tools import PROJECT, missing_peer, run, until

CLOUDS = "env_aws,env_azure,env_digitalocean,env_gce"
# As root, Nomad would make cgroups; as any user, it leaves folders among them if it can.
CONFINED = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none /sys/fs/cgroup && exec "$@"', "sh"]
CONFINED += ["unshare", "--map-user=1000", "--map-group=1000"]
CLIENT = {
    "enabled": True,
    "servers": ["127.0.0.1:4647"],
    "network_interface": "lo",
    "cpu_total_compute": 1_000_000,
    "memory_total_mb": 1_000_000,
    "disk_total_mb": 1_000_000,
    "gc_disk_usage_threshold": 100,
    "gc_max_allocs": 1000,
    "options": {"driver.allowlist": "raw_exec", "fingerprint.denylist": f"{CLOUDS},consul,vault"},
}
AGENT = {
    "bind_addr": "127.0.0.1",
    "disable_update_check": True,
    "advertise": dict.fromkeys(("http", "rpc", "serf"), "127.0.0.1"),
    "consul": dict.fromkeys(("auto_advertise", "server_auto_join", "client_auto_join"), False),
    "plugin": [{"raw_exec": {"config": {"enabled": True}}}],
    "acl": {"enabled": True},
}
SERVER = {
    "enabled": True,
    "bootstrap_expect": 1,
    "min_heartbeat_ttl": "2s",
    "heartbeat_grace": "5s",
    "raft_multiplier": 1,
}
JOB = """
job "any" {{
  group "any" {{
    {group}
    task "worker" {{
      driver = "raw_exec"
      kill_timeout = "30s"
      env = {env}
      resources {{
        cpu = 100
        memory = {memory}
      }}
    }}
  }}
}}
"""
TOKEN = "00000000-0000-4000-8000-000000000000"
NAMESPACE = "agents"


class Cluster:
    def __init__(self, stack):
        self._stack, self._program, self._agents = stack, shutil.which("nomad"), {}
        self.folder = Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix="nomad-", ignore_cleanup_errors=True))
        )
        self._prefix = stack.enter_context(network())[0].prefix
        # What dwpd finds as `nomad`, which can reach nothing but this cluster.
        command = self.folder / "bin/nomad"
        command.parent.mkdir()
        command.write_text(f'#!/bin/sh\nexec {shlex.join([*self._prefix, self._program])} "$@"\n')
        command.chmod(0o755)
        self._admin = {
            "NOMAD_ADDR": "http://127.0.0.1:4646",
            "NOMAD_TOKEN": TOKEN,
            "NOMAD_NAMESPACE": NAMESPACE,
        }
        self._ports = iter(range(4646, 5000, 10))
        self._start("server", server=SERVER)
        until(lambda: self.nomad("acl", "bootstrap", "-", stdin=TOKEN, expect=None).returncode == 0)
        self.nomad("namespace", "apply", NAMESPACE)
        policy = (PROJECT / "docs/guides/pools.md").read_text().partition("```hcl")[2].partition("```")[0]
        self.nomad("acl", "policy", "apply", "dwpd", "-", stdin=policy)
        token = json.loads(self.nomad("acl", "token", "create", "-policy=dwpd", "-json").stdout)
        self.variables = self._admin | {"NOMAD_TOKEN": token["SecretID"]}
        until(lambda: self.get("operator/keyring/keys"))  # A node that comes sooner rests for half a minute.
        self.add_node("main")

    def _start(self, name, **role):
        folder, port = self.folder / name, next(self._ports)
        folder.mkdir()
        own = {"data_dir": str(folder / "data"), "ports": {"http": port, "rpc": port + 1}}
        (config := folder / "agent.json").write_text(json.dumps(AGENT | own | role))
        argv = [*self._prefix, *CONFINED, self._program, "agent", f"-node={name}", f"-config={config}"]
        environ = {"PATH": os.environ["PATH"], "HOME": str(folder)}
        with (folder / "log").open("w") as log:
            self._agents[name] = psutil.Popen(argv, stdout=log, stderr=log, env=environ)
        self._stack.callback(self.kill_node, name)

    def add_node(self, name):
        self._start(name, client=CLIENT)
        until(lambda: any((node["Name"], node["Status"]) == (name, "ready") for node in self.get("nodes")))

    @contextmanager
    def node_cut_off(self, name):
        """Its agent falls silent, while its tasks go on."""
        self._agents[name].suspend()
        try:
            yield
        finally:
            self._agents[name].resume()

    def kill_node(self, name):
        """As a power cut would: its agent and everything under it."""
        if agent := self._agents.pop(name, None):
            # Each task's executor is a subreaper, so nothing leaves the tree while that lives.
            doomed = set()
            while found := {agent, *agent.children(recursive=True)} - doomed:
                _signal(found, signal.SIGSTOP)
                doomed |= found
            _signal(doomed, signal.SIGKILL)
            agent.wait()

    def nomad(self, *arguments, stdin="", expect=0):
        return run(self.folder / "bin/nomad", *arguments, env=self._admin, stdin=stdin, expect=expect)

    def get(self, path):
        return json.loads(self.nomad("operator", "api", "-X", "GET", f"/v1/{path}").stdout)

    def workers(self):
        """The ids of the allocations that have not ended."""
        return [
            each["ID"] for each in self.get("allocations") if each["ClientStatus"] in ("pending", "running")
        ]

    @contextmanager
    def schedulers_paused(self):
        self.nomad("operator", "scheduler", "set-config", "-pause-eval-broker=true")
        try:
            yield
        finally:
            self.nomad("operator", "scheduler", "set-config", "-pause-eval-broker=false")

    def enter(self, monkeypatch):
        """Make this the cluster of whatever the test starts."""
        monkeypatch.setenv("PATH", str(self.folder / "bin"), prepend=os.pathsep)
        for name, value in self.variables.items():
            monkeypatch.setenv(name, value)

    def job(self, path, *, group="", memory=4096):
        """Write a job template whose workers have the test's environment, and so its scratch HOME."""
        env = {
            name: value for name, value in os.environ.items() if not name.startswith(("NOMAD_", "PYTEST_"))
        }
        path.write_text(JOB.format(group=group, env=json.dumps(env, ensure_ascii=False), memory=memory))
        return str(path)

    def hire(self, template):
        """Start one worker as a pool would, and return the command that reaches it."""
        cluster = Nomad("here", HostSettings(nomad=PoolSettings(job=template)), owner="test")

        async def hire():
            [job] = [job async for job in cluster.start_workers(1)]
            while True:
                [post] = [each for each in await cluster.allocations() if each.job == job]
                if post.state == "running":
                    return cluster.settings_of(post.worker).connect
                assert post.state != "ended", post.reason

        with start_blocking_portal() as portal:
            return portal.call(hire)

    def clear(self):
        for job in self.get("jobs"):
            self.nomad("operator", "api", "-X", "DELETE", f"/v1/job/{job['ID']}?purge=true")


def _signal(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


@contextmanager
def cluster():
    if not shutil.which("nomad"):
        missing_peer("needs Nomad")
    with ExitStack() as stack:
        yield Cluster(stack)
