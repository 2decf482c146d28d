"""A repository's plans: listing them, finding one by name, and numbering the next."""

import fcntl
import re
from pathlib import Path

from dwp.errors import DwpError
from dwp.record.files.folder import PlanNotFound
from dwp.record.format.encoding import write_atomic

_SLUG = re.compile(r"[a-z0-9]+(?:_[a-z0-9]+){1,4}")
_NUMBERED = re.compile(rf"PLAN_([0-9]{{3,}})_({_SLUG.pattern})")
_COUNTER = re.compile(rb"(?:\xef\xbb\xbf)?\s*0*([1-9][0-9]{0,17})\s*")


def _number(plan: Path) -> int | None:
    return int(match[1]) if (match := _NUMBERED.fullmatch(plan.name)) else None


def _slug(plan: Path) -> str | None:
    return match[2] if (match := _NUMBERED.fullmatch(plan.name)) else None


def list_plans(plans_dir: Path) -> list[Path]:
    """Numbered plans by number, then the others by name."""
    plans = (path.absolute() for path in plans_dir.glob("PLAN_*") if path.is_dir())
    return sorted(plans, key=lambda plan: (_number(plan) is None, _number(plan) or 0, plan.name))


def resolve_plan(plans_dir: Path, selector: str) -> Path:
    """The one plan that a folder name, a number, a slug or `latest` selects."""
    plans = list_plans(plans_dir)
    if not plans:
        raise PlanNotFound(f"there are no plans in {plans_dir}", remedy="`dwpd create` makes one")
    matches = [plan for plan in plans if plan.name == selector] or _select(
        plans, selector.removeprefix("PLAN_")
    )
    if len(matches) == 1:
        return matches[0]
    names = ", ".join(plan.name for plan in (matches or plans)[-10:])
    how_many = "more than one plan" if matches else "no plan"
    raise PlanNotFound(f"{selector!r} matches {how_many} in {plans_dir}", remedy=f"name one in full: {names}")


def _select(plans: list[Path], wanted: str) -> list[Path]:
    numbers = {plan: number for plan in plans if (number := _number(plan)) is not None}
    if wanted == "latest":
        if not numbers:
            return [max(plans, key=lambda plan: plan.stat().st_mtime_ns)]
        wanted = str(max(numbers.values()))
    if wanted.isdecimal():
        return [plan for plan, number in numbers.items() if str(number) == (wanted.lstrip("0") or "0")]
    return [plan for plan in plans if wanted in (plan.name.removeprefix("PLAN_"), _slug(plan))]


def allocate_plan(plans_dir: Path, slug: str, *, max_words: int = 5) -> Path:
    """Make the next numbered folder, under the lock and the counter that the reference pack uses."""
    if not _SLUG.fullmatch(slug) or slug.count("_") >= max_words:
        raise DwpError(
            f"{slug!r:.100} is not a plan's slug",
            remedy=f"join 2 to {max_words} lowercase words or numbers with underscores, such as add_search",
        )
    plans_dir.mkdir(parents=True, exist_ok=True)
    counter = plans_dir / ".next-plan-id"
    with (plans_dir / ".plan-id.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        taken = (_number(path) or 0 for path in plans_dir.glob("PLAN_*"))
        number = max(_read_counter(counter), max(taken, default=0) + 1)
        plan = plans_dir.absolute() / f"PLAN_{number:03}_{slug}"
        plan.mkdir()
        write_atomic(counter, f"{number + 1}\n".encode())
    return plan


def _read_counter(path: Path) -> int:
    if found := _COUNTER.fullmatch(path.read_bytes() if path.exists() else b"1"):
        return int(found[1])
    raise DwpError(f"{path} does not hold a number above 0", remedy="write the next plan's number in it")
