"""An ordinary user with a scratch HOME and one real agent CLI, which talks to a scripted model.

    with agent_user(CLAUDE, script) as user:
        project.configure(**user.settings())
        project.run()
    assert user.model.requests

Claude Code will not work unattended as root. So under root this user is the account that `.ci/run`
makes. That account may be unable to read the checkout or our Python, so dwpd reaches it as it would
another machine, and sends it the runner.
"""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

from dwp_transports.runner.util.processes import end_marked
from tests.support.scripted_model import ScriptedModel
from tests.support.sshd import CI_ACCOUNT, as_account, ordinary_account
from tests.support.tools import missing_peer

MARKER = "TEST_AGENT_USER"


@contextlib.contextmanager
def agent_user(cli, script, model_address="127.0.0.1"):
    if not (account := ordinary_account()):
        missing_peer(f"root needs the account {CI_ACCOUNT}; .ci/run makes it")
    with (
        tempfile.TemporaryDirectory(prefix="dwpd-agent-") as folder,
        ScriptedModel(script, model_address) as model,
    ):
        user = AgentUser(cli, model, account, Path(folder).resolve())
        try:
            yield user
        finally:
            end_marked(MARKER, str(user.folder), grace_s=0)


class AgentUser:
    """The user may write anything under `home`, and can read nothing under pytest's own folders.

    `variables` are what the CLI needs from its environment. A test may change them before it starts one.
    """

    def __init__(self, cli, model, account, folder):
        self.cli, self.model, self.account, self.folder = cli, model, account, folder
        self.home = folder / "home"
        folder.chmod(0o755)
        self._install()
        (self.home / "tmp").mkdir(parents=True)
        (self.home / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.invalid\n")
        self.variables = {**cli.point_at(model.url, self.home), MARKER: str(folder)}
        self.hand_over()

    def hand_over(self):
        """Give the user whatever the test has put under `home`."""
        for path in [self.home, *self.home.rglob("*")]:
            os.lchown(path, self.account.pw_uid, -1)

    def prefix(self, *, as_root=False):
        """The words that run a command as this user, with nothing of our environment but PATH."""
        assignments = [f"{name}={value}" for name, value in self._environment().items()]
        return [*([] if as_root else as_account(self.account)), "env", "-i", *assignments]

    def settings(self, **agent):
        """The settings of dwpd that make this user its only host, and this CLI its agent."""
        connect = [*self.prefix(), "sh", "-c", 'cd && exec "$@"', "login"]
        return {
            "hosts": {"user": {"connect": connect, "ak": "builtin"}},
            "agent": {"kind": self.cli.name, "env": list(self.variables), **agent},
        }

    def over_ssh(self, sshd):
        """The setting `hosts` that reaches this user, with its home and its CLI, through an SSH server."""
        sshd.on_login(**self._environment())
        return {"far": sshd.entry()}

    def _environment(self):
        path = f"{self.folder / 'bin'}{os.pathsep}{os.environ['PATH']}"
        basics = {"HOME": self.home, "PATH": path, "TMPDIR": self.home / "tmp", "GIT_CONFIG_NOSYSTEM": 1}
        return basics | self.variables

    def _install(self):
        program = self.cli.program()
        if self.account.pw_uid != os.getuid():
            modules = [each for each in program.parents if each.name == "node_modules"][-1]
            shutil.copytree(modules, self.folder / modules.name, symlinks=True, copy_function=_link_or_copy)
            program = self.folder / program.relative_to(modules.parent)
        (self.folder / "bin").mkdir()
        (self.folder / "bin" / self.cli.name).symlink_to(program)


def _link_or_copy(source, target):
    try:
        os.link(source, target)
    except OSError:  # They are on different file systems.
        shutil.copy2(source, target)
