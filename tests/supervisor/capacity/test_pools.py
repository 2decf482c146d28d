"""Pools of workers on a real Nomad."""

import json
import shlex
from collections import Counter

import pytest

from dwp.supervisor.capacity.fleet import FIRST_TRIES, Fleet
from dwp.supervisor.settings import Settings
from dwp.supervisor.state import paths
from dwp.supervisor.store import Store
from dwp_transports.errors import HostError
from dwp_transports.hosts.pools.nomad import Nomad
from dwp_transports.hosts.settings import HostSettings, PoolSettings
from dwp_transports.runner.run.command_line import program_argv
from tests.support.nomad import TOKEN
from tests.support.project import task
from tests.support.tools import until

pytestmark = pytest.mark.long

HALF_DONE = "[ $ATTEMPT = 1 ] && { echo begun > half.txt; tell half; await never; }; cp half.txt a.txt"

OTHER_TASK = """
task "beside" {
  driver = "raw_exec"
  config {
    command = "sleep"
    args = ["600"]
  }
}
"""

PRESTART_TASK = OTHER_TASK.replace("config {", 'lifecycle {\n hook = "prestart"\n }\n config {')


@pytest.fixture
def pool(project, nomad):
    """Configures the pool `farm` as the project's one host."""

    def pool(*, slots=1, job=None, host=None, ak="builtin", **settings):
        template = nomad.job(project.signals / "worker.nomad.hcl", **job or {})
        farm = {"ak": ak, "slots": slots, "path": [str(project.signals)]}
        farm["nomad"] = {"job": template, "idle_s": 1, **settings}
        project.configure(hosts={**(host or {}), "farm": farm})

    return pool


def farm(project):
    return next(each for each in project.ask("status")["hosts"] if each["name"] == "farm")


def cluster_for(template):
    return Nomad("farm", HostSettings(nomad=PoolSettings(job=template)), owner="test")


async def hire(template):
    return await anext(cluster_for(template).start_workers(1))


async def states_of_posts():
    return [post.state for post in await cluster_for(None).allocations()]


def half_done_task(project):
    project.plan(task("a", surface="*.txt", check="grep begun a.txt"))
    project.agent("a", HALF_DONE)


def test_forty_tasks_grow_a_pool_from_none_and_back_through_a_stopped_allocation_and_a_kill(
    project, nomad, pool
):
    names = [f"n{number}" for number in range(40)]
    pool(slots=2, max_workers=3)
    project.configure(fan_out=10)
    project.plan(*map(task, names))
    for number, name in enumerate(names):
        project.agent(name, f"tell {name}; await go{number // 20}; echo right > {name}.txt")
    daemon = project.serve()
    assert not nomad.workers()

    project.dwpd("submit", "1")
    project.wait_for(*names[:6])
    workers = nomad.workers()
    assert len(workers) == farm(project)["workers"] == 3

    nomad.nomad("alloc", "stop", "-detach", workers[0])
    until(lambda: len(project.events("delegation", state="cancelled")) == 2)
    project.tell("go0")
    until(lambda: len(project.marks("landed")) == 20 and farm(project)["running"] == 6)

    workers = nomad.workers()
    daemon.kill()
    daemon.wait()
    project.serve()
    until(lambda: len([each for each in project.ask("status")["hosts"] if each["state"] == "up"]) == 4)
    assert nomad.workers() == workers
    project.tell("go1")
    project.reaches("completed")
    until(lambda: not nomad.workers())

    assert sorted(project.landed()) == sorted(names)
    assert sum(len(project.starts(name)) for name in names) == 42
    until(lambda: farm(project)["workers"] == 0)
    project.assert_sound()


def test_a_worker_is_not_dismissed_while_a_slow_detection_is_giving_it_work(project, nomad, pool):
    (slow := project.signals / "ak").write_text(
        f'#!/bin/sh\n[ "$1" = doctor ] && sleep 3\nexec {shlex.join(program_argv("launcher"))} "$@"\n'
    )
    slow.chmod(0o755)
    pool(idle_s=0, ak=str(slow))
    project.configure(agent={"kind": "opencode"})
    (agent := project.signals / "opencode").write_text("#!/bin/sh\necho right > a.txt\n")
    agent.chmod(0o755)
    project.plan(task("a"))

    project.run()

    assert project.landed() == ["a"] and len(nomad.get("jobs")) == 1


