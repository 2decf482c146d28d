"""Each reader, given a good file with damage in it, reads what is written or refuses it by name."""

import json
from copy import deepcopy
from functools import reduce
from operator import getitem

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dwp.errors import DwpError
from dwp.plan import limits
from dwp.plan.outcomes import closure_report
from dwp.record.errors import JournalDamaged
from dwp.record.files.snapshot import snapshot
from dwp.record.format.contract import load_contract
from dwp.record.format.encoding import compact, pretty
from dwp.record.format.events import journal_problems
from dwp.record.format.generations import GENERATIONS
from dwp.record.rules.contract_rules import draft_problems, warnings
from dwp.supervisor.settings import load_settings
from dwp_addons.config import read_config
from tests.support.events import PAYLOADS, event
from tests.support.ledgers import AGENT, NAME, Plan, draft

# Every example writes its file afresh, so one scratch folder serves them all.
quick = settings(max_examples=120, suppress_health_check=[HealthCheck.function_scoped_fixture])

JUNK = [..., None, True, -1, 1.5, 10**400, "", "x", "\x00", "\udcff", [], [None], [[]], {}, {"x": {}}]
SCRAPS = [b"", b"\n", b"\r", b"\x00", b"\xff", b"\xef\xbb\xbf", b'"', b",", b"}", b"[", b"9", b"e999", b"\\"]
CONFIG = {
    "addons": {"agentkit": {"enabled": True, "version": "v1.2.0", "note": "why"}},
    "host": {"meter_spend": True},
    "benchmark": {"enabled": True},
    "decisions": {"debate": "off"},
    "dwpd": {
        "agent": {"kind": "codex", "profiles": ["@work"], "timeout_s": 60, "env": ["MY_TOKEN"]},
        "fan_out": 3,
        "invariants": {"INV-x": "true"},
        "tasks": {"T-a": {"transport": "interactive", "host": "mini"}},
        "commands": {"script": ["sh", "agent.sh"]},
        "hosts": {
            "local": {"slots": 2, "ak": "builtin", "path": ["~/bin"], "dir": "~/runs"},
            "mini": {"ssh": "me@mini.invalid:22", "ssh_config": "~/ssh", "silence_s": 5},
            "pod": {"connect": ["env", "--"]},
        },
    },
}


@st.composite
def garbled(draw, data):
    """`data` cut short, or with up to three stretches replaced."""
    places = st.sampled_from(range(len(data)))
    if draw(st.integers(0, 4)) == 4:
        return data[: draw(places)]
    edits = st.tuples(places, st.sampled_from([0, 1, 8]), st.sampled_from(SCRAPS))
    for at, length, scrap in draw(st.lists(edits, min_size=1, max_size=3)):
        data = data[:at] + scrap + data[at + length :]
    return data


def places_in(value, above=()):
    for step in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield (*above, step)
        yield from places_in(value[step], (*above, step))


def with_junk(document):
    """Every copy of `document` with one value replaced by junk, or removed."""
    for *above, last in places_in(document):
        for junk in JUNK:
            copy = deepcopy(document)
            holder = reduce(getitem, above, copy)
            if junk is ...:
                del holder[last]
            else:
                holder[last] = junk
            yield copy


def as_written(data):
    return json.loads(data.decode("utf-8-sig"))


@quick
@given(data=garbled(pretty(draft())))
def test_a_garbled_contract_is_read_as_written_or_refused(tmp_path, data):
    file = tmp_path / "contract.json"
    file.write_bytes(data)
    try:
        contract = load_contract(file)
    except DwpError as error:
        assert str(file) in str(error)
    else:
        assert contract.document == as_written(data)
        assert all(draft_problems(contract) + warnings(contract))


def is_within(read, written):
    if isinstance(read, dict):
        return all(key in written and is_within(value, written[key]) for key, value in read.items())
    return read == written and isinstance(read, bool) == isinstance(written, bool)


def check_settings(home, data):
    file = home / ".dwp/config.json"
    file.parent.mkdir(exist_ok=True)
    file.write_bytes(data)
    # The standard's own keys never stop a command: a broken file is one warning.
    config = read_config(None)
    assert not config.user.problem or len(config.warnings) == 1
    try:
        loaded, warned = load_settings(None)
    except DwpError as error:
        assert str(file) in str(error)
    else:
        read, written = loaded.model_dump(exclude_unset=True), as_written(data).get("dwpd", {})
        assert is_within(read, written)
        assert read == written or warned


@quick
@given(data=garbled(compact(CONFIG)))
def test_garbled_settings_are_read_as_written_or_refused(home, data):
    check_settings(home, data)


def test_junk_in_any_setting_is_read_as_written_or_refused(home):
    for document in with_junk(CONFIG):
        check_settings(home, compact(document))


HISTORY = [event(name, seq=seq, plan=NAME) for seq, name in enumerate(PAYLOADS, 1)]


@pytest.fixture
def plan(tmp_path):
    spend = {"id": "spend_usd", "limit": 9.5, "unit": "USD", "enforcement": "advisory"}
    document = draft(schema=GENERATIONS[8].contract_url, resource_envelope={"limits": [spend]})
    return Plan(tmp_path, git=False).materialized(document)


@quick
@given(data=garbled(b"".join(compact(each) + b"\n" for each in HISTORY[:4])))
def test_a_garbled_journal_loses_no_byte_and_gains_no_event(plan, data):
    for kept in plan.path.glob("journal-torn-*"):
        kept.unlink()
    plan.journal.write_bytes(data)
    try:
        ledger = plan.ledger()
    except JournalDamaged as error:
        assert "journal.ndjson, line " in str(error)
        assert plan.journal.read_bytes() == data
        return
    read = list(ledger.state.events)
    ledger.observe("after", actor=AGENT)
    whole = data.removesuffix(b"".join(kept.read_bytes() for kept in plan.path.glob("journal-torn-*")))
    assert plan.journal.read_bytes().startswith(whole)
    assert read == [as_written(line) for line in whole.split(b"\n") if line.strip()]


# Values with which more of an event's fields are read.
READ_FURTHER = [
    ("adaptation", {"resource_impact": {"declared": 1.5, "unit": "USD"}}),
    ("amendment", {"original_criterion": "AC-b"}),
    ("gate_run", {"exit_code": 0}),
    ("observation", {"statement": "CONSENT: publishing"}),
    ("reconciliation", {"trigger": "AC-a"}),
]


@pytest.mark.parametrize(("name", "changes"), [*((name, {}) for name in PAYLOADS), *READ_FURTHER])
def test_junk_in_any_field_of_an_event_is_refused_or_harmless(plan, name, changes):
    contract = plan.ledger().state.contract
    earlier = [*HISTORY[:2], event("reconciliation", seq=3, plan=NAME, trigger="AC-b")]
    before = b"".join(compact(each | {"contract_id": contract.id}) + b"\n" for each in earlier)
    for damaged in with_junk(event(name, seq=4, plan=NAME, contract_id=contract.id, **changes)):
        plan.journal.write_bytes(before + compact(damaged) + b"\n")
        try:
            state = plan.ledger().state
        except JournalDamaged as error:
            assert "journal.ndjson, line 4: " in str(error)
            assert journal_problems([damaged], contract), damaged
        else:
            assert state.events[-1] == damaged
            assert compact(closure_report(state))
            assert compact(snapshot(state))
            assert all(compact(row.as_json()) for row in limits.report(state, limits.Meters(["meter_spend"])))
