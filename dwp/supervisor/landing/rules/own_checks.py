"""Notices work that changes what judges it. That is often right, so it is said and not rejected."""

import posixpath
import re
from collections.abc import Sequence

from dwp.record.evidence.control_pairs import scripts_of
from dwp.record.format.surfaces import covers
from dwp.supervisor.gates.check_runner import Hooks
from dwp.supervisor.git import Repository
from dwp.supervisor.landing.rules import hooks as commit_hooks
from dwp.wording import listed

# A test is in a folder of tests, or is named like test_a.py, a_test.go, a.spec.ts or ATest.java.
TEST_FILE = re.compile(
    r"(^|/)(tests?|specs?|__tests__|testdata)/|(^|/)(test[_.-]|conftest\.)[^/]*$"
    r"|([_.-](tests?|spec)|[a-z0-9](Tests?|Spec))\.[^/]+$"
)
# The shell's own `test` runs no tests.
_SHELL_TEST = re.compile(r"(^|[;&|(!])\s*test\s[^;&|]*")
_TEST_RUNNER = re.compile(
    r"\b(\w*tests?|r?spec|jest|mocha|ava|tox|nox|bats|prove|\w+unit|make|just|mvnw?|gradlew?)\b"
)
_RECIPES = {"make": ("Makefile", "makefile", "GNUmakefile"), "just": ("justfile", "Justfile")}


def warning(repo: Repository, checks: Sequence[str], hooks: Hooks | None, *, base: str, work: str) -> str:
    """What a person should know about the change from `base` to `work`, if anything. Blocks."""
    changes = repo.changes(base, work)
    edited = [each.path for each in changes if each.status != "A"]
    scripts = {path for check in checks for path in _scripts(check)}
    run = {path for path in edited if any(_runs_test(check, path) for check in checks)}
    if run:
        run &= _losing_lines(repo, base, work)
    # One added line is enough to end a script early.
    tests = [path for path in edited if path in scripts or path in run]
    of_hooks = commit_hooks.deciding(repo, hooks, [each.path for each in changes]) if hooks else []
    found = {
        "it edits or deletes lines that its own check runs, in": tests,
        "it changes what the commit hooks run or read, in": of_hooks,
    }
    return "; ".join(f"{words} {listed(paths)}" for words, paths in found.items() if paths)


def _losing_lines(repo: Repository, base: str, work: str) -> set[str]:
    rows = repo.paths("diff-tree", "-r", "--numstat", "--no-renames", "--diff-filter=a", base, work)
    return {path for _, count, path in (row.split("\t", 2) for row in rows) if count != "0"}


def _scripts(check: str) -> list[str]:
    return [*scripts_of(check), *(file for word in _words(check) for file in _RECIPES.get(word, ()))]


def _runs_test(check: str, path: str) -> bool:
    """A guess from names: a check runs the tests that it names, and all of them if it names none."""
    check = _SHELL_TEST.sub(r"\1", check)
    if not TEST_FILE.search(path):
        return False
    words, scripts = _words(check), scripts_of(check)
    if any(_names(word, path) for word in words):
        return True
    if not (scripts or _TEST_RUNNER.search(check)):
        return False
    spellings = (each for word in words if word not in scripts for each in (word, word.replace(".", "/")))
    return posixpath.basename(path) == "conftest.py" or not any(map(TEST_FILE.search, spellings))


def _names(word: str, path: str) -> bool:
    """As a file, a folder or a pattern, or as a module with or without the name of a test after it."""
    module = posixpath.splitext(path)[0].replace("/", ".")
    return covers([f"**/{word}"], path) or f".{word}." in f".{module}." or word.startswith(f"{module}.")


def _words(check: str) -> list[str]:
    return [
        posixpath.normpath(word) for word in re.findall(r"""[^\s"'=:;&|()<>]+""", check) if word.strip("./*")
    ]
