"""The manual's own commands, typed at a terminal, with the real Codex and a scripted model."""

import re
import shlex

import pytest

from dwp.cli.dwpd.demo.agent import CAREFUL
from tests.support import codex
from tests.support.scripted_model import Answer, Shell
from tests.support.terminal import Terminal
from tests.support.tools import PROJECT, git, run

pytestmark = pytest.mark.long

REVIEW = ".dwp/plans/PLAN_001_blog_helpers/analysis_results"


def model(prompt, step):
    if prompt.startswith("This is a rehearsal"):
        return [Shell("echo ready > dwpd-rehearsal.txt"), Answer("Done")][step]
    if (name := re.match(r"# T-(\S+)", prompt)[1]) == "final-review":
        return [
            Shell(f"mkdir -p {REVIEW}; echo None > {REVIEW}/SECURITY_REVIEW.md"),
            Answer("REVIEW: clean"),
        ][step]
    return [Shell(f"printf %s {shlex.quote(CAREFUL[name])} > {name}.py"), Answer("Done")][step]


def test_the_getting_started_page_leads_to_a_landed_plan(home, monkeypatch):
    page = (PROJECT / "docs/start/getting-started.md").read_text()
    commands = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL))

    with (
        codex.real_codex(model, monkeypatch, key="CODEX_API_KEY"),
        Terminal("sh", "-ec", commands, cwd=home, env={"GIT_PAGER": "cat"}) as terminal,
    ):
        status = terminal.converse(
            lambda question: "y" if "[y/N]" in question else "codex" * ("Which" in question)
        )
        assert status == 0, terminal.shown
        assert "Ready." in terminal.shown and "Nothing will wait for a person." in terminal.shown

    repo = home / "blog"
    subjects = git(repo, "log", "--format=%s").splitlines()
    assert sorted(subjects) == ["Begin", "Estimate reading time", "Make URL slugs", "Split text into words"]
    assert git(repo, "status", "--short", "-uall").split()[1::2] == [
        ".gitignore",
        ".dwp/config.json",
        "tasks.toml",
    ]
    assert "Make URL slugs" in (repo / REVIEW).with_name("report.html").read_text()
    run("dwp", "verify", "latest", cwd=repo, expect=0)
