import os
from pathlib import Path

import pytest

from dwp.errors import DwpError
from dwp.record.files.catalogue import list_plans, resolve_plan
from dwp.record.files.folder import PlanFolder, PlanNotFound, UnusablePlan
from dwp.record.format.encoding import pretty, sha256_hex, write_atomic
from dwp.record.format.generations import schema_url
from tests.support.contracts import contract, task

PLAN = "PLAN_001_add_search"


@pytest.fixture
def folder(tmp_path):
    path = tmp_path / "my répo" / ".dwp" / "plans" / PLAN
    path.mkdir(parents=True)
    return PlanFolder(path)


def store(path, revision):
    chain = {"revision": revision, "parent_contract_id": "ab" * 32} if revision > 1 else {}
    path.parent.mkdir(exist_ok=True)
    write_atomic(path, pretty(contract(PLAN, [task("T-a", surface="a", check="true")], **chain)))


def test_a_plan_is_named_by_its_folder_or_a_file_in_it(folder, monkeypatch):
    (folder.path / "README.md").touch()
    monkeypatch.chdir(folder.path)
    for argument in [".", "README.md", f"../{PLAN}/", folder.path]:
        assert PlanFolder.at(Path(argument)) == folder
    (folder.dwp_root / "config.json").touch()
    for argument in ["missing.md", "../../config.json"]:
        with pytest.raises(PlanNotFound, match="is not a plan folder"):
            PlanFolder.at(Path(argument))


def test_the_repository_is_the_one_that_holds_the_dwp_folder_even_as_a_link(folder, tmp_path):
    (tmp_path / ".dwp").symlink_to(folder.dwp_root)
    assert folder.repo_root == tmp_path / "my répo"
    assert PlanFolder(tmp_path / ".dwp" / "plans" / PLAN).repo_root == tmp_path
    assert PlanFolder(tmp_path / "loose" / PLAN).repo_root == tmp_path / "loose"


def test_the_highest_revision_is_live_and_the_stamp_follows_it(folder):
    stamps = [folder.contract_stamp()]
    for name, revision in [("contract.json", 1), ("contracts/contract.r9.json", 9), ("contracts/a.json", 10)]:
        store(folder.path / name, revision)
        assert folder.live_contract().revision == revision
        stamps.append(folder.contract_stamp())
    assert len(set(stamps)) == 4

    store(folder.path / "contracts" / ".contract.r11.json.pending", 11)
    assert (folder.live_contract().revision, folder.contract_stamp()) == (10, stamps[-1])

    (folder.path / "contracts" / "contract.r9.json").write_text("{")
    assert folder.contract_stamp() != stamps[-1]
    with pytest.raises(DwpError, match=r"contract\.r9\.json is not valid JSON"):
        folder.live_contract()


def test_a_plan_without_a_contract_is_refused_with_the_reason(folder):
    with pytest.raises(UnusablePlan, match=r"has no contract\.json; materialize"):
        folder.live_contract()
    (folder.path / "manifest.json").write_bytes(pretty({"schema": schema_url("plan-manifest", 5)}))
    with pytest.raises(UnusablePlan, match=r"v5 or older.*migrate"):
        folder.live_contract()


def test_the_plan_digest_joins_the_top_level_markdown_in_name_order(folder):
    with pytest.raises(UnusablePlan, match="no markdown"):
        folder.plan_digest()
    (folder.path / "folder.md").mkdir()
    files = {"README.md": b"c\r\n", "2.x.md": b"b", "10.x.md": b"a", "a.MD": b"-", "folder.md/a.md": b"-"}
    for name, data in files.items():
        (folder.path / name).write_bytes(data)
    assert folder.plan_digest() == sha256_hex(b"abc\r\n")


def test_plans_are_listed_by_number_and_found_by_name_number_or_slug(tmp_path):
    names = ["PLAN_007_add_search", "PLAN_999_fix_bug", "PLAN_1000_fix_bug", "PLAN_by_hand"]
    for name in [*names, "notes"]:
        (tmp_path / name).mkdir()
    (tmp_path / "PLAN_a_file").touch()
    assert [plan.name for plan in list_plans(tmp_path)] == names

    selectors = {
        "7": 0,
        "PLAN_007": 0,
        "add_search": 0,
        "999_fix_bug": 1,
        names[1]: 1,
        "latest": 2,
        "by_hand": 3,
    }
    for selector, position in selectors.items():
        assert resolve_plan(tmp_path, selector) == tmp_path / names[position]
    (tmp_path / "PLAN_1000_same_number").mkdir()
    refusals = {"fix_bug": "more than one", "latest": "more than one", "8": "no plan", "notes": "no plan"}
    for selector, refusal in refusals.items():
        with pytest.raises(PlanNotFound, match=refusal):
            resolve_plan(tmp_path, selector)


def test_without_numbers_the_latest_plan_is_the_last_one_changed(tmp_path):
    with pytest.raises(PlanNotFound, match="there are no plans"):
        resolve_plan(tmp_path / "missing", "latest")
    for name, changed in [("PLAN_a_a", 1), ("PLAN_b_b", 3), ("PLAN_c_c", 2)]:
        (tmp_path / name).mkdir()
        os.utime(tmp_path / name, (changed, changed))
    assert resolve_plan(tmp_path, "latest").name == "PLAN_b_b"
