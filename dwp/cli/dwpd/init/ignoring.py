"""Keeping what a toolchain leaves behind out of the agents' work."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from dwp.cli.dwpd.init.project import Project
from dwp.supervisor.git import Checkout


def missing_rules(top: Project, rules: Sequence[str]) -> list[str]:
    """Those whose files a fresh worktree would not ignore. It has no rule that is yet to be committed."""
    if not rules:
        return []
    with tempfile.TemporaryDirectory() as scratch:
        for name in top.matching(r"([^/]+/)?\.gitignore"):
            Path(scratch, name).parent.mkdir(exist_ok=True)
            Path(scratch, name).write_bytes(os.fsencode(top.text(name)))
        env = {"GIT_DIR": str(top.repo.common_dir), "GIT_WORK_TREE": scratch}
        asked = "".join(f"{_example(rule)}\0" for rule in rules)
        ask = ("check-ignore", "--no-index", "-z", "--stdin")
        ignored = Checkout(Path(scratch)).git(*ask, env=env, stdin=asked, allow=[1]).split("\0")
    return [rule for rule in rules if _example(rule) not in ignored]


def _example(rule: str) -> str:
    path = "./" + rule.removeprefix("/").replace("*", "a")
    if rule == "__pycache__/":
        return f"{path}a.pyc"  # Many projects ignore `*.pyc` instead.
    return f"{path}a" if rule.endswith("/") else path


def commit_with(top: Project, rules: Sequence[str]) -> str:
    """A commit on no branch that also has these rules, so that they can be tried before they are saved."""
    if not rules:
        return top.commit
    repo = top.repo
    blob = repo.git("hash-object", "-w", "--stdin", stdin="\n".join([top.text(".gitignore"), *rules, ""]))
    tree = repo.edited(top.commit, "update-index", "--index-info", stdin=f"100644 {blob}\t.gitignore\n")
    return repo.commit(tree, [top.commit], "A trial, on no branch")