def test_a_daemon_that_looks_in_another_namespace_gives_up_no_run(project, nomad, pool, monkeypatch):
    pool(idle_s=600)  # A command forgets the cluster only if it stops the last worker as it ends.
    project.plan(task("a"))
    project.agent("a", "tell begun; await go; echo right > a.txt")
    (project.signals / "rehearsal.sh").write_text("echo ready > ready.txt")
    project.dwpd("delegate", "1", "--task", "T-a")
    project.wait_for("begun")

    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("NOMAD_TOKEN", TOKEN)
        elsewhere.delenv("NOMAD_NAMESPACE")
        project.serve()
        until(lambda: "started with another NOMAD_NAMESPACE" in (farm(project)["reason"] or ""))
        project.dwpd("stop")
    project.tell("go")
    project.run()

    assert project.landed() == ["a"] and len(project.starts("a")) == 1
    assert "came home" in project.dwpd("doctor").stdout
    until(lambda: not nomad.workers())
    assert not (project.state / "pools/farm.json").exists()


def test_a_stopped_allocation_sends_its_work_and_its_log_home(project, nomad, pool):
    pool()
    half_done_task(project)
    project.agent("a", f"echo thinking aloud; {HALF_DONE}")
    running = project.spawn("run", "1")
    project.wait_for("half")
    nomad.nomad("job", "stop", "-detach", nomad.get(f"allocation/{nomad.workers()[-1]}")["JobID"])

    assert running.wait() == 0, running.output.read_text()
    [stopped] = project.events("delegation", state="cancelled")
    assert stopped["note"] == "worker: the cluster stopped its worker"
    until(lambda: not nomad.workers())
    assert "thinking aloud" in project.dwpd("logs", stopped["delegation_id"]).stdout
    removed = json.loads(project.dwpd("gc", "--older-than", "0", "--json").stdout)["removed"]
    assert [each["kind"] for each in removed].count("log") == 2
    project.assert_sound()


def test_a_worker_that_is_leaving_gets_no_run_though_nomad_lists_it_as_running(project, nomad, pool):
    pool()
    half_done_task(project)
    running = project.spawn("run", "1")
    project.wait_for("half")
    nomad.nomad("alloc", "signal", "-s", "SIGTERM", nomad.workers()[0])

    assert running.wait() == 0, running.output.read_text()
    first, second = project.events("delegation", state="launched")
    assert first["target"] != second["target"]
    project.assert_sound()


def test_the_task_of_a_lost_node_goes_on_elsewhere_from_its_checkpoint(project, nomad, pool):
    nomad.add_node("doomed")
    pool(job={"group": 'affinity {\n attribute = "${node.unique.name}"\n value = "doomed"\n weight = 100\n}'})
    project.configure(checkpoint_s=0.5)
    half_done_task(project)
    running = project.spawn("run", "1")
    until(lambda: project.git("branch", "--list", "dwp/*") and "+begun" in project.git("log", "--all", "-p"))
    nomad.kill_node("doomed")

    assert running.wait() == 0, running.output.read_text()
    [lost] = project.events("delegation", state="cancelled")
    assert lost["note"].startswith("abandoned: outcome unknown") and lost["note"].endswith("on doomed lost")
    assert not project.status()["plans"][0]["warnings"]
    project.assert_sound()


def test_a_pool_that_has_been_up_is_waited_for_while_its_new_worker_does_not_answer(project, nomad, pool):
    pool()
    project.serve()
    project.plan(task("a"))
    project.run()
    until(lambda: not nomad.workers())
    (tries := project.signals / "tries").touch()
    (broken := project.signals / "python3").write_text(f"#!/bin/sh\necho >> {shlex.quote(str(tries))}\n")
    broken.chmod(0o755)
    project.plan(task("b"), name="PLAN_002_more_work")

    running = project.spawn("run", project.folder)
    until(lambda: len(tries.read_text()) > FIRST_TRIES or running.poll() is not None)
    broken.unlink()

    assert running.wait() == 0, running.output.read_text()
    assert project.landed() == ["a", "b"]


