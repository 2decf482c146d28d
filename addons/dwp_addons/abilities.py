"""Effective abilities: the host's, plus those of each enabled addon that is present and compatible."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from dwp_addons.config import Config
from dwp_addons.detection import WITHOUT_SURFACE, Probe, Verdict, detect_all
from dwp_addons.errors import AddonError
from dwp_addons.vocabulary import ABILITIES


@dataclass(frozen=True)
class Abilities:
    """True at the moment of detection only, so never stored. An ability is not a grant."""

    sources: dict[str, list[str]]
    addons: dict[str, Verdict]
    deferred: dict[str, str]
    host_declared: dict[str, str]
    warnings: list[str]

    @property
    def abilities(self) -> dict[str, bool]:
        return {ability: bool(sources) for ability, sources in self.sources.items()}

    @property
    def transports(self) -> dict[str, str]:
        """The transport of each addon that is a source of `subagents`."""
        return {
            key: verdict.descriptor.transport
            for key, verdict in self.addons.items()
            if verdict.compatible and verdict.descriptor and verdict.descriptor.transport
        }

    def as_json(self) -> dict[str, Any]:
        return {
            "abilities": self.abilities,
            "sources": self.sources,
            "addons": {key: verdict.as_json() for key, verdict in self.addons.items()},
            "deferred": self.deferred,
            "host_declared": self.host_declared,
            "warnings": self.warnings,
            "persisted": False,
        }


def checked_caps(caps: Mapping[str, object]) -> dict[str, bool]:
    """Refuse an unknown ability, and any value but a boolean: by truthiness "false" would be true."""
    for name, value in caps.items():
        if name not in ABILITIES:
            raise AddonError(f"unknown ability {name!r}; use one of {', '.join(ABILITIES)}")
        if not isinstance(value, bool):
            raise AddonError(f"ability {name!r} is {value!r}; give true or false, unquoted")
    return {name: value is True for name, value in caps.items()}


async def effective_abilities(
    config: Config,
    probe: Probe,
    *,
    caps: Mapping[str, object] | None = None,
    host_only: bool = False,
    only: Collection[str] | None = None,
) -> Abilities:
    """Detect afresh. `caps` overrides what the files say of the host; `only` limits which addons count."""
    declared = checked_caps(caps or {})
    if host_only:
        return _combine(config, declared, {}, config.warnings_about("host", "files"))
    keys = [key for key in config.enabled_addons if only is None or key in only]
    verdicts = await detect_all(keys, probe, config.dwp_root)
    return _combine(config, declared, verdicts, config.warnings_about("host", "files", "addons"))


def _combine(
    config: Config, declared: dict[str, bool], verdicts: dict[str, Verdict], warnings: list[str]
) -> Abilities:
    host = {ability: setting.value for ability, setting in config.host.items()} | declared
    origins = {ability: f"record:{setting.source}" for ability, setting in config.host.items()}
    sources = {ability: ["host"] if host.get(ability) else [] for ability in ABILITIES}
    deferred = {}
    for key, verdict in verdicts.items():
        note = config.addons[key].note
        if verdict.descriptor and not verdict.detected and note:
            deferred[key] = note
        elif verdict.compatible:
            for ability in verdict.provides:
                sources[ability].append(f"addon:{key}")
        elif verdict.provides:
            warnings.append(f"addon {key}: enabled but contributes nothing — {verdict.reason}")
        elif not verdict.descriptor or verdict.state == WITHOUT_SURFACE:
            warnings.append(f"addon {key}: {verdict.reason}")
    return Abilities(sources, verdicts, deferred, origins | dict.fromkeys(declared, "declared"), warnings)
