"""Merging goes by what is committed, and settles changelogs and generated files without an agent."""

import json
import shlex
import shutil

import pytest

from tests.support.task_files import entry, plan_from

GENERATE = "cat parts/* > all; echo stray >> other; echo stray > new; git add other new"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())


def race(project, files, top="", *, again="exit 1", check="true"):
    """Each file has a text in the base, on the branch and in the work. The branch moves as the agent runs."""
    base, ours, theirs = ({name: texts[n] for name, texts in files.items() if texts[n]} for n in range(3))
    for side in (base, ours):
        write(project.repo, side)
        project.git("add", "--", *side)
        project.git("commit", "-qm", "Change some files")
    project.git("branch", "target", "HEAD~")
    write(project.signals / "work", theirs)
    move = shlex.join(
        ["git", "-C", str(project.repo), "branch", "-f", "target", project.git("rev-parse", "HEAD")]
    )
    project.agent("a", f'if [ $ATTEMPT = 1 ]; then cp -R "$SIGNALS/work/." .; {move}; else {again}; fi')
    plan_from(project, 'branch = "target"', top, entry("a", files=None, check=check))


def landed(project, name):
    file = project.signals / "blob"
    project.git("archive", "-o", file, "target", name)
    shutil.unpack_archive(file, project.signals / "landed", "tar", filter="data")
    return (project.signals / "landed" / name).read_bytes().decode()


@pytest.mark.long
def test_the_tips_attributes_and_the_persons_drivers_count_whatever_is_checked_out(project):
    files = {
        "deep/.gitattributes": (None, "list merge=union\nown merge=own\n", None),
        "deep/list": ("1\n", "1\nours\n", "1\ntheirs\n"),
        "deep/own": ("base\n", "ours\n", "theirs\n"),
        "tools/merge.sh": ('cat "$2" tools/tail >> "$1"\n', None, None),
        "tools/tail": ("driven\n", None, None),
        "value": ("1\n", "2\n", "3\n"),
    }
    project.git("config", "merge.own.driver", "sh ./tools/merge.sh %A %B")
    race(project, files, again='grep -rl "^<<<<" deep value > "$SIGNALS/marked"; echo 5 > value')
    project.git("checkout", "-qb", "elsewhere", "HEAD~2")
    write(project.repo, {".gitattributes": "value merge=union\n", "deep/.gitattributes": "* -merge\n"})
    before = project.git("status", "--porcelain")

    project.run()

    assert (project.signals / "marked").read_text() == "value\n"
    assert landed(project, "deep/list") == "1\nours\ntheirs\n"
    assert landed(project, "deep/own") == "ours\ntheirs\ndriven\n"
    assert landed(project, "value") == "5\n"
    assert project.git("status", "--porcelain") == before


def test_changelogs_keep_what_both_sides_added(project):
    files = {
        "CHANGELOG.md": (
            "# Log\n",
            "# Log\n## Fixed\n- a\n",
            "# Log\n## Fixed\n- b\n",
            "# Log\n## Fixed\n- a\n- b\n",
        ),
        "crlf/NEWS": ("0\r\n", "0\r\na\r\n", "0\r\nb\r\n", "0\r\na\r\nb\r\n"),
        "bare/NEWS": ("0", "0\na", "0\nb", "0\na\nb"),
        "both/NEWS": ("0\r\n1", "0\r\n1\r\na", "0\r\n1\r\nb\r\n", "0\r\n1\r\na\r\nb\r\n"),
        "new/Changes.rst": (None, "Log\n=======\né\n", "Log\n=======\nb\n", "Log\n=======\né\nb\n"),
        "alike/NEWS": ("0\n", "0\n\na\nsame\n", "0\n\nb\nsame\n", "0\n\na\nsame\n\nb\nsame\n"),
        "within/NEWS": ("0\n", "0\na\nb\n", "0\nb\n", "0\na\nb\n"),
    }
    race(project, files)

    project.run()

    assert {name: landed(project, name) for name in files} == {name: each[3] for name, each in files.items()}
    assert len(project.starts("a")) == 1