def test_the_work_of_a_lost_node_is_fetched_if_it_returns(project, nomad, pool):
    nomad.add_node("away")
    pool(job={"group": 'affinity {\n attribute = "${node.unique.name}"\n value = "away"\n weight = 100\n}'})
    project.plan(task("a"))
    project.agent("a", "echo right $ATTEMPT > a.txt; [ $ATTEMPT != 1 ] || { tell up; await never; }")
    project.serve()
    project.dwpd("submit", "1")
    project.wait_for("up")
    with nomad.node_cut_off("away"):
        project.reaches("completed")

    until(lambda: project.marks("fetched"))
    assert project.work(project.starts("a")[0], "a.txt") == "right 1"
    assert (project.repo / "a.txt").read_text() == "right 2\n"
    until(lambda: not nomad.workers())
    project.assert_sound()


def test_a_worker_without_a_daemon_ends_by_itself_unless_it_holds_work(project, nomad, pool):
    # A new worker counts as an orphan too, until the daemon has found it and connected.
    pool(orphan_s=10, idle_s=600, job={"group": OTHER_TASK})
    project.plan(task("a"), task("b"))
    project.agent("a", "tell a; await b; echo right > a.txt")
    project.agent("b", "tell b; await go; echo right > b.txt; tell done")
    daemon = project.serve()
    project.dwpd("submit", "1")
    until(lambda: project.marks("landed"))
    daemon.kill()
    daemon.wait()
    project.tell("go")
    project.wait_for("done")

    until(lambda: len(nomad.workers()) == 1)
    project.run()
    assert project.landed() == ["a", "b"] and len(project.starts("b")) == 1
    until(lambda: not nomad.workers())
    project.assert_sound()


def test_an_end_that_could_not_be_recorded_at_first_outlasts_its_worker(project, nomad, pool):
    pool(idle_s=0)
    project.plan(task("a"))
    project.agent("a", "tell a; await go; echo right > a.txt")
    project.serve()
    project.dwpd("submit", "1")
    project.wait_for("a")
    obstacle = project.folder / paths.results_of(project.starts("a")[0]) / "outcome.json"
    obstacle.mkdir(parents=True)
    project.tell("go")

    until(lambda: len(project.ask("status")["hosts"]) == 1)
    obstacle.rmdir()
    until(lambda: project.events("delegation", state="completed"))


def strand_work_on_a_worker(project):
    project.git("update-index", "--add", "--cacheinfo", f"160000,{project.git('rev-parse', 'HEAD')},lib")
    project.git("commit", "-qm", "Add a submodule")
    project.plan(task("a"), task("b"))
    project.agent("a", "echo x > lib/a")
    project.serve()
    project.dwpd("wait", project.dwpd("delegate", "1", "--task", "T-a").stdout.strip(), expect=3)


def test_a_pool_grows_past_a_worker_that_cannot_finish_leaving(project, nomad, pool):
    pool(idle_s=600, max_workers=1)
    strand_work_on_a_worker(project)
    [stuck] = nomad.workers()
    nomad.nomad("alloc", "signal", "-s", "SIGTERM", stuck)
    until(lambda: "leaving" in nomad.nomad("alloc", "fs", stuck, f"worker/local/dwpd/{stuck[:8]}").stdout)

    project.dwpd("wait", project.dwpd("delegate", "1", "--task", "T-b").stdout.strip())

    assert len(nomad.workers()) == 2
    assert "it is being stopped" in project.dwpd("status").stdout


def test_a_worker_with_the_only_copy_of_some_work_is_never_dismissed(project, nomad, pool):
    pool(idle_s=0)
    strand_work_on_a_worker(project)

    until(lambda: "holds work that has not been collected" in project.dwpd("status").stdout)
    project.dwpd("stop")
    assert [job["Stop"] for job in nomad.get("jobs")] == [False]


