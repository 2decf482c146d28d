"""Which plan a command line means, going by the files alone."""

from pathlib import Path

from dwp.record.files.catalogue import resolve_plan
from dwp.record.files.folder import PlanFolder


def select_plan(selector: str) -> PlanFolder:
    """A folder; else the name, the number or the `latest` of the plans in the repository we are in."""
    path = Path(selector)
    if "/" in selector or any((path / name).exists() for name in ("contract.json", "manifest.json")):
        return PlanFolder.at(path)
    return PlanFolder(resolve_plan(plans_here(), selector))


def plans_here() -> Path:
    here = Path.cwd()
    candidates = (folder / ".dwp" / "plans" for folder in (here, *here.parents))
    return next((plans for plans in candidates if plans.is_dir()), here / ".dwp" / "plans")