def test_the_agent_gets_only_the_real_disagreements(project):
    added = ("0\n", "0\na\n", "0\nb\n")
    files = {
        "log/changed": ("v1\n1\n2\n3\n", "v2\n1\n2\n3\na\n", "v3\n1\n2\n3\nb\n"),
        "log/deleted": ("0\n1\n", "0\n", "0\n2\n"),
        "log/added": added,
        "log/forbidden": added,
        "NEWS": added,
        "all": added,
        "parts/a": (None, "a\n", None),
        ".gitattributes": ("forbidden -merge\n", None, None),
        "parts/b": (None, None, "b\n"),
    }
    top = f'append_only = "log"\nregenerate = {{ all = "{GENERATE}" }}'
    race(
        project,
        files,
        top,
        again="sed -i.old '/^[<=>]/d' log/changed log/deleted NEWS; mv log/*.old NEWS.old \"$SIGNALS\"",
    )

    project.run()

    brief, changed = project.brief("a", 2), (project.signals / "changed.old").read_text()
    assert [line[:7] for line in changed.splitlines()] == ["<" * 7, "v2", "=" * 7, "v3", ">" * 7, *"123ab"]
    assert "NEWS, all, log/changed, log/deleted, log/forbidden" in brief and GENERATE in brief
    assert landed(project, "log/added") == "0\na\nb\n"
    assert landed(project, "all") == "a\nb\n"  # The agent left its markers alone.


GENERATED = {
    "all": ("0\n", "0\na\n", "0\nb\n"),
    "other": ("kept\n", None, None),
    "parts/0": ("0\n", None, None),
    "parts/a": (None, "a\n", None),
    "parts/b": (None, None, "b\n"),
}


def test_a_generated_file_is_made_again_even_if_the_set_up_needs_it(project):
    project.configure(setup=["cat parts/* | cmp - all"])
    race(project, GENERATED, f'regenerate = {{ all = "{GENERATE}" }}')

    project.run()

    assert landed(project, "all") == "0\na\nb\n"
    assert project.git("diff", "--name-only", "target~", "target").split() == ["all", "parts/b"]
    assert len(project.starts("a")) == 1
    project.assert_sound()


@pytest.mark.parametrize(
    ("command", "said"), [("expr 6 '*' 7; exit 3", "42"), ("true", "would lose your change")]
)
@pytest.mark.long
def test_a_command_that_makes_nothing_leaves_the_conflict_to_the_agent(project, command, said):
    race(project, GENERATED, f'regenerate = {{ all = "{command}" }}', again="cat parts/* > all")

    project.run()

    assert "conflicts with the branch in all" in project.brief("a", 2) and said in project.brief("a", 2)
    assert landed(project, "all") == "0\na\nb\n"


@pytest.mark.long
def test_a_generator_that_is_not_installed_holds_the_work(project):
    maker = project.signals / "maker"
    race(project, GENERATED, f'regenerate = {{ all = "{maker}" }}')
    assert "is held" in project.run(expect=3).stdout

    maker.write_text("#!/bin/sh\ncat parts/* > all\n")
    maker.chmod(0o755)
    project.run()

    assert (landed(project, "all"), len(project.starts("a"))) == ("0\na\nb\n", 1)


@pytest.mark.long
@pytest.mark.parametrize("moment", ["making", "checking"])
def test_the_generated_file_that_was_checked_lands_through_a_kill(project, moment):
    def pause(name):
        signal = project.signals / name
        wait = f"until [ -e {project.signals}/go ]; do sleep 0.05; done"
        return f"if [ {name} = {moment} ]; then touch {signal}; {wait}; fi"

    command = json.dumps(f"cat parts/* > all; echo $$ >> all; {pause('making')}")
    check = f"{pause('checking')}; cp all {project.signals}/checked"
    race(project, GENERATED, f"regenerate = {{ all = {command} }}", check=check)
    daemon = project.spawn("run", project.folder)
    project.wait_for(moment)
    daemon.kill()
    daemon.wait()
    (project.signals / "go").touch()

    project.run()

    assert landed(project, "all") == (project.signals / "checked").read_text()
    assert landed(project, "all").startswith("0\na\nb\n") and len(project.starts("a")) == 1
    project.assert_sound()


@pytest.mark.long
def test_markers_that_neither_the_agent_nor_the_command_removes_are_no_new_conflict(project):
    race(project, GENERATED, 'regenerate = { all = "exit 3" }', again="true")

    said = " ".join(project.run(expect=3).stdout.split())

    assert len(project.starts("a")) == 3
    assert "leaves a conflict unresolved in all" in said
    assert "(exit 3)" in project.brief("a", 3)
