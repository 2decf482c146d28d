"""What `submit --after` has said: which plans wait for which. It is a file in the state directory."""

from collections.abc import Sequence
from pathlib import Path

from dwp.errors import DwpError
from dwp.record.format.encoding import MIB, JsonObject, pretty, read_json, write_atomic

VERSION = 1
_FILE = "order.json"


def awaited(home: Path, folder: Path, identity: str | None) -> list[Path]:
    """A new plan in an old one's folder waits for nothing. Blocks."""
    entry = _read(home).get(str(folder))
    return [Path(each) for each in entry["after"]] if entry and entry["identity"] == identity else []


def keep(home: Path, folder: Path, identity: str | None, after: Sequence[Path]) -> None:
    """Replace what the plan waits for. Blocks."""
    before = _read(home)
    plans = {name: entry for name, entry in before.items() if name != str(folder)}
    if after:
        plans[str(folder)] = {"identity": identity, "after": list(dict.fromkeys(map(str, after)))}
    if plans != before:
        write_atomic(home / _FILE, pretty({"version": VERSION, "plans": plans}))


def _read(home: Path) -> JsonObject:
    if not (path := home / _FILE).exists():
        return {}
    match read_json(path, limit=16 * MIB):
        case {"version": version, "plans": dict(plans)} if version == VERSION:
            return plans
    raise DwpError(f"{path} is damaged, or was written by a later dwpd", remedy="upgrade dwpd, or remove it")
