"""A plan's folder: where its records are, which contract is live, and how a plan is found by name."""

import fcntl
import os
import re
from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from dwp.errors import DwpError
from dwp.record.contract import Contract, load_contract, read_document
from dwp.record.encoding import MIB, read_json, sha256_hex, write_atomic
from dwp.record.generations import GENERATIONS, schema_url

EXPORT_MANIFEST = "EXPORT_MANIFEST.json"
MAX_MANIFEST_BYTES = MIB

_SLUG = re.compile(r"[a-z0-9]+(?:_[a-z0-9]+){1,4}")
_NUMBERED = re.compile(rf"PLAN_([0-9]{{3,}})_({_SLUG.pattern})")
_COUNTER = re.compile(rb"(?:\xef\xbb\xbf)?\s*0*([1-9][0-9]{0,17})\s*")


class PlanNotFound(DwpError):
    """A path or selector names no plan, or several."""


class UnusablePlan(DwpError):
    """The folder lacks what a plan of v6 or later has."""


@dataclass(frozen=True)
class PlanFolder:
    path: Path

    def __post_init__(self) -> None:
        # Symlinks stay: a `.dwp` that links elsewhere still belongs to the repository that holds the link.
        object.__setattr__(self, "path", Path(os.path.normpath(self.path.absolute())))

    @classmethod
    def at(cls, argument: Path) -> Self:
        """The plan that a command line names by its folder, or by a file directly inside it."""
        if argument.is_dir():
            return cls(argument)
        folder = cls(argument.parent)
        if argument.is_file() and folder.name.startswith("PLAN_"):
            return folder
        raise PlanNotFound(
            f"{argument} is not a plan folder", remedy="give a folder such as .dwp/plans/PLAN_001_add_search"
        )

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def dwp_root(self) -> Path:
        """The folder that holds `plans/` and `config.json`: normally the repository's `.dwp`."""
        return self.path.parent.parent

    @property
    def repo_root(self) -> Path:
        return self.dwp_root.parent if self.dwp_root.name == ".dwp" else self.path.parent

    def cited_file(self, cited: str) -> Path | None:
        """The file that an event's path names: absolute, or else in this folder or in the repository."""
        # Evidence may be prose, and `Path.is_file` raises for a name that is too long.
        return next(filter(os.path.isfile, (self.path / cited, self.repo_root / cited)), None)

    def revision_files(self) -> list[Path]:
        """The chain in `contracts/`, by name. It is empty until the first amendment."""
        chain = self.path / "contracts"
        return (
            sorted(file for file in chain.iterdir() if file.name.endswith(".json")) if chain.is_dir() else []
        )

    def live_contract(self) -> Contract:
        """The highest revision of the chain, or else `contract.json`."""
        if chain := self.revision_files():
            return load_contract(max(chain, key=_revision))
        if not (self.path / "contract.json").exists():
            raise self._why_no_contract()
        return load_contract(self.path / "contract.json")

    def contract_stamp(self) -> Hashable:
        """Changes whenever the live contract may have. It reads no file; take it before loading."""
        return tuple(_stamp(file) for file in [self.path / "contract.json", *self.revision_files()])

    def plan_digest(self) -> str:
        """The hash of the plan's markdown, which an approval records."""
        files = sorted(file for file in self.path.iterdir() if file.name.endswith(".md") and file.is_file())
        if not files:
            raise UnusablePlan(
                f"{self.path} has no markdown to approve", remedy="describe the plan in a README.md there"
            )
        return sha256_hex(b"".join(file.read_bytes() for file in files))

    def _why_no_contract(self) -> UnusablePlan:
        path = self.path / "manifest.json"
        manifest = read_json(path, limit=MAX_MANIFEST_BYTES) if path.exists() else None
        older = [schema_url("plan-manifest", number) for number in range(1, min(GENERATIONS))]
        if isinstance(manifest, dict) and manifest.get("schema") in older:
            return UnusablePlan(
                f"{self.path} is a plan of v5 or older, which has no contract or journal to prove work with",
                remedy="take it to v6 first: `dwp migrate --plan DIR preview`",
            )
        return UnusablePlan(
            f"{self.path} has no contract.json",
            remedy="materialize the plan with `dwp ledger --plan DIR materialize --contract FILE`",
        )


def _revision(file: Path) -> int:
    revision = read_document(file).get("revision")
    return revision if type(revision) is int else 0


def _stamp(file: Path) -> Hashable:
    try:
        status = file.stat()
    except FileNotFoundError:
        return None
    return file.name, status.st_ino, status.st_size, status.st_ctime_ns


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
        raise PlanNotFound(f"there are no plans in {plans_dir}", remedy="create one first")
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
