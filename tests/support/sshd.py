"""An SSH server with scratch keys, on which an ordinary user logs in to a scratch HOME.

    with Sshd("one", address="10.9.0.2", prefix=["ip", "netns", "exec", "one"]) as sshd:
        hosts = {"one": sshd.entry(slots=2)}
        sshd.restart()

It is OpenSSH where that is installed, and otherwise a stand-in on asyncssh.
"""

import json
import os
import pwd
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import asyncssh
import psutil

from dwp_transports.runner.util.processes import end_marked
from tests.support.tools import free_port, is_listening, missing_peer, run, until

SSHD = "/usr/sbin/sshd"
CI_ACCOUNT = "dwpd-test"


def ordinary_account():
    """Ourselves or, for root, the account that .ci/run makes for this. None if there is none."""
    if os.getuid():
        return pwd.getpwuid(os.getuid())
    return next((each for each in pwd.getpwall() if each.pw_name == CI_ACCOUNT), None)


def as_account(account):
    """The words that run a command as the account that `ordinary_account` gave."""
    ids = f"--reuid={account.pw_uid}", f"--regid={account.pw_gid}"
    return [] if os.getuid() else ["setpriv", *ids, "--clear-groups"]


def has_openssh():
    return Path(SSHD).exists() and ordinary_account() is not None


def need_openssh():
    if not has_openssh():
        missing_peer(f"needs {SSHD} and, for root, the account {CI_ACCOUNT}")


def new_key(file, algorithm="ssh-ed25519"):
    """Write a private key, and return its public half."""
    key = asyncssh.generate_private_key(algorithm)
    file.touch(mode=0o600)
    key.write_private_key(file)
    return key.export_public_key().decode().strip()


@contextmanager
def ssh_agent(path, *keys):
    """An agent that listens on the socket `path` and holds `keys`."""
    with subprocess.Popen(["ssh-agent", "-D", "-a", path]) as agent:
        try:
            until(lambda: is_listening(path))
            run("ssh-add", *keys, env={"SSH_AUTH_SOCK": str(path)}, expect=0)
            yield
        finally:
            agent.terminate()


class Sshd:
    """The far user may read and write anything under `home`, and nothing under pytest's own folders."""

    def __init__(self, alias="far", *, address="127.0.0.1", port=None, prefix=()):
        if prefix or os.environ.get("CI"):
            need_openssh()
        self.alias, self.address, self.prefix = alias, address, [str(word) for word in prefix]
        self.real = has_openssh()
        self.account = ordinary_account() if self.real else pwd.getpwuid(os.getuid())
        self.port = port or (2222 if prefix else free_port(address))
        self.folder = Path(tempfile.mkdtemp(prefix="dwpd-sshd-")).resolve()
        self.folder.chmod(0o755)
        self.home = self.folder / "home"
        self.home.mkdir()
        self.hand_over(self.home)
        self.identity, self.known_hosts = self.folder / "identity", self.folder / "known_hosts"
        self.config, self.log = self.folder / "ssh_config", self.folder / "log"
        (self.folder / "authorized_keys").write_text(new_key(self.identity) + "\n")
        self.known_hosts.write_text(f"[{address}]:{self.port} {self.change_host_key()}\n")
        self.config.write_text(self.stanza())
        self.on_login()
        self._process = None

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        end_marked("TEST_SSHD", str(self.folder), grace_s=0)
        shutil.rmtree(self.folder, ignore_errors=True)

    def entry(self, **settings):
        """This host as an entry of the setting `hosts`."""
        return {"ssh": self.alias, "ssh_config": str(self.config), "ak": "builtin", **settings}

    def stanza(self, **options):
        """This host as a block of an SSH configuration. An option set to None is left out."""
        usual = {"Hostname": self.address, "Port": self.port, "User": self.account.pw_name}
        usual |= {"IdentityFile": self.identity, "UserKnownHostsFile": self.known_hosts}
        chosen = usual | {"GlobalKnownHostsFile": "/dev/null"} | options
        return f"Host {self.alias}\n" + "".join(
            f"  {name} {value}\n" for name, value in chosen.items() if value is not None
        )

    def on_login(self, script="", **variables):
        """Have each later login export `variables` and run `script`. It always prints some noise."""
        variables = {"HOME": self.home, "TEST_SSHD": self.folder, "GIT_CONFIG_NOSYSTEM": 1, **variables}
        lines = [f"export {name}={shlex.quote(str(value))}" for name, value in variables.items()]
        lines += ['cd "$HOME"', r"printf 'Welcome \377'; echo 'You have no mail' >&2", script]
        (self.folder / "login").write_text("\n".join([*lines, 'eval "exec $SSH_ORIGINAL_COMMAND"\n']))

    def hand_over(self, path):
        os.chown(path, self.account.pw_uid, -1)

    def change_host_key(self, algorithm="ssh-ed25519"):
        """Takes effect at the next start."""
        (file := self.folder / "host_key").unlink(missing_ok=True)
        public = new_key(file, algorithm)
        self.hand_over(file)
        return public

    def start(self):
        argv = self._openssh() if self.real else self._stand_in()
        with self.log.open("w") as log:
            self._process = subprocess.Popen(
                [*self.prefix, *argv], stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd="/"
            )
        until(lambda: "Server listening" in self.log.read_text() or self._process.poll() is not None)
        assert self._process.poll() is None, self.log.read_text()

    def stop(self):
        """End the server and its connections, but not what they started."""
        if self._process and self._process.poll() is None:
            for each in self.processes():
                with suppress(psutil.NoSuchProcess):
                    each.kill()
            self._process.wait()

    def restart(self):
        self.stop()
        self.start()

    def processes(self):
        """The listener first, then the processes that hold its connections."""
        found = [psutil.Process(self._process.pid)]
        for each in found[0].children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                found += [each] if each.name().startswith("sshd") else []
        return found

    def _openssh(self):
        options = {
            "ListenAddress": f"[{self.address}]:{self.port}",
            "HostKey": self.folder / "host_key",
            "AuthorizedKeysFile": self.folder / "authorized_keys",
            "AuthenticationMethods": "publickey",
            "ForceCommand": f"exec sh {self.folder}/login",
            "SetEnv": f"HOME={self.home}",  # Or the login shell would read the account's own files.
            "PermitUserRC": "no",
            "StrictModes": "no",
            "PidFile": "none",
            "MaxSessions": 2,
            "LogLevel": "VERBOSE",
        }
        file = self.folder / "sshd_config"
        file.write_text("".join(f"{name} {value}\n" for name, value in options.items()))
        # Run by the account itself, sshd needs no system folder and can let no one else in.
        return [*as_account(self.account), SSHD, "-D", "-e", "-f", file]

    def _stand_in(self):
        where = json.dumps([str(self.folder), self.address, self.port])
        return [sys.executable, "-I", Path(__file__).with_name("stand_in_sshd.py"), where]
