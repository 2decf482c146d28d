"""The journal's strings are stored, so each is pinned here as the release wrote it."""

from dwp.record import notes
from dwp.record.vocabulary import Cause


def test_the_notes_of_a_run_and_its_evidence():
    assert notes.read_cause("usage_limit: try at 5: 00") is Cause.USAGE_LIMIT
    assert notes.read_cause("its host has lost its files") is None
    assert notes.read_host(notes.target("pool/w1", pane="p:2")) == "pool/w1"
    assert notes.read_gated_run({"note": "commit c tree t from a-1"}) == "a-1"
    assert notes.read_gated_run({"note": "candidate from a-1"}) == "a-1"
    carried = {"note": "tree abc judged by command ba7816bf8f01, carried forward from seq 3"}
    assert notes.read_stamp(carried) == notes.Stamp.of("abc", "abc")
    assert notes.read_stamp({"note": "tree surgery"}) is None
