"""`dwpd status --watch`."""

import json
import re
import signal

from dwp.cli.dwpd.watch import screen
from tests.support.project import task
from tests.support.terminal import Terminal
from tests.support.tools import until

COLOUR = re.compile(r"\x1b\[(\d+;)*(3[0-8]|9[0-7])[;m]")


def test_the_view_follows_a_plan_and_gives_the_terminal_back(project):
    project.plan(task("a"))
    project.agent("a", "await go; echo right > a.txt")
    project.serve()
    project.dwpd("submit", "1")
    as_json = project.spawn("status", "--watch", "--json")

    with (
        Terminal("dwpd", "status", "--watch", cwd=project.repo) as coloured,
        Terminal("dwpd", "status", "1", "--watch", cwd=project.repo, env={"NO_COLOR": "1"}) as plain,
    ):
        until(lambda: "a-1-" in coloured.shown and "a-1-" in plain.shown)
        project.tell("go")
        for terminal in coloured, plain:
            until(lambda terminal=terminal: "completed" in terminal.shown)
            terminal.process.send_signal(signal.SIGINT)
            assert terminal.process.wait() == 0 and "\x1b[?1049l" in terminal.shown
        assert COLOUR.search(coloured.shown) and not COLOUR.search(plain.shown)
    first = until(lambda: as_json.output.read_text().split("\n")[:-1])[0]
    assert json.loads(first)["plans"][0]["plan"] == project.folder.name


def crowd(project, size):
    """A real status document, with its one delegate multiplied."""
    project.plan(task("a"))
    project.run()
    status = project.status()
    (plan,), (run,) = status["plans"], status["delegations"]
    names = [f"task-{number:03}" for number in range(size)]
    plan["tasks"] = [plan["tasks"][0] | {"id": f"T-{name}", "state": "running"} for name in names]
    plan["tasks"][-1] |= {"reason": "it asks:\n\x1b[2J" + "可" * 200, "next": "dwpd attach it"}
    status["delegations"] = [
        run | {"id": f"{name}-1-abcdef", "task": f"T-{name}", "state": "launched"} for name in names
    ]
    return status


def test_fifty_delegates_fit_a_small_terminal_and_more_are_counted(project):
    status = crowd(project, 500)
    fifty = status | {"delegations": status["delegations"][-50:]}

    for each, width, height in (fifty, 80, 24), (status, 80, 24), (fifty, 200, 70), (fifty, 10, 3):
        lines = screen(each, width, height)
        assert len(lines) <= height and all(
            line.cell_len <= width and line.plain.isprintable() for line in lines
        )

    shown = "\n".join(line.plain for line in screen(fifty, 80, 24))
    assert all(f"task-{number} " in shown for number in range(450, 500))
    assert "\n!task-499 " in shown and "next: dwpd attach it" in shown
    assert re.search(r"… 4\d\d more", "".join(line.plain for line in screen(status, 80, 24)))
