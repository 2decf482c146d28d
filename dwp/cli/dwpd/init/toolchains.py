"""The toolchains that `init` knows, and what it proposes for a commit. Nothing here runs a project's code."""

import os
import re
import shutil
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from dwp.cli.dwpd.init import node, python
from dwp.cli.dwpd.init.project import Project, Unreadable
from dwp.cli.dwpd.init.recipe import Recipe

MOST_FOLDERS = 3
"""With more projects of one language side by side, they are likely to be samples."""
_NOT_THE_PRODUCT = re.compile(
    r"\..*|bench(es|marks?)?|demos?|docs?|examples?|fixtures|fuzz|node_modules|samples?|scripts|"
    r"templates?|testdata|tests?|third[-_]party|tools|vendor|website"
)

# Unlike the address of a registry, none of these can hold a password.
_LOCATING_VARIABLES = {
    "Python": ("PYENV_ROOT", "PYENV_VERSION"),
    "JavaScript": ("VOLTA_HOME", "PNPM_HOME", "COREPACK_HOME"),
    "Rust": ("RUSTUP_HOME", "RUSTUP_TOOLCHAIN", "CARGO_HOME"),
    "Go": ("GOROOT", "GOPATH", "GOMODCACHE", "GOTOOLCHAIN", "GOPRIVATE"),
    "Java": ("JAVA_HOME",),
}


class Toolchain(NamedTuple):
    language: str
    program: str
    is_used: Callable[[Project], bool]
    recipe: Callable[[Project], Recipe]


def _cargo(project: Project) -> Recipe:
    is_locked = project.has("Cargo.lock")
    locked, members = " --locked" * is_locked, " --workspace" * ("workspace" in project.table("Cargo.toml"))
    return Recipe(
        setup=[f"cargo fetch{locked}"],
        setup_inputs=["*Cargo.toml", *["Cargo.lock"] * is_locked],
        check=[f"cargo test{members}{locked}"],
        regenerate={"Cargo.lock": "cargo update --workspace"} if is_locked else {},
        litter=["/target/", *["/Cargo.lock"] * (not is_locked)],
    )


def _go(project: Project) -> Recipe:
    downloads = project.has("go.sum") and not project.has("vendor/modules.txt")
    return Recipe(
        setup=["go mod download"] if downloads else [],
        setup_inputs=["go.mod", "go.sum"],
        check=["go test ./..."],
        regenerate={"go.sum": "go mod tidy"} if downloads else {},
    )


def _maven(program: str) -> Callable[[Project], Recipe]:
    return lambda _: Recipe(check=[f"{program} --batch-mode test"], litter=["target/"])


def _make(project: Project) -> Recipe:
    rules = next(filter(None, map(project.text, ("GNUmakefile", "makefile", "Makefile"))), "")
    targets = " ".join(re.findall(r"^([\w -]+)::?(?![:=])", rules, re.MULTILINE)).split()
    return Recipe(check=[f"make {name}" for name in ("test", "check") if name in targets][:1])


# Of one language, a project gets the first toolchain that it uses and that is installed.
TOOLCHAINS = (
    Toolchain("Python", "uv", python.uses_uv, python.uv),
    Toolchain("Python", "poetry", python.uses_poetry, python.poetry),
    Toolchain("Python", "python3", python.uses_pip, python.pip),
    Toolchain("JavaScript", "pnpm", lambda project: node.manager_of(project) == "pnpm", node.pnpm),
    Toolchain("JavaScript", "yarn", lambda project: node.manager_of(project) == "yarn", node.yarn),
    Toolchain("JavaScript", "npm", lambda project: node.manager_of(project) == "npm", node.npm),
    Toolchain("Rust", "cargo", lambda project: project.has("Cargo.toml"), _cargo),
    Toolchain("Go", "go", lambda project: project.has("go.mod"), _go),
    Toolchain(
        "Java", "java", lambda project: project.has("pom.xml") and project.has("mvnw"), _maven("./mvnw")
    ),
    Toolchain("Java", "mvn", lambda project: project.has("pom.xml"), _maven("mvn")),
)
# A Makefile mostly calls one of the others, so it counts only where none of them has a check.
MAKE = Toolchain("Make", "make", lambda project: _make(project).has_commands, _make)


def propose(top: Project) -> tuple[list[Recipe], list[str]]:
    """The recipes for a commit, and a sentence on each thing that was passed over."""
    recipes: list[Recipe] = []
    notes: list[str] = []
    names = sorted({path.partition("/")[0] for path in top.files if path.count("/") == 1})
    folders = [top.within(name) for name in names if not _NOT_THE_PRODUCT.fullmatch(name)]
    for language, rows in groupby(TOOLCHAINS, key=lambda each: each.language):
        toolchains = list(rows)
        try:
            projects = _using(toolchains, [top]) or _using(toolchains, folders)
            if len(projects) > MOST_FOLDERS:
                notes.append(f"{len(projects)} folders hold a {language} project, so none was chosen.")
                continue
            recipes += [each for project in projects for each in _first_installed(toolchains, project, notes)]
        except Unreadable as error:
            notes.append(f"Nothing is proposed for {language}, since {error}.")
    if not any(each.check for each in recipes):
        recipes += _first_installed([MAKE], top, notes)
    return recipes, notes


def _using(toolchains: list[Toolchain], projects: list[Project]) -> list[Project]:
    return [project for project in projects if any(each.is_used(project) for each in toolchains)]


def _first_installed(toolchains: list[Toolchain], project: Project, notes: list[str]) -> Iterator[Recipe]:
    for each in toolchains:
        if not each.is_used(project):
            continue
        if shutil.which(each.program):
            variables = list(filter(os.environ.get, _LOCATING_VARIABLES.get(each.language, ())))
            yield replace(each.recipe(project).inside(project.folder), variables=variables)
            return
        notes.append(f"{project.folder or 'This repository'} uses {each.program}, which is not on PATH.")
