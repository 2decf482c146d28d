"""With `overlap = "merge"`, tasks run at once whatever files they may touch."""

from tests.support.task_files import entry, plan_from
from tests.support.tools import run

LINES = "".join(f"{number}\n" for number in range(20))


def test_tasks_that_share_a_file_run_at_once_and_are_no_delegations(project):
    project.commit("shared", LINES)
    plan_from(project, 'check = "test -s shared"', *(entry(name, files=None) for name in "abc"))
    for name, line in zip("abc", (1, 10, 20), strict=True):
        edit = f"sed '{line}s/.*/{name}/' shared > new; mv new shared; echo right > {name}.txt"
        project.agent(name, f"{edit}; tell {name}; await a; await b; await c")

    project.run()

    assert [line for line in project.git("show", "main:shared").split() if line.isalpha()] == [*"abc"]
    assert [len(project.starts(name)) for name in "abc"] == [1, 1, 1]
    assert not project.events("delegation")
    assert len(project.events("gate_run", command="test -s shared", exit_code=0)) == 3
    run("dwp", "verify", project.folder, expect=0)
    project.assert_sound()
