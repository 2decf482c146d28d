"""The recipes for Python. Each installs into the worktree's own `.venv`, and never into the person's."""

import shlex
from collections.abc import Iterable

from dwp.cli.dwpd.init.project import Project
from dwp.cli.dwpd.init.recipe import EVERY_FILE, Recipe

_PYPROJECT = "pyproject.toml"
_ACTIVATE = ". .venv/bin/activate"
_NEW_VENV = f"python3 -m venv --clear .venv && {_ACTIVATE}"
_LITTER = ("/.venv/", "__pycache__/", "*.egg-info/")
_MANIFESTS = ("*pyproject.toml", "setup.py", "setup.cfg", ".python-version")
_TEST_FILE = r"(.*/)?(test[^/]*|[^/]*_test)\.py"
_FOR_TESTS = (("test", "tests", "testing"), ("dev", "develop", "development"))
_REQUIREMENTS = ("requirements-{}.txt", "requirements_{}.txt", "{}-requirements.txt", "requirements/{}.txt")


def uses_uv(project: Project) -> bool:
    return project.has("uv.lock") or bool(project.table(_PYPROJECT, "tool", "uv"))


def uses_poetry(project: Project) -> bool:
    return project.has("poetry.lock") or bool(project.table(_PYPROJECT, "tool", "poetry"))


def uses_pip(project: Project) -> bool:
    if project.has(_PYPROJECT, "setup.py") or _requirement_files(project):
        return True
    return not project.folder and bool(project.matching(r"(tests?/)?test[^/]*\.py"))


def uv(project: Project) -> Recipe:
    is_locked = project.has("uv.lock")
    words = ["UV_PROJECT_ENVIRONMENT=.venv uv sync", *["--locked"] * is_locked]
    words += (f"--group {name}" for name in _for_tests(project.table(_PYPROJECT, "dependency-groups")))
    words += (f"--extra {name}" for name in _extras(project))
    words += ["--reinstall"] * _is_compiled(project)  # Or uv keeps what it built from older sources.
    return _in_a_venv(project, " ".join(words), lock="uv.lock", relock="uv lock")


def poetry(project: Project) -> Recipe:
    # Poetry installs into whichever environment is active, so ours has to be.
    words = [f"{_NEW_VENV} && poetry install --no-interaction"]
    groups = project.table(_PYPROJECT, "tool", "poetry", "group")
    words += (f"--with {name}" for name in _for_tests(groups))
    words += (f"--extras {name}" for name in _extras(project))
    # Poetry 1, which wrote the older formats, upgrades every package unless it is told not to.
    is_old = str(project.table("poetry.lock", "metadata").get("lock-version")) < "2.1"
    relock = "poetry lock" + " --no-update" * is_old
    return _in_a_venv(project, " ".join(words), lock="poetry.lock", relock=relock)


def pip(project: Project) -> Recipe:
    files = _requirement_files(project)
    # Each is a command of its own, since pip refuses to mix a file of hashes with anything else.
    installs = [f"-r {file}" for file in files]
    if _is_package(project):
        extras = ",".join(_extras(project))
        installs.append(f"-e {shlex.quote(f'.[{extras}]' if extras else '.')}")
    if groups := _for_tests(project.table(_PYPROJECT, "dependency-groups")):
        installs += ["'pip>=25.1'", " ".join(f"--group {name}" for name in groups)]
    if _uses_pytest(project):
        installs.append("pytest")  # Many projects name it only to tox or to their CI.
    if not installs:
        path = "PYTHONPATH=src " * bool(project.matching(r"src/.*\.py"))
        return Recipe(check=[f"{path}python3 {each}" for each in _tests(project)], litter=["__pycache__/"])
    setup = " && ".join([_NEW_VENV, *(f"pip install -q {each}" for each in installs)])
    return _in_a_venv(project, setup, inputs=["*requirements*.txt"] * bool(files))


def _in_a_venv(
    project: Project, setup: str, *, inputs: Iterable[str] = (), lock: str = "", relock: str = ""
) -> Recipe:
    is_locked = project.has(lock)
    named = [each for each in _MANIFESTS if project.has(each.lstrip("*"))] + [*inputs] + [lock] * is_locked
    path = "PYTHONPATH=src " * bool(project.matching(r"src/.*\.py") and not _is_package(project))
    return Recipe(
        setup=[setup],
        setup_inputs=[EVERY_FILE] if _is_compiled(project) else named,
        check=[f"{_ACTIVATE} && {path}python {each}" for each in _tests(project)],
        regenerate={lock: relock} if is_locked else {},
        litter=[*_LITTER, *[f"/{lock}"] * bool(lock and not is_locked)],
    )


def _tests(project: Project) -> list[str]:
    """The arguments with which Python runs the tests, if there are any."""
    if not project.matching(_TEST_FILE):
        return []
    if _uses_pytest(project):
        return ["-m pytest"]
    if project.has("manage.py"):
        return ["manage.py test"]
    # Before Python 3.12, unittest passes when it finds no test. So it must be sure to find some.
    for folder in "tests", "test":
        if project.matching(rf"{folder}/test[^/]*\.py") and not project.has(f"{folder}/__init__.py"):
            return [f"-m unittest discover -s {folder}"]
    return (
        ["-m unittest"] if any(_is_discovered(project, each) for each in project.matching(_TEST_FILE)) else []
    )


def _is_discovered(project: Project, path: str) -> bool:
    *folders, name = path.split("/")
    packages = ("/".join([*folders[: depth + 1], "__init__.py"]) for depth in range(len(folders)))
    return name.startswith("test") and all(map(project.has, packages))


def _uses_pytest(project: Project) -> bool:
    return (
        project.has("pytest.ini", "conftest.py", "tests/conftest.py")
        or project.mentions("pytest", _PYPROJECT, "setup.cfg", "tox.ini", "*requirements*.txt")
        or project.mentions("^(import pytest|from pytest|(async )?def test_)", "*test_*.py", "*_test.py")
    )


def _for_tests(names: Iterable[str]) -> list[str]:
    """The groups or extras that are for tests, or else those for development."""
    return next(filter(None, ([each for each in usual if each in names] for usual in _FOR_TESTS)), [])


def _extras(project: Project) -> list[str]:
    declared = project.table(_PYPROJECT, "project", "optional-dependencies")
    if declared := declared or project.table(_PYPROJECT, "tool", "poetry", "extras"):
        return _for_tests(declared)
    # `setup.py` is a program, so its extras can only be guessed. Pip merely warns of a wrong one.
    _, _, rest = (project.text("setup.py") + project.text("setup.cfg")).partition("extras_require")
    return _for_tests(rest.translate(str.maketrans("\"':=({,", "       ")).split())


def _requirement_files(project: Project) -> list[str]:
    by_name = {
        name: file
        for usual in _FOR_TESTS
        for name in usual
        for form in _REQUIREMENTS
        if project.has(file := form.format(name))
    }
    plain = [each for each in ("requirements.txt", "tests/requirements.txt") if project.has(each)]
    return [*plain, *(by_name[name] for name in _for_tests(by_name))]


def _is_package(project: Project) -> bool:
    return project.has("setup.py") or not {"build-system", "project"}.isdisjoint(project.table(_PYPROJECT))


def _is_compiled(project: Project) -> bool:
    return _is_package(project) and bool(project.matching(r".*\.(c|cc|cpp|pyx|rs)"))