def test_a_worker_that_cannot_be_placed_shows_nomads_reason_and_delays_no_other_host(project, nomad, pool):
    pool(job={"memory": 9_000_000}, host={"local": {"ak": "builtin", "slots": 1}})
    project.plan(task("a"), task("b"))
    project.agent("a", "await go; echo right > a.txt")
    project.serve()
    project.dwpd("submit", "1")

    reason = "Nomad cannot place a worker: memory is exhausted on "  # Other tests add nodes.
    until(lambda: reason in (farm(project)["reason"] or ""))
    until(lambda: reason in (project.tasks()["b"]["reason"] or ""))  # That is once `a` has the local slot.
    project.tell("go")
    project.reaches("completed")
    until(lambda: all(job["Stop"] for job in nomad.get("jobs")))


@pytest.mark.parametrize(
    ("variables", "template", "problem"),
    [
        ({"NOMAD_TOKEN": ""}, None, "Permission denied"),
        ({"NOMAD_ADDR": "http://127.0.0.1:9"}, None, "connection refused"),
        ({}, 'job "x" {', "hosts.farm.nomad.job"),
        ({}, 'job "x" {\n group "x" {}\n}', 'a task named "worker"'),
    ],
)
def test_a_pool_that_cannot_start_says_why(project, nomad, pool, variables, template, problem):
    pool()
    if template:
        (project.signals / "worker.nomad.hcl").write_text(template)
    project.plan(task("a"))
    assert problem in project.run(expect=1, env=variables).stderr
    assert not project.events("delegation")


@pytest.mark.anyio
async def test_a_broken_path_or_command_is_a_refusal_and_not_a_crash(nomad, tmp_path, monkeypatch):
    with pytest.raises(HostError, match=r"cannot use ~worker\.hcl"):
        await hire("~worker.hcl")
    (tmp_path / "nomad").write_text("not a program")
    (tmp_path / "nomad").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    with pytest.raises(HostError, match="Exec format error"):
        await hire(None)


@pytest.mark.anyio
async def test_no_job_goes_to_a_namespace_that_the_pool_does_not_search(nomad, tmp_path, monkeypatch):
    monkeypatch.delenv("NOMAD_NAMESPACE")
    (tmp_path / "job.hcl").write_text('job "x" {\n namespace = "agents"\n task "worker" {}\n}')
    with pytest.raises(HostError, match="give that in NOMAD_NAMESPACE"):
        await hire(str(tmp_path / "job.hcl"))


@pytest.mark.anyio
async def test_a_worker_is_not_running_while_another_task_prepares_for_it(nomad, tmp_path):
    await hire(nomad.job(tmp_path / "job.hcl", group=PRESTART_TASK))
    until(lambda: [each["ClientStatus"] for each in nomad.get("allocations")] == ["running"])
    assert await states_of_posts() == ["starting"]


@pytest.mark.anyio
async def test_a_job_that_no_scheduler_has_seen_is_a_post_to_wait_for(nomad):
    with nomad.schedulers_paused():
        await hire(None)
        assert await states_of_posts() == ["unplaced"]


@pytest.mark.anyio
async def test_a_worker_is_leaving_before_a_scheduler_has_handled_its_jobs_stop(nomad):
    job = await hire(None)
    until(nomad.workers)
    with nomad.schedulers_paused():
        await cluster_for(None).stop_worker(job)
        assert [each["DesiredStatus"] for each in nomad.get("allocations")] == ["run"]
        assert await states_of_posts() == ["leaving"]


def test_a_wrong_token_is_named_when_a_workers_log_cannot_be_read(project, nomad, pool):
    pool()
    half_done_task(project)
    delegation = project.dwpd("delegate", "1", "--task", "T-a").stdout.strip()
    refused = project.dwpd("logs", delegation, env={"NOMAD_TOKEN": ""}, expect=1)
    assert "Permission denied" in refused.stderr
    project.dwpd("cancel", delegation)


def test_a_pool_grows_so_that_a_task_pinned_to_an_unknown_host_can_be_refused(home):
    fleet = Fleet(
        Store(home), Settings(hosts={"farm": HostSettings(nomad=PoolSettings())}), home, lambda: None
    )
    fleet.demand("a lane", Counter(["frm"]))
    assert fleet.pools["farm"].waiting() == 1


def test_the_default_job_runs_and_its_workers_end_with_the_command(project, nomad):
    project.configure(hosts={"farm": {"ak": "builtin", "nomad": {}}})
    project.plan(task("a"))
    project.run()
    assert project.landed() == ["a"]
    until(lambda: not nomad.workers())
