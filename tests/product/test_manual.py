"""The manual cites only what exists, and leaves out no command or setting."""

import re

from dwp.supervisor.settings import AgentSettings, Settings, TaskSettings
from dwp_transports.hosts.settings import HostSettings, PoolSettings
from tests.support.tools import PROJECT, run

PAGE = PROJECT / "docs" / "conformance.md"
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


def test_every_table_of_differences_is_linked():
    heading = re.compile(r"^#+ Differences from the reference pack$", re.MULTILINE)
    pages = {page.name for page in PAGE.parent.glob("*.md") if heading.search(page.read_text())}
    linked = re.findall(r"\]\(([\w-]+\.md)#differences-from-the-reference-pack\)", PAGE.read_text())
    assert set(linked) == pages - {PAGE.name}


def test_every_link_leads_to_a_file_and_a_heading():
    for page in *PROJECT.glob("*.md"), *PAGE.parent.glob("*.md"):
        for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name}: {name}"
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings], page.name


def test_every_command_and_setting_has_its_entry():
    commands, settings = (PAGE.with_name(name).read_text() for name in ("commands.md", "settings.md"))
    for command in re.findall(r"^  (\w+)  ", run("dwpd", "--help").stdout, re.MULTILINE):
        assert re.search(rf"^\| .*`{command}[ `]", commands, re.MULTILINE), command
    for section in Settings, AgentSettings, TaskSettings, HostSettings, PoolSettings:
        for key in section.model_fields:
            assert re.search(rf"^\| `(\S+\.)?{key}[.`]", settings, re.MULTILINE), key
