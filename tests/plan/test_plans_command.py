"""`dwp plans`."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from dwp.cli.dwp import main
from dwp.record.files.catalogue import allocate_plan


@pytest.fixture
def plans(tmp_path, monkeypatch, capsys):
    def call(words, expect=0):
        monkeypatch.setattr("sys.argv", ["dwp", "plans", "--plans-dir", str(tmp_path / "p"), *words.split()])
        with pytest.raises(SystemExit) as end:
            main()
        printed = capsys.readouterr()
        assert end.value.code == expect, printed
        return (printed.err if expect else printed.out).strip()

    return call


def test_plans_are_numbered_listed_and_found_and_no_number_is_used_again(plans, tmp_path):
    assert plans("list") == ""
    first = plans("allocate add_search")
    plans("allocate drop_cache")
    (tmp_path / "p" / "PLAN_002_drop_cache").rmdir()
    last = plans("allocate fix_login")

    assert plans("list").split() == ["PLAN_001_add_search", "PLAN_003_fix_login"]
    assert [plans(f"resolve {each}") for each in ("01", "add_search", "latest")] == [first, first, last]
    assert "matches no plan" in plans("resolve " + "9" * 5000, expect=2)


def test_a_bad_slug_or_counter_is_refused_and_makes_no_plan(plans, tmp_path):
    for words in ("one", "../a_b", "A_b", "a_b_c_d_e --max-words 4"):
        assert "slug" in plans(f"allocate {words}", expect=2)
    (tmp_path / "p").mkdir()
    counter = tmp_path / "p" / ".next-plan-id"
    for text in ("", "0", "-3", "seven"):
        counter.write_text(text)
        assert ".next-plan-id" in plans("allocate a_b", expect=2)
    assert plans("list") == ""

    counter.write_bytes(b"\xef\xbb\xbf7\r\n")
    assert plans("allocate a_b").endswith("PLAN_007_a_b")


def test_concurrent_allocations_get_distinct_numbers(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        made = pool.map(lambda each: allocate_plan(tmp_path, f"plan_{each}"), range(16))
    assert sorted(int(plan.name.split("_")[1]) for plan in made) == list(range(1, 17))
