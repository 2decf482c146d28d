"""Finds the addons that a repository already uses but that its configuration does not name."""

from dataclasses import dataclass
from pathlib import Path

from dwp_addons.config_writer import Section, editable_document
from dwp_addons.detection import Probe, detect_all
from dwp_addons.vocabulary import ADDON_KEYS


@dataclass(frozen=True)
class Backfill:
    """`machine_level` addons say nothing about the repository, so only a person enables them."""

    proposed: dict[str, Section]
    machine_level: list[str]


async def propose_backfill(dwp_root: Path, probe: Probe) -> Backfill:
    named = editable_document(dwp_root.absolute() / "config.json", ["addons"])["addons"]
    verdicts = await detect_all([key for key in ADDON_KEYS if key not in named], probe, dwp_root)
    backfill = Backfill({}, [])
    for key, verdict in verdicts.items():
        if not (verdict.descriptor and verdict.detected):
            continue
        if all(path.startswith("~/") for path in verdict.descriptor.detect.paths):
            backfill.machine_level.append(key)
        else:
            version = {"version": verdict.version} if verdict.version else {}
            note = "back-filled on upgrade: found in this repository"
            backfill.proposed[key] = {"enabled": True, "note": note, **version}
    return backfill
