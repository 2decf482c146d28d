"""A short, seeded round of `make fuzz`, and the inputs with which longer rounds found faults."""

import json
from random import Random

import pytest

from dwp.cli.dwpd.web.diffs.patch import files_in
from dwp.control import messages
from dwp.errors import DwpError
from dwp.record import notes
from dwp.record.format.stored import stored_problem
from tests.fuzz.mutation import mutated
from tests.fuzz.seeds import CONTRACT
from tests.fuzz.targets import TARGETS, acp_turn
from tests.support.events import event


@pytest.mark.parametrize("name", TARGETS)
def test_damaged_input_is_read_or_refused(name):
    (target, seeds), random = TARGETS[name], Random(0)
    for data in [*seeds, *(mutated(random.choice(seeds), random) for _ in range(200))]:
        target(data)


@pytest.mark.parametrize(
    "junk", ["-1", "NaN", "1e999", "9" * 400, '"many"', "true", "[]"], ids=lambda junk: junk[:6]
)
@pytest.mark.parametrize("figure", ["tokens", "cost_usd"])
def test_a_figure_that_is_no_amount_leaves_usage_unknown(figure, junk):
    assert notes.read_usage(f'{{"{figure}": 3}}') == {figure: 3}
    assert notes.read_usage(f'{{"{figure}": {junk}}}') is None


def test_an_acp_agent_cannot_nest_a_message_too_deeply_to_be_answered():
    for depth in range(800, 1000):
        acp_turn(b'{"method": "unknown", "id": %s%s}' % (b"[" * depth, b"]" * depth))


def test_a_hold_until_a_time_that_no_calendar_has_is_not_timed():
    assert notes.read_held(f"tree abc try 1 until {'9' * 400}.0").until is None


def test_evidence_that_is_no_path_is_damage():
    damaged = event("observation", plan=CONTRACT.plan, evidence_path=["file"])
    assert "`evidence_path` to be a string" in stored_problem(damaged, CONTRACT, after_seq=0)


@pytest.mark.parametrize(
    ("quoted", "path"), [(r"\303\251\t\"\\n", 'é\t"\\n'), (r"\x\N{\u", r"\x\N{\u"), ("a\\", "a\\")]
)
def test_only_the_escapes_that_git_writes_are_undone_in_a_name(quoted, path):
    assert files_in(f'diff --git a/a b/b\nrename to "{quoted}"\n')[0].path == path


def test_a_hunk_at_an_impossible_line_is_shown_as_a_note():
    (file,) = files_in(f"diff --git a/a b/a\n@@ -{'9' * 5000} +1 @@\n+new\n")
    assert (file.lines[0].kind, file.lines[-1].text) == ("note", "new")


def test_an_offset_past_any_file_is_a_bad_request():
    request = {"version": 1, "op": "logs", "plan": "/plan", "id": "run", "offset": 10**30}
    with pytest.raises(DwpError, match=r"bad request: logs\.offset"):
        messages.parse(json.dumps(request).encode())
