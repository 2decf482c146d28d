"""A sandbox's private network, through the commands. Every server is the test's own, on loopback."""

import shlex
import sys

import pytest

from tests.product.test_conversations import CHECK, both_clis, in_order, sent
from tests.product.test_real_agents import token_limit, tokens_counted
from tests.support.agents.clis import CLAUDE
from tests.support.agents.user import agent_user
from tests.support.project import task
from tests.support.sandbox import need_bubblewrap
from tests.support.scripted_model import Answer, ScriptedModel, Shell, Usage
from tests.support.tools import until
from tests.transports.runner.network.test_proxy import site  # noqa: F401 - a fixture

pytestmark = pytest.mark.long

# It holds port 3000 throughout, and says how each URL answered. Its arguments are signals to send and await.
VISITOR = """
import os, socket, sys, time, urllib.error, urllib.request
assert b"dummy-password" not in open("/proc/1/environ", "rb").read() + str(os.environ).encode()
held = socket.create_server(("127.0.0.1", 3000))
if sys.argv[2:]:
    open(sys.argv[2], "w").close()
    while not os.path.exists(sys.argv[3]):
        time.sleep(0.05)
for url in {urls!r} + ["http://" + sys.argv[1] + ".invalid/"]:
    try:
        print(urllib.request.urlopen(url, b"hello").read().decode())
    except urllib.error.HTTPError as error:
        print(error.code)
    except urllib.error.URLError as error:
        print(type(error.reason).__name__)
"""


@pytest.fixture(autouse=True)
def sandbox_works():
    need_bubblewrap()


def test_runs_share_no_port_and_reach_only_what_is_listed_even_with_no_daemon(project, site, monkeypatch):  # noqa: F811
    monkeypatch.setenv("HTTPS_PROXY", f"http://me:dummy-password@127.0.0.1:{site.server_port}")
    signals = project.signals
    with ScriptedModel(in_order()) as unlisted:
        urls = [f"http://127.0.0.1:{site.server_port}/", unlisted.url]
        (signals / "visit.py").write_text(VISITOR.format(urls=urls))
        visit = shlex.join([sys.executable, str(signals / "visit.py")])
        expected = "<hello\nConnectionRefusedError\n403"
        allowed = [f"localhost:{site.server_port}"]
        project.configure(
            sandbox={"enabled": True, "network": "private", "allow_hosts": allowed, "write": [str(signals)]},
        )
        # The set-up and the checks must get the same answers as the agents.
        verify = f'[ "$({visit} %s | xargs)" = "{" ".join(expected.split())}" ]'
        project.configure(setup=[verify % "set-up"])
        project.plan(*(task(name, check=f"test -s {name}.txt && {verify % 'check'}") for name in "ab"))
        for name in "ab":
            project.agent(
                name,
                f"{visit} for-$NAME $SIGNALS/holds-$NAME $SIGNALS/go > $NAME.txt; tell did-$NAME; await end",
            )
        daemon = project.spawn("run", project.folder)
        project.wait_for("holds-a", "holds-b")
        daemon.kill()
        daemon.wait()
        project.tell("go")
        project.wait_for("did-a", "did-b")
        again = project.spawn("run", project.folder)
        until(lambda: "for-a.invalid" in str(project.status()["plans"][0]["warnings"]))
        project.tell("end")
        assert again.wait() == 0, again.output.read_text()
        assert not unlisted.requests

    assert [project.git("show", f"main:{name}.txt") for name in "ab"] == [expected] * 2
    refused = {run["task"]: run["refused_hosts"] for run in project.status()["delegations"]}
    assert refused == {f"T-{name}": ["set-up.invalid", f"for-{name}.invalid"] for name in "ab"}
    for shown in project.dwpd("status"), project.dwpd("logs", "a"):
        lines = (shown.stdout + shown.stderr).splitlines()
        assert any('"for-a.invalid"' in line and "sandbox.allow_hosts" in line for line in lines)
    project.assert_sound()


def test_a_check_that_fails_for_a_refused_host_names_it_in_status(project):
    fetch = "import urllib.request; urllib.request.urlopen('https://packages.invalid')"
    project.configure(sandbox={"enabled": True, "network": "private"}, check_reruns=0)
    project.plan(task("a", check=f"test -e a.txt && {shlex.join([sys.executable, '-c', fetch])}"))
    assert project.run(expect=None).returncode
    assert (
        'refused "packages.invalid"; to allow it, add it to sandbox.allow_hosts'
        in project.dwpd("status").stdout
    )


@both_clis
def test_a_real_agent_finishes_and_resumes_through_the_proxy(project, cli):
    script = in_order(
        Shell("echo wrong > a.txt; echo uid-$(id -u) at $HTTPS_PROXY", Usage(input=1000)),
        Answer("My first answer", Usage(input=2000)),
        Shell("echo right > a.txt && git add a.txt && git commit -qm Mine", Usage(input=4000)),
        Answer("Done", Usage(input=8000)),
    )
    project.plan(task("a", check=CHECK), resource_envelope=token_limit(100_000))
    # Unlike 127.0.0.1, this address is not forwarded into the sandbox, so the CLI must use the proxy.
    with agent_user(cli, script, model_address="127.0.0.2") as user:
        settings = user.settings()
        allowed = [user.model.url.removeprefix("http://")]
        settings["hosts"]["user"]["sandbox"] = {"enabled": True, "network": "private", "allow_hosts": allowed}
        project.configure(**settings)
        project.run()

    _, _, retry, _ = user.model.requests
    assert "it says wrong" in retry.prompt and "## Objective" not in retry.prompt
    assert "My first answer" in sent(retry) and f"uid-{user.account.pw_uid} at http://127.0.0.1:3128" in sent(
        retry
    )
    assert project.git("show", "main:a.txt") == "right"
    runs = project.status()["delegations"]
    assert [(run["resumed"], run["tokens"]) for run in runs] == [(False, 3040), (True, 12040)]
    assert tokens_counted(project) == user.model.tokens_served()
    project.assert_sound()


def test_a_model_on_the_hosts_loopback_is_refused_and_named_until_it_is_listed(project):
    project.plan(task("a"))
    with agent_user(CLAUDE, in_order()) as user:
        settings = user.settings()
        settings["hosts"]["user"]["sandbox"] = {"enabled": True, "network": "private"}
        project.configure(**settings)
        running = project.spawn("run", project.folder)
        remedy = (
            f'refused "{user.model.url.removeprefix("http://")}"; to allow it, add it to sandbox.allow_hosts'
        )
        until(lambda: remedy in running.output.read_text())
        running.kill()
    assert not user.model.requests
