"""`make fuzz`: give each parser damaged input for a while, and stop at the first fault."""

import argparse
import time
from pathlib import Path
from random import Random
from tempfile import mkdtemp

from tests.fuzz.mutation import mutated
from tests.fuzz.targets import TARGETS

SLOW_S = 5


def fuzz(name, seconds):
    target, seeds = TARGETS[name]
    random, tried, until = Random(), 0, time.process_time() + seconds
    while (began := time.process_time()) < until:
        data = mutated(random.choice(seeds), random)
        try:
            target(data)
            assert time.process_time() - began < SLOW_S, "the parser is too slow"
        except BaseException as error:  # Ctrl-C is what ends a hang, and its input matters too.
            (kept := Path(mkdtemp(), name)).write_bytes(data)
            error.add_note(f"The input is in {kept}")
            raise
        tried += 1
    return tried


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=TARGETS)
    parser.add_argument("--seconds", type=float, default=60, help="of CPU time for each parser")
    arguments = parser.parse_args()
    for name in [arguments.only] if arguments.only else TARGETS:
        print(f"{name}: {fuzz(name, arguments.seconds):,} inputs, no fault", flush=True)
