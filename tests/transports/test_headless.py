"""The headless transport end to end: a local host, its runner and keeper, a launcher, and an agent."""

import contextlib
import itertools
import json
from dataclasses import dataclass
from pathlib import Path

import anyio
import psutil
import pytest

from dwp_transports.headless.verdict import classify
from dwp_transports.hosts import open_host
from dwp_transports.hosts.host import Host
from dwp_transports.hosts.settings import HostSettings
from dwp_transports.runs import Launch
from tests.support import codex, fake_ak
from tests.support.hosts import AWKWARD
from tests.support.scripted_model import Answer, Disconnect, Error, Shell
from tests.support.tools import git, make_repo, until

pytestmark = pytest.mark.anyio

AUTONOMY = "--dangerously-bypass-approvals-and-sandbox"
RUN_NUMBERS = itertools.count()


def emit(**event):
    return f"cat <<'END'\n{json.dumps(event)}\nEND\n"


def say(text):
    return emit(type="item.completed", item={"type": "agent_message", "text": text})


@dataclass
class Bench:
    host: Host
    repo: Path
    bin: Path

    def agent(self, script):
        """Make `codex` a shell script."""
        (self.bin / "codex").write_text(f"#!/bin/sh\n{script}\n")
        (self.bin / "codex").chmod(0o755)

    async def start(self, **fields):
        name = f"run-{next(RUN_NUMBERS)}"
        defaults = {"prompt": "Do it", "kind": "codex", "timeout_s": 120, "env_names": [codex.KEY]}
        base = git(self.repo, "rev-parse", "HEAD")
        launch = Launch(id=name, repo=self.repo, base=base, branch=name, message="Work", **defaults | fields)
        await self.host.start(launch)
        return launch

    async def finish(self, launch):
        """The verdict, and the files that the run added."""
        outcome = await self.host.wait(launch.id)
        await self.host.retrieve(launch.id, self.repo, launch.branch)
        names = git(self.repo, "diff", "--name-only", launch.base, outcome.commit).splitlines()
        files = {name: git(self.repo, "show", f"{outcome.commit}:{name}") for name in names}
        return classify(outcome, read_only=launch.read_only), files

    async def run(self, **fields):
        return await self.finish(await self.start(**fields))


@pytest.fixture(params=["builtin", "ak"])
def launcher(request):
    return request.param


@pytest.fixture
def open_bench(launcher, tmp_path, monkeypatch):
    """The host takes its environment when it opens, so each test chooses that moment."""
    monkeypatch.setenv(codex.KEY, "dummy")
    place = tmp_path / "café au lait"
    fake_ak.install(place / "bin")
    repo = make_repo(place / "repo")

    @contextlib.asynccontextmanager
    async def opened():
        settings = HostSettings(ak=launcher, path=[str(place / "bin")])
        host = open_host("local", settings, home=place / "state", commands={})
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(host.serve)
            await host.ready()
            yield Bench(host, repo, place / "bin")
            tasks.cancel_scope.cancel()

    return opened


async def test_a_good_run_completes_with_its_answer_and_its_work(open_bench):
    answer = "Added the text “You've hit your usage limit” for status 429"
    async with open_bench() as bench:
        doctor = await bench.host.probe(["ak", "doctor", "--json"], timeout_s=60)
        assert json.loads(doctor.stdout)["interface"] == 1

        reconnect = emit(type="error", message="Reconnecting... 1/5")
        bench.agent(f"echo hi > hello\n{reconnect}{say(answer)}{emit(type='turn.completed')}")
        launch = await bench.start()
        verdict, files = await bench.finish(launch)
        assert (verdict.state, verdict.answer, files) == ("completed", answer, {"hello": "hi"})
        assert b"Reconnecting" in await bench.host.read_log(launch.id, 0, 10_000)

        verdict, _ = await bench.run(read_only=True)
        assert (verdict.state, verdict.cause) == ("failed", "wrote")


async def test_a_failure_is_told_from_a_usage_limit_and_both_keep_the_work(open_bench):
    limit = "You've hit your usage limit. Try again at 7:18 PM."
    async with open_bench() as bench:
        bench.agent(f"echo half > work\n{say(limit)}exit 3")
        verdict, files = await bench.run()
        assert (verdict.state, verdict.cause, files) == ("failed", "agent", {"work": "half"})
        assert verdict.detail == "the agent exited with status 3"

        bench.agent(
            f"echo half > work\n{say('Fine')}{emit(type='turn.failed', error={'message': limit})}exit 1"
        )
        verdict, files = await bench.run()
        assert (verdict.state, verdict.cause, verdict.detail) == ("cancelled", "usage_limit", limit)
        assert files == {"work": "half"}


async def test_a_launcher_that_is_not_ready_says_why_and_starts_no_agent(open_bench, home):
    async with open_bench() as bench:
        bench.agent('echo "$CODEX_HOME" > home')
        for fields, named in [({"profile": "@work"}, "@work"), ({"kind": "nobody"}, "nobody")]:
            verdict, files = await bench.run(**fields)
            assert (verdict.state, verdict.cause, files) == ("cancelled", "launcher", {})
            assert named in verdict.detail

        profile = home / ".local/share/agentkit/profiles/codex/work"
        profile.mkdir(parents=True)
        verdict, files = await bench.run(profile="@work")
        assert (verdict.state, files) == ("completed", {"home": str(profile)})


