"""Taking measurements, and the table that shows them."""

import statistics
import subprocess
import time
from typing import NamedTuple

from rich import box
from rich.console import Console
from rich.table import Table

PER_SECOND = {"ms": 1000, "s": 1}


class Unmeasured(Exception):
    """A side is missing, failed or gave a wrong result, so its time would mean nothing."""


class Figure(NamedTuple):
    """`most` is the highest ratio to the peer that meets the target. Without it, the row only informs."""

    name: str
    value: float
    unit: str
    peer: str = ""
    peer_value: float | None = None
    most: float | None = None

    def cells(self):
        if self.peer_value is None:
            return self.name, self._shown(self.value)
        ratio = self.value / self.peer_value
        cells = self.name, self._shown(self.value), f"{self.peer}: {self._shown(self.peer_value)}"
        if self.most is None:
            return *cells, f"{ratio:.2f}"
        return *cells, f"{ratio:.2f}", f"<= {self.most:.3g}", "met" if ratio <= self.most else "MISSED"

    def _shown(self, value):
        value *= PER_SECOND.get(self.unit, 1)
        return f"{value:,.{0 if value >= 100 or isinstance(value, int) else 2}f} {self.unit}"


def command(*argv, **options):
    """Run a command as a user would, in a new process, and return what it printed."""
    words = [str(word) for word in argv]
    done = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options)
    if done.returncode:
        output = (done.stdout + done.stderr)[-2000:]
        raise Unmeasured(f"`{' '.join(words)[:200]}` exited {done.returncode}:\n{output}")
    return done.stdout


def timed(work, *arguments, **options):
    began = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - began


def medians(sides, runs):
    """Each side returns its seconds. They take turns, so that a slow spell of the machine falls on all."""
    rounds = [{name: measure() for name, measure in sides.items()} for _ in range(runs)]
    return {name: statistics.median(each[name] for each in rounds) for name in sides}


def print_table(rows):
    table = Table("#", "Measure", "Figure", "Peer or floor", "Ratio", "Target", "Verdict", box=box.MARKDOWN)
    for target, figure in rows:
        table.add_row(str(target), *figure.cells())
    Console(width=200, markup=False).print(table)
