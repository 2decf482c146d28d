"""Finding a hub's child plans, and the tasks that create and execute them, in the plan's markdown."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from dwp.errors import DwpError
from dwp.plan.markdown import MAX_MARKDOWN_BYTES
from dwp.record.files.folder import PlanFolder
from dwp.record.format.contract import Contract

DRAFT = "draft.json"
"""A child's contract until a person approves it."""

_TASK = re.compile(r"(create|execute)-child-dwp-(.+)")
_TASK_FILE = re.compile(r"([0-9]+)\.task_(.+)\.md")
_PLAN = re.compile(r"PLAN_[A-Za-z0-9_-]+")
_SIDE_BY_SIDE = re.compile(r"^\s*[-*] \[[xX]\] \W*Contract-Parallel", re.MULTILINE)


@dataclass(frozen=True)
class Child:
    place: str  # of its repository, within the hub's
    plan: str
    repo: Path
    after: tuple[str, ...]  # the numbers of the children that it waits for

    @property
    def folder(self) -> Path:
        return self.repo / ".dwp" / "plans" / self.plan

    @property
    def plan_place(self) -> str:
        return f"{self.place}/.dwp/plans/{self.plan}"


@dataclass(frozen=True)
class Hub:
    """It is empty for any other plan. A task that names no child of the table maps to None."""

    children: dict[str, Child]  # by their numbers
    creates: dict[str, Child | None]
    executes: dict[str, Child | None]


def child_tasks(folder: Path, contract: Contract) -> dict[str, tuple[str, str]]:
    """For each task that creates or executes a child: which of the two, and for what repository. Blocks."""
    files = (_TASK_FILE.fullmatch(path.name) for path in folder.glob("*.task_*_child_dwp_*.md"))
    by_number = {int(file[1]): file[2] for file in files if file}
    found = {}
    for number, task in enumerate(contract.tasks, start=1):
        if named := _TASK.search(_slug(task.id)) or _TASK.search(_slug(by_number.get(number, ""))):
            found[task.id] = named[1], named[2]
    return found


def read_hub(folder: PlanFolder, tasks: dict[str, tuple[str, str]]) -> Hub:
    """`tasks` is what `child_tasks` gave. Blocks."""
    children = dict(_table(folder)) if tasks else {}
    by_name = {_slug(Path(child.place).name): child for child in children.values()}

    def those_that(verb: str) -> dict[str, Child | None]:
        return {task: by_name.get(name) for task, (does, name) in tasks.items() if does == verb}

    return Hub(children, those_that("create"), those_that("execute"))


def _slug(name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")


def _table(folder: PlanFolder) -> Iterator[tuple[str, Child]]:
    if not (readme := folder.path / "README.md").is_file():
        return
    with readme.open(encoding="utf-8-sig", errors="replace") as file:
        text = file.read(MAX_MARKDOWN_BYTES)
    # Such children depend on a design that they share, and not on each other's results.
    side_by_side = bool(_SIDE_BY_SIDE.search(text))
    headings: list[str] = []
    for line in text.splitlines():
        cells = [cell.strip(" \t`*") for cell in line.strip().strip("|").split("|")]
        if {"#", "repository", "child plan"} <= set(lowered := [cell.lower() for cell in cells]):
            headings = lowered
        elif len(cells) != len(headings):
            headings = []
        elif plan := _PLAN.search((row := dict(zip(headings, cells, strict=True)))["child plan"]):
            place = _place(row["repository"], readme)
            after = () if side_by_side else tuple(re.findall(r"#([0-9]+)", row.get("depends on", "")))
            yield row["#"], Child(place, plan[0], (folder.repo_root / place).resolve(), after)


def _place(repository: str, readme: Path) -> str:
    place = repository.rstrip("/") if "/" in repository else f"repositories/{repository}"
    if not place.isprintable() or {"", ".", "..", ".git"} & set(place.split("/")):
        raise DwpError(
            f"{readme} names the repository {repository!r:.80}, which is not a folder of the hub",
            remedy="give its path from the top of the hub; a link there will do",
        )
    return place
