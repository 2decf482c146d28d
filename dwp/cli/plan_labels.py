"""Telling apart plans of one name: `api:PLAN_001_x` is the one whose repository's path ends in `api`."""

from collections.abc import Collection
from pathlib import Path


def label_of(folder: Path, among: Collection[Path]) -> str:
    """The shortest name that fits no other plan."""
    namesakes = [each for each in among if each.name == folder.name and each != folder]
    if not namesakes:
        return folder.name
    parts = _repository(folder)
    labels = (f"{Path(*parts[-count:])}:{folder.name}" for count in range(1, len(parts) + 1))
    return next((each for each in labels if not any(fits(each, other) for other in namesakes)), str(folder))


def fits(label: str, folder: Path) -> bool:
    repository, _, name = label.rpartition(":")
    ending = Path(repository).parts
    return name == folder.name and (not ending or _repository(folder)[-len(ending) :] == ending)


def _repository(folder: Path) -> tuple[str, ...]:
    return folder.parts[:-3]  # A plan is in <repository>/.dwp/plans.
