"""What the two configuration files say together. Reading never fails: each fault gives one warning."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from dwp_addons.config_file import ConfigFile, read_repository_file, read_user_file
from dwp_addons.vocabulary import ABILITIES, ADDON_KEYS, TAG_PATTERN

Topic = Literal["benchmark", "files", "addons", "host", "decisions"]


@dataclass(frozen=True)
class AddonSetting:
    enabled: bool = False
    version: str | None = None
    note: str | None = None
    source: str | None = None

    def as_json(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if name != "note" or value}


@dataclass(frozen=True)
class HostSetting:
    value: bool
    source: str


@dataclass(frozen=True)
class Benchmark:
    enabled: bool = False
    learnings: bool = False


@dataclass(frozen=True)
class Decisions:
    debate: str = "auto"
    source: str | None = None


@dataclass(frozen=True)
class Config:
    dwp_root: Path | None
    repository: ConfigFile
    user: ConfigFile
    addons: dict[str, AddonSetting]
    host: dict[str, HostSetting]
    benchmark: Benchmark
    decisions: Decisions
    warnings_by_topic: dict[Topic, list[str]]

    @property
    def enabled_addons(self) -> list[str]:
        return [key for key, setting in self.addons.items() if setting.enabled]

    @property
    def warnings(self) -> list[str]:
        return self.warnings_about(*self.warnings_by_topic)

    def warnings_about(self, *topics: Topic) -> list[str]:
        return [warning for topic in topics for warning in self.warnings_by_topic[topic]]

    def as_json(self) -> dict[str, Any]:
        return {
            "addons": {key: setting.as_json() for key, setting in self.addons.items()},
            "host": {ability: asdict(setting) for ability, setting in self.host.items()},
            "benchmark": asdict(self.benchmark),
            "decisions": asdict(self.decisions),
        }


def read_config(dwp_root: Path | None) -> Config:
    """Read `<dwp_root>/config.json`, if there is a root, and the user's file."""
    repository, user = read_repository_file(dwp_root), read_user_file()
    # In a repository at the home directory the two are one file, whose faults must not be told twice.
    files = [repository] if repository.path == user.path else [repository, user]
    warnings: dict[Topic, list[str]] = {
        "benchmark": [],
        "files": [f"addons: {f.path} {f.problem}; it is ignored until fixed" for f in files if f.problem],
        "addons": [],
        "host": [],
        "decisions": [],
    }
    return Config(
        dwp_root=dwp_root,
        repository=repository,
        user=user,
        addons=_addons(files, warnings["addons"]),
        host=_host(files[::-1], warnings["host"]),
        benchmark=_benchmark(files, warnings["benchmark"]),
        decisions=_decisions(files, warnings["decisions"]),
        warnings_by_topic=warnings,
    )


def entry_problem(entry: object) -> str | None:
    """The first thing wrong with one entry of `addons`."""
    if not isinstance(entry, dict):
        return 'is not an object such as {"enabled": true}'
    if unknown := sorted(entry.keys() - {"enabled", "version", "note"}):
        return f"has the unknown field {unknown[0]!r} (known: enabled, version, note)"
    if not isinstance(entry.get("enabled"), bool):
        return 'needs "enabled" to be true or false'
    if "version" in entry and not _matches(TAG_PATTERN, entry["version"]):
        return 'needs "version" to be a tag such as v1.2.3'
    if "note" in entry and not _matches(r"[^\r\n]{1,200}", entry["note"]):
        return 'needs "note" to be one line of 1 to 200 characters'
    return None


def _matches(pattern: str, value: object) -> bool:
    return isinstance(value, str) and re.fullmatch(pattern, value) is not None


def _items(files: Sequence[ConfigFile], section: str, warnings: list[str]) -> Iterator[tuple[str, str, Any]]:
    """Each file's label with each name and value in its `section`."""
    for file in files:
        items = file.data.get(section, {})
        if isinstance(items, dict):
            yield from ((file.label, name, items[name]) for name in sorted(items))
        else:
            warnings.append(f'{section}: {file.label} "{section}" is not an object; ignored')


def _addons(files: Sequence[ConfigFile], warnings: list[str]) -> dict[str, AddonSetting]:
    deciding: dict[str, tuple[str, Any]] = {}
    for label, key, entry in _items(files, "addons", warnings):
        if key in ADDON_KEYS:
            deciding.setdefault(key, (label, entry))
        else:
            warnings.append(f"addons: {label} key {key!r} is no addon (see `dwp config keys`); ignored")
    settings = dict.fromkeys(ADDON_KEYS, AddonSetting())
    for key, (label, entry) in sorted(deciding.items()):
        if problem := entry_problem(entry):
            warnings.append(f"addons: {label} key {key!r} {problem}; not enabled")
            settings[key] = AddonSetting(source=label)
        else:
            settings[key] = AddonSetting(**entry, source=label)
    return settings


def _host(files: Sequence[ConfigFile], warnings: list[str]) -> dict[str, HostSetting]:
    settings: dict[str, HostSetting] = {}
    for label, name, value in _items(files, "host", warnings):
        if name not in ABILITIES:
            warnings.append(f"host: {label} capability {name!r} is none of {', '.join(ABILITIES)}; ignored")
        elif not isinstance(value, bool):
            warnings.append(f"host: {label} capability {name!r} must be true or false; ignored")
        else:
            settings.setdefault(name, HostSetting(value, label))
    return settings


def _benchmark(files: Sequence[ConfigFile], warnings: list[str]) -> Benchmark:
    file = next((file for file in files if "benchmark" in file.data), None)
    if file is None:
        return Benchmark()
    match file.data["benchmark"]:
        case {"enabled": False}:
            return Benchmark()
        case {"enabled": True, **rest}:
            learnings = rest.get("learnings")
            if not isinstance(learnings, bool | None):
                warnings.append(
                    f'benchmark: "benchmark.learnings" in {file.label} must be true or false; off'
                )
            return Benchmark(enabled=True, learnings=learnings is True)
    warnings.append(f'benchmark: {file.label} "benchmark" needs "enabled" to be true or false; off')
    return Benchmark()


def _decisions(files: Sequence[ConfigFile], warnings: list[str]) -> Decisions:
    # A broken file may have said "off", so it decides too. It has had its one warning.
    file = next((file for file in files if file.problem or "decisions" in file.data), None)
    if file is None:
        return Decisions()
    section = file.data.get("decisions")
    if isinstance(section, dict) and (debate := section.get("debate", "auto")) in ("auto", "off"):
        return Decisions(debate, file.label)
    if not file.problem:
        warnings.append(f'decisions: {file.label} "decisions" needs "debate" to be "auto" or "off"; off')
    return Decisions("off", file.label)
