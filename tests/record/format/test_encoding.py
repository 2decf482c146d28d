import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dwp.record.format.encoding import (
    MAX_DEPTH,
    UnreadableJson,
    compact,
    parse_json,
    pretty,
    read_json,
    sha256_hex,
    timestamp,
)
from tests.support.tools import sample

values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=10,
)


def test_the_compact_form_sorts_escapes_and_keeps_integers_apart_from_floats():
    value = {"b": [1.0, 1e2, 0.00001, 1e16, 10, -0.0, 0.0001, 1e15], "a": "é/😀\x7f\t", "Z": None}
    assert compact(value) == (
        rb'{"Z":null,"a":"\u00e9/\ud83d\ude00\u007f\t",'
        rb'"b":[1.0,100.0,1e-05,1e+16,10,-0.0,0.0001,1000000000000000.0]}'
    )
    assert sha256_hex(compact(value)) == "97a64eb8bb25f849a4d9c35210b9c608256051f0eea0d5c3e32951e68d572add"


def test_the_pretty_form_has_one_member_a_line_and_a_final_line_feed():
    assert pretty({"b": [], "a": ["é"]}) == b'{\n  "a": [\n    "\\u00e9"\n  ],\n  "b": []\n}\n'


def test_the_reference_files_encode_again_to_the_same_bytes():
    for name in ["contract-minimal-v7.json", "manifest-v7.json", "state-blocked-v8.json"]:
        path = sample(f"record-layer/{name}")
        assert pretty(read_json(path, limit=10_000)) == path.read_bytes()
    journal = sample("record-layer/journal-delegation-v7.ndjson").read_bytes()
    assert b"".join(compact(parse_json(line, source="x")) + b"\n" for line in journal.splitlines()) == journal


@given(values)
def test_both_forms_read_back_as_the_same_compact_bytes(value):
    for form in (compact, pretty):
        assert compact(parse_json(form(value), source="x")) == compact(value)


def test_a_bom_crlf_and_raw_utf8_change_nothing(tmp_path):
    path = tmp_path / "saved on Wîndows.json"
    path.write_bytes('\ufeff{\r\n  "a": "é"\r\n}\r\n'.encode())
    assert read_json(path, limit=path.stat().st_size) == {"a": "é"}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is empty"),
        (b'{\n"a" 1}', "line 2, column 5"),
        (b'{"a": 1, "b": 2, "b": 3}', "the key 'b' is repeated"),
        (b'{"a": [{"b": NaN}]}', r"a\[0\]\.b is nan; write a finite number"),
        (b"[1e999]", "is inf; write a finite number"),
        ("{}".encode("utf-16"), "save it as UTF-8"),
        (b"[" * (MAX_DEPTH + 1) + b"]" * (MAX_DEPTH + 1), "nested more than 64"),
        (b"[" * 100_000, "nested more than 64"),
        (b" " * 100_001, "over the limit of 100,000 bytes"),
        (None, "No such file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unreadable_file_is_named_with_the_cause(tmp_path, data, message):
    path = tmp_path / "bad.json"
    if data is not None:
        path.write_bytes(data)
    with pytest.raises(UnreadableJson, match=message) as caught:
        read_json(path, limit=100_000)
    assert str(path) in str(caught.value)


def test_nan_is_never_written():
    for form in (compact, pretty):
        with pytest.raises(ValueError, match="Out of range"):
            form(json.loads("[NaN]"))


def test_timestamps_are_whole_seconds_in_utc():
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", timestamp())
