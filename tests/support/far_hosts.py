"""Hosts that share nothing with the controller but this machine, behind links that a test can cut."""

from contextlib import suppress

import psutil

from tests.support.tools import until

# The pid is written first, so a link that `cut` does not find is sure to see that the host is down.
LINK = 'cd "$1"; shift; echo $$ > pid; [ ! -e down ] || { echo "no route" >&2; exit 255; }; exec "$@"'


class FarHost:
    def __init__(self, folder, **settings):
        self.folder = folder
        folder.mkdir()
        connect = ["sh", "-c", LINK, "link", str(folder)]
        self.settings = {"connect": connect, "dir": str(folder / "state"), "ak": "builtin", **settings}

    def link(self):
        pid = self.folder / "pid"
        return psutil.Process(int(until(lambda: pid.exists() and pid.read_text())))

    def keep_down(self):
        (self.folder / "down").touch()

    def cut(self):
        self.keep_down()
        with suppress(psutil.NoSuchProcess):
            self.link().kill()

    def restore(self):
        (self.folder / "down").unlink()


def far_hosts(project, **hosts):
    """Make these the project's hosts. Each keyword is a name, with that host's further settings."""
    made = {name: FarHost(project.signals / f"host-{name}", **settings) for name, settings in hosts.items()}
    project.configure(hosts={name: host.settings for name, host in made.items()})
    return made.values()
