"""`dwpd report`, read by a real browser."""

import json
import os
import re
import shutil
from html.parser import HTMLParser

from tests.support.far_hosts import far_hosts
from tests.support.project import task
from tests.support.tools import missing_peer, run

HOSTILE = "</pre></title><script>document.title='owned'</script><img src=x onerror=alert(1)>\"'\x1b[31m\u202e"
EVENT = '{"type": "turn.completed", "usage": {"input_tokens": 1000, "output_tokens": 234}}'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def in_a_browser(path, profile):
    """The document as Chromium has built it. No name resolves, so it reaches nothing."""
    if not shutil.which("chromium"):
        missing_peer("Chromium is not installed")
    flags = ["--headless", f"--user-data-dir={profile}", "--host-resolver-rules=MAP * ~NOTFOUND"]
    flags += [
        "--disable-background-networking",
        "--disable-gpu",
        *(["--no-sandbox"] if os.getuid() == 0 else []),
    ]
    return Page(run("chromium", *flags, "--dump-dom", path.as_uri(), expect=0).stdout)


def test_the_report_tells_the_night_and_what_agents_wrote_stays_text(project, tmp_path):
    far_hosts(project, one={}, two={})
    project.configure(tasks={"T-quick": {"host": "one"}, "T-slow": {"host": "two"}})
    (project.signals / "hostile").write_text(HOSTILE)
    project.plan(
        task("quick", surface="*.bin", check="true") | {"title": HOSTILE},
        task("slow", check="sh -c 'cat slow.txt; grep -q right slow.txt'"),
        task("last", after=["quick", "slow"]),
        task("own", parallel_safe=False),
    )
    project.agent("quick", r"""printf '\0' > "$(printf '<b>\377.bin')"; cat "$SIGNALS/hostile" """)
    project.agent(
        "slow",
        f"""echo '{EVENT}'; [ $ATTEMPT = 1 ] && cp "$SIGNALS/hostile" slow.txt ||"""
        """ { await quick-landed; echo right > slow.txt; }""",
    )
    (hook := project.repo / ".git/hooks/post-merge").write_text(f"touch '{project.signals}/quick-landed'")
    hook.chmod(0o755)
    project.run(expect=3)
    project.dwpd("gc", "--older-than", "0")

    told = json.loads(project.dwpd("report", "1", "--json", "--out", out := tmp_path / "a page.html").stdout)

    assert told["critical_path"] == ["T-slow", "T-last"]
    briefs = [project.brief(*each) for each in (("quick", 1), ("slow", 1), ("slow", 2), ("last", 1))]
    costs = {name: figure["value"] for name, figure in told["costs"].items()}
    assert costs["instruction_bytes"] == len("".join(briefs).encode())
    assert (costs["tokens"], costs["cost_usd"]) == (2468, None)
    assert told["runs"][-1]["changes"] == [{"path": "last.txt", "added": 1, "removed": 0}]

    page = in_a_browser(out, tmp_path / "profile")
    assert not {"script", "img", "link", "iframe"} & {tag for tag, _ in page.tags}
    ids = {attributes["id"] for _, attributes in page.tags if "id" in attributes}
    assert {attributes["href"] for _, attributes in page.tags if "href" in attributes} <= {
        f"#{each}" for each in ids
    }
    assert page.text.count(HOSTILE[:-6]) == 4  # A title twice, an answer and a gate's log.
    assert not re.search("[\x1b\u202e]", page.text)
    bars = [
        each["aria-label"].partition(" on ")[2]
        for _, each in page.tags
        if "bar" in each.get("class", "").split()
    ]
    assert bars.count("two: rejected") == 1 and "one: landed" in bars and len(bars) == 4
    for fact in ("<b>\\udcff.bin", "binary", "2,468", "no agent reported a cost", "dwpd done T-own"):
        assert fact in page.text
    assert "T-slow → T-last" in page.text and "T-last, after " in page.text


def test_no_output_replaces_a_record(project):
    journal = project.plan(task("a")) / "journal.ndjson"
    before = journal.read_bytes()
    for command in ["dwpd", "report", "1"], ["dwp", "outcomes", "--plan", project.folder, "receipt"]:
        assert (
            "among the plan's records" in run(*command, "--out", journal, cwd=project.repo, expect=1).stderr
        )
    assert journal.read_bytes() == before


def test_a_plan_that_never_ran_has_a_report_that_gives_each_reason_once(project):
    limit = {"id": "n", "limit": 0, "unit": "dispatches", "enforcement": "enforced", "metering_source": "a"}
    project.plan(*(task(f"n{number}") for number in range(12)), resource_envelope={"limits": [limit]})
    assert project.dwpd("report", "latest").stdout == f"{project.folder}/report.html\n"
    text = Page((project.folder / "report.html").read_text()).text
    assert "nothing has been launched" in text
    assert "T-n9 and 2 more: " in text and text.count(" raise ") == 1
    assert "give --out a file" in project.dwpd("report", "1", "--out", ".", expect=1).stderr