async def test_a_run_past_its_timeout_fails(open_bench):
    async with open_bench() as bench:
        bench.agent("sleep 600")
        verdict, _ = await bench.run(timeout_s=1)
        assert (verdict.state, verdict.cause) == ("failed", "timeout")


async def test_a_stop_ends_the_agent_and_keeps_its_work(open_bench):
    async with open_bench() as bench:
        bench.agent("sleep 600 & echo $! > next; mv next pid; wait")
        launch = await bench.start()
        await anyio.to_thread.run_sync(until, Path(bench.host.worktree_of(launch.id), "pid").exists)
        await bench.host.stop(launch.id, "no longer needed")
        verdict, files = await bench.finish(launch)
        assert (verdict.state, verdict.cause, verdict.detail) == ("cancelled", "stopped", "no longer needed")
        assert not psutil.pid_exists(int(files["pid"]))


@pytest.mark.parametrize("launcher", ["builtin"])
async def test_a_stopped_agents_last_words_are_kept(open_bench):
    async with open_bench() as bench:
        words = json.dumps({"type": "item.completed", "item": {"type": "agent_message", "text": "Half done"}})
        # The shell prints them itself, because a program that it started now would be ended too.
        on_term = f"leave() {{ echo '{words}'; exit; }}; trap leave TERM"
        bench.agent(f"{on_term}; : > up; while :; do sleep 600 & wait; done")
        launch = await bench.start()
        await anyio.to_thread.run_sync(until, Path(bench.host.worktree_of(launch.id), "up").exists)
        await bench.host.stop(launch.id, "no longer needed")
        verdict, _ = await bench.finish(launch)
        assert (verdict.cause, verdict.answer) == ("stopped", "Half done")


@pytest.mark.parametrize("inherited", [False, True], ids=["requested", "inherited"])
async def test_asking_takes_the_autonomy_flag_away(open_bench, monkeypatch, inherited):
    if inherited:
        monkeypatch.setenv("AGENTKIT_PERMISSIONS", "ask")
    async with open_bench() as bench:
        bench.agent('echo "$*" > argv; echo "$AGENTKIT_PERMISSIONS" > permissions')
        _, files = await bench.run(ask=not inherited)
        assert "--sandbox workspace-write" in files["argv"]
        assert AUTONOMY not in files["argv"]
        assert files["permissions"] == "ask"


async def test_pwd_names_the_worktree(open_bench):
    async with open_bench() as bench:
        # A shell would put PWD right by itself.
        bench.agent("")
        (bench.bin / "codex").write_text("#!/usr/bin/env python3\nimport os\nprint(os.environ['PWD'])\n")
        launch = await bench.start()
        await bench.host.wait(launch.id)
        path = Path(bench.host.worktree_of(launch.id)).resolve()
        verdict, _ = await bench.finish(launch)
        assert verdict.answer == str(path)


async def test_a_prompt_arrives_whole_or_is_refused_with_the_limit(open_bench, tmp_path):
    async with open_bench() as bench:
        bench.agent(f"""for word; do case $word in It*) printf %s "$word" > '{tmp_path}/got';; esac; done""")
        fits = AWKWARD * (131_071 // len(AWKWARD.encode()))
        verdict, _ = await bench.run(prompt=fits)
        assert verdict.state == "completed"
        assert (tmp_path / "got").read_bytes() == fits.encode()

        verdict, _ = await bench.run(prompt=fits * 9)
        assert (verdict.state, verdict.cause) == ("cancelled", "launcher")
        assert "131,071" in verdict.detail


@pytest.mark.parametrize("launcher", ["no-such-ak"])
async def test_a_missing_launcher_is_named(open_bench):
    async with open_bench() as bench:
        verdict = classify(await bench.host.wait((await bench.start()).id), read_only=False)
        assert (verdict.state, verdict.cause) == ("cancelled", "launcher")
        assert "no-such-ak" in verdict.detail


@pytest.mark.long
async def test_the_real_codex_recovers_from_a_cut_stream_and_reports_a_spent_account(open_bench, monkeypatch):
    replies = {
        "Greet": [Disconnect(), Shell("echo hi > hello"), Answer("Greeted")],
        "Go on": [Shell("echo half > work"), Error(429, {"type": "usage_limit_reached"})],
    }
    with codex.real_codex(lambda prompt, _: replies[prompt].pop(0), monkeypatch) as model:
        async with open_bench() as bench:
            verdict, files = await bench.run(prompt="Greet")
            assert (verdict.state, verdict.answer, files) == ("completed", "Greeted", {"hello": "hi"})
            asked = [(each.prompt, each.step) for each in model.requests]
            assert asked == [("Greet", 0), ("Greet", 0), ("Greet", 1)]

            verdict, files = await bench.run(prompt="Go on")
            assert (verdict.state, verdict.cause, files) == ("cancelled", "usage_limit", {"work": "half"})
