"""A stand-in for the reference pack as a writer: its lock protocol and its append, races included.

It shares no code with `dwp`. Each step is a method, so that a test can interleave two writers.
"""

import json
import os
import shutil
import time
from contextlib import nullcontext

STALE_AFTER_S = 900


def _now():
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


class PackWriter:
    def __init__(self, plan):
        self.plan = plan
        self.lock = plan / ".ledger.lock"
        self.journal = plan / "journal.ndjson"

    def acquire(self, while_judging=nullcontext):
        """Two attempts and no waiting. `while_judging` wraps the look at another's lock and its removal."""
        for _ in range(2):
            try:
                self.lock.mkdir()
            except FileExistsError:
                with while_judging():
                    if self._is_held():
                        return False
                    self.release()
            else:
                self.sign()
                return True
        return False

    def sign(self, age_s=0):
        pid = os.getpid()
        owner = {
            "epoch_ts": time.time() - age_s,
            "host": os.uname().nodename,
            "identity": f"dwp-ledger/6.0 pid:{pid}",
            "pid": pid,
            "ts": _now(),
        }
        (self.lock / "owner.json").write_text(json.dumps(owner, sort_keys=True))

    def release(self):
        """Whoever owns it."""
        shutil.rmtree(self.lock, ignore_errors=True)

    def load(self):
        data = self.journal.read_bytes()
        self._size, self._events = len(data), [json.loads(line) for line in data.splitlines()]

    def is_unchanged(self):
        """The collision check, which the pack makes before an operation and not again after its gate."""
        return self.journal.stat().st_size == self._size

    def append(self, statement):
        archived = [int(path.stem.split("-")[-1]) for path in self.plan.glob("journal-archive-*.ndjson")]
        event = {key: self._events[-1][key] for key in ("schema", "plan", "contract_id")} | {
            "type": "observation",
            "seq": 1 + max([each["seq"] for each in self._events] + archived),
            "ts": _now(),
            "actor": {"kind": "agent", "identity": "pack"},
            "statement": statement,
            "trust": "asserted",
        }
        with self.journal.open("ab") as file:
            file.write(json.dumps(event, sort_keys=True, separators=(",", ":")).encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())
        return event

    def _is_held(self):
        try:
            owner = json.loads((self.lock / "owner.json").read_text())
            if time.time() - float(owner["epoch_ts"]) > STALE_AFTER_S:
                return False
        except (OSError, ValueError, KeyError, TypeError):
            return False
        pid = owner.get("pid")
        if not isinstance(pid, int) or pid == os.getpid():
            return True
        if pid <= 0:
            return False
        try:
            os.kill(pid, 0)
        except OSError as error:
            return isinstance(error, PermissionError)
        return True
