"""The manual cites only what exists, and leaves out no command or setting."""

import re

from dwp.supervisor.settings import AgentSettings, Settings, TaskSettings
from dwp_transports.hosts.settings import HostSettings, PoolSettings
from dwp_transports.sandbox_settings import SandboxSettings
from tests.support.tools import PROJECT, run

DOCS = PROJECT / "docs"
PAGE = DOCS / "conformance.md"
RULES = {f"{group}{n}" for group, last in {"D": 13, "R": 16, "A": 12}.items() for n in range(1, last + 1)}


def test_every_rule_has_one_row_and_every_test_that_it_names_exists():
    rows = re.findall(r"^\| ([DRA][0-9]+) \|(.*)", PAGE.read_text(), re.MULTILINE)
    assert sorted(rule for rule, _ in rows) == sorted(RULES)
    for rule, row in rows:
        cited = re.findall(r"`(tests/[^`:]+)::([^`]+)`", row)
        assert cited, f"{rule} names no test"
        for file, name in cited:
            defined = rf"^(?:async def |def )?{re.escape(name)}(?:\(| = )"
            assert re.search(defined, (PROJECT / file).read_text(), re.MULTILINE), f"{rule}: {file}::{name}"


def anchors(page, level="#+"):
    prose = re.sub(r"^```.*?^```", "", page.read_text().lower(), flags=re.MULTILINE | re.DOTALL)
    headings = re.findall(rf"^{level} (.*)", prose, re.MULTILINE)
    return [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


def links(page):
    for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        yield (page.parent / name if name else page).resolve(), anchor


def test_every_table_of_differences_is_linked():
    differences = DOCS / "standard/differences.md"
    linked = [anchor for target, anchor in links(PAGE) if target == differences]
    assert linked and linked == anchors(differences, "##")


def test_every_link_leads_to_a_file_and_a_heading():
    for page in *PROJECT.glob("*.md"), *DOCS.rglob("*.md"):
        for target, anchor in links(page):
            assert target.exists(), f"{page}: {target}"
            assert not anchor or anchor in anchors(target), f"{page}: {target}#{anchor}"


def test_every_page_is_in_the_contents():
    contents = DOCS / "README.md"
    assert set(DOCS.rglob("*.md")) - {target for target, _ in links(contents)} == {contents}


def test_every_page_that_the_code_names_exists():
    cited = run("git", "grep", "-hoE", r"docs/[a-z/-]+\.md", "--", ":!tests", ":!*.md", cwd=PROJECT).stdout
    assert cited and [name for name in cited.split() if not (PROJECT / name).exists()] == []


def test_every_command_and_setting_has_its_entry():
    commands, settings = ((DOCS / f"reference/{name}.md").read_text() for name in ("commands", "settings"))
    for command in re.findall(r"^  (\w+)  ", run("dwpd", "--help").stdout, re.MULTILINE):
        assert re.search(rf"^\| .*`{command}[ `]", commands, re.MULTILINE), command
    for section in Settings, AgentSettings, TaskSettings, HostSettings, PoolSettings, SandboxSettings:
        for key in section.model_fields:
            assert re.search(rf"^\| `(\S+\.)?{key}[.`]", settings, re.MULTILINE), key
