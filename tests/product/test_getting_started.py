"""The manual's own commands, typed at a terminal, with the real Codex and a scripted model."""

import json
import re
import shlex

import pytest

from dwp.cli.dwpd.demo.agent import CAREFUL
from tests.support import codex
from tests.support.scripted_model import Answer, Shell
from tests.support.terminal import Terminal
from tests.support.tools import PROJECT, git, run

pytestmark = pytest.mark.long

REVIEW = ".dwp/plans/PLAN_002_blog_helpers/analysis_results"
DRAFT = """```toml
title = "Blog helpers"

[tasks.minutes]
title = "Estimate reading time"
instructions = "Write minutes(word_count) in minutes.py."
check = 'python3 -c "from minutes import minutes; assert minutes(450) == 3"'

[tasks.slug]
title = "Make URL slugs"
instructions = "Write slug(title) in slug.py, using words()."
check = '''python3 -c "from slug import slug; assert slug('Hi, you!') == 'hi-you'"'''
```"""


def model(prompt, step):
    if prompt.startswith("# Draft a plan"):
        return Answer(DRAFT)
    if (name := re.match(r"# T-(\S+)", prompt)[1].split("-")[-1]) == "review":
        return [
            Shell(f"mkdir -p {REVIEW}; echo None > {REVIEW}/SECURITY_REVIEW.md"),
            Answer("REVIEW: clean"),
        ][step]
    return [Shell(f"printf %s {shlex.quote(CAREFUL[name])} > {name}.py"), Answer(f"I added {name}().")][step]


def test_the_getting_started_page_leads_to_landed_work(home, monkeypatch):
    page = (PROJECT / "docs/start/getting-started.md").read_text()
    commands = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL))
    (home / ".dwp").mkdir(exist_ok=True)  # The key stands in for being signed in.
    (home / ".dwp/config.json").write_text(json.dumps({"dwpd": {"agent": {"env": [codex.KEY]}}}))

    with (
        codex.real_codex(model, monkeypatch),
        Terminal("sh", "-ec", commands, cwd=home, env={"GIT_PAGER": "cat"}) as terminal,
    ):
        status = terminal.converse(lambda question: "a" if "Approve" in question else "y")
        assert status == 0, terminal.shown
        assert terminal.shown.partition("PLAN_001")[0].count("[y/N]") == 1

    repo = home / "blog"
    subjects = git(repo, "log", "--format=%s").splitlines()
    assert sorted(subjects) == ["Begin", "Estimate reading time", "Make URL slugs", "Split text into words"]
    assert git(repo, "status", "--short", "-uall").split()[1::2] == [".gitignore", ".dwp/config.json"]
    assert "Make URL slugs" in (repo / REVIEW).with_name("report.html").read_text()
    run("dwp", "verify", "latest", cwd=repo, expect=0)
