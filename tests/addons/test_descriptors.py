import json
import shutil

import pytest

from dwp.abilities import local_abilities
from dwp_addons import descriptor
from dwp_addons.errors import InvalidDescriptor
from dwp_addons.vocabulary import ADDON_KEYS
from tests.addons.support import enable
from tests.support.tools import run


@pytest.fixture
def agentkit_json(tmp_path, monkeypatch):
    """A copy of agentkit's descriptor, which is read in place of the real one."""
    folder = shutil.copytree(descriptor.DESCRIPTORS / "agentkit", tmp_path / "agentkit")
    monkeypatch.setattr(descriptor, "DESCRIPTORS", tmp_path)
    return folder / "addon.json"


def test_every_addon_has_a_valid_descriptor():
    keys = sorted(path.parent.name for path in descriptor.DESCRIPTORS.glob("*/addon.json"))
    assert run("dwp", "config", "keys", expect=0).stdout.split() == keys == list(ADDON_KEYS)
    assert run("dwp", "config", "descriptors", expect=0).stdout == "".join(f"OK   {key}\n" for key in keys)


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"key": "herdr"}, "name of its folder"),
        ({"extra": 1}, "extra"),
        ({"product": {"repo": "a/b", "tag": "v1.0.0", "interface": True}}, "product.interface"),
        ({"detect": {"command": "ak; true"}}, "detect.command"),
        ({"detect": {"command": "ak", "paths": ["a"]}}, "exactly one"),
        ({"detect": {"command": "ak", "legacy_paths": ["a"]}}, "only beside paths"),
        ({"detect": {"paths": ["a/../../b"]}}, "segment"),
        ({"provides_abilities": ["subagents", "flying"]}, "provides_abilities.1"),
        ({"provides_abilities": ["subagents", "subagents"]}, "repeated"),
        ({"requires_grants": []}, "require agent_delegation"),
    ],
)
def test_an_invalid_descriptor_is_refused_by_field(agentkit_json, change, problem):
    agentkit_json.write_text(json.dumps(json.loads(agentkit_json.read_text()) | change))
    with pytest.raises(InvalidDescriptor, match=problem):
        descriptor.load_descriptor("agentkit")


def test_an_invalid_descriptor_counts_only_once_its_addon_is_enabled(repo, agentkit_json):
    agentkit_json.write_text("{")
    assert local_abilities(repo / ".dwp").warnings == []

    enable(repo, "agentkit")
    found = local_abilities(repo / ".dwp")
    [warning] = found.warnings
    assert warning.startswith("addon agentkit: invalid descriptor (")
    assert not any(found.abilities.values())
