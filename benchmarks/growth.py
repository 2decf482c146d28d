"""Target 6: long journals and large plans."""

import json
import os
from functools import partial
from itertools import count, islice

from benchmarks.figures import Figure, Unmeasured, command, medians, timed
from benchmarks.workload import Workload
from dwp.record.files.folder import PlanFolder
from dwp.record.format.encoding import compact
from dwp.record.ledger import Ledger


def journals_and_plans(bench):
    yield from _journals(bench)
    yield _plans(bench)


def _journals(bench):
    few, many = bench.size(1_000), bench.size(100_000)
    short, long = _journal_of(few), _journal_of(many)
    os.sync()

    def inspect():
        if f"({many} events)" not in command("dwp", "ledger", "--plan", long.parent, "inspect"):
            raise Unmeasured(f"inspect did not find {many} events")

    def parse():
        return [json.loads(line) for line in long.read_text().splitlines()]

    took = medians({"inspect": partial(timed, inspect), "parse": partial(timed, parse)}, bench.runs(5))
    yield Figure(f"Cold inspect, {many:,} events", took["inspect"], "ms", "json.loads", took["parse"], 3)

    appends = 100 * bench.runs(3)
    took = medians({journal: _appender(journal) for journal in (short, long)}, appends)
    if long.read_bytes().count(b"\n") != many + appends:
        raise Unmeasured(f"not every append reached {long}")
    yield Figure(f"An append, {many:,} events", took[long], "ms", f"at {few:,}", took[short], 1.2)


def _appender(journal):
    ledger = Ledger(PlanFolder(journal.parent))
    return partial(timed, ledger.observe, "One more event.", actor=ledger.actor)


def _journal_of(length):
    """The events of a real run, over and over, each time with other delegations."""
    work = Workload(tasks=4, width=4)
    work.time_dwpd()
    approval, *events = work.events()
    names = {each["delegation_id"] for each in events if each["type"] == "delegation"}

    def repeated():
        yield approval
        for number in count():
            text = json.dumps(events)
            for name in names:
                text = text.replace(name, f"{name}-{number}")
            yield from json.loads(text)

    numbered = (event | {"seq": seq} for seq, event in enumerate(islice(repeated(), length), approval["seq"]))
    (journal := work.folder / "journal.ndjson").write_bytes(b"".join(compact(e) + b"\n" for e in numbered))
    return journal


def _plans(bench):
    few, many = bench.size(200), bench.size(2_000)

    def per_task(tasks):
        return Workload(tasks=tasks, width=4, files=many).time_dwpd() / tasks

    took = medians({tasks: partial(per_task, tasks) for tasks in (few, many)}, bench.runs(1))
    return Figure(f"A task, in a plan of {many:,}", took[many], "ms", f"of {few:,}", took[few], 1.5)
