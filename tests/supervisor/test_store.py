"""The daemon's SQLite file."""

import sqlite3
from unittest.mock import Mock

from dwp.supervisor.store import KnownPlan, Store


def test_a_plans_selector_is_read_again_only_when_the_plans_change(tmp_path, monkeypatch):
    (store := Store(tmp_path)).create()
    folder = tmp_path / "one" / "PLAN_001_x"
    store.remember(KnownPlan(folder, "main", "driven"))
    assert store.selector_of(folder) == "PLAN_001_x"

    monkeypatch.setattr(sqlite3, "connect", connect := Mock(wraps=sqlite3.connect))
    assert store.selector_of(folder) == "PLAN_001_x"
    assert not connect.called

    store.remember(KnownPlan(tmp_path / "two" / "PLAN_001_x", "main", "driven"))
    assert store.selector_of(folder) == str(folder)
