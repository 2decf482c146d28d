"""docs/conformance.md cites only tests and tables that exist."""

import re

from tests.support.tools import PROJECT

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
