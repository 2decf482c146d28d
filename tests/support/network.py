"""Network namespaces of a test's own: a hub, and machines that are each wired to it."""

import os
import shutil
import subprocess
from contextlib import ExitStack, contextmanager

from tests.support.tools import missing_peer, run


class Namespace:
    """It lasts as long as the process that holds it, so nothing outlives a test that is killed."""

    def __init__(self, stack):
        holder = subprocess.Popen(
            ["unshare", "--net", "sh", "-c", "echo; exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={"PATH": os.environ["PATH"]},
        )
        stack.enter_context(holder).stdout.readline()
        self.pid = holder.pid
        self.prefix = ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]
        self.ip("link set lo up")

    def ip(self, words):
        run(*self.prefix, "ip", *words.split(), expect=0)


class Machine(Namespace):
    def __init__(self, stack, hub, number):
        super().__init__(stack)
        self.address, self._hub = f"10.77.{number}.2", hub
        hub.ip(f"link add wire{number} type veth peer name wire netns {self.pid}")
        for side, device, end in (hub, f"wire{number}", 1), (self, "wire", 2):
            side.ip(f"address add 10.77.{number}.{end}/24 dev {device}")
            side.ip(f"link set {device} up")

    def partition(self):
        """Its packets vanish, so neither end is told."""
        self.ip(f"route add blackhole {self.address[:-1]}1")

    def heal(self):
        self.ip(f"route del blackhole {self.address[:-1]}1")


@contextmanager
def network(machines=0):
    if not all(map(shutil.which, ("ip", "unshare"))) or run("unshare", "--net", "true").returncode:
        missing_peer("needs iproute2, and the right to make network namespaces")
    with ExitStack() as stack:
        hub = Namespace(stack)
        yield hub, [Machine(stack, hub, number) for number in range(machines)]
