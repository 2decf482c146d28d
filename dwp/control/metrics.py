"""Prometheus metrics. Each scrape asks the socket for the status document, like any other client."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import get_args

from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from dwp.control import client
from dwp.control.wire import Json
from dwp.errors import DwpError
from dwp.supervisor.state.inputs import State

ADDRESS = "127.0.0.1"
PLAN_STATES = ("running", "waiting", "needs_parent", "paused", "stopped", "completed", "error")
RUN_STATES = ("launched", "completed", "failed", "cancelled")
HELP = {
    "dwpd_up": "Whether the daemon answers.",
    "dwpd_plan_state": "1 for the state that a plan is in.",
    "dwpd_tasks": "A plan's tasks, by state.",
    "dwpd_runs": "A plan's runs of agents, by state.",
    "dwpd_tokens": "The tokens that a plan's agents have reported.",
    "dwpd_cost_usd": "The cost that a plan's agents have reported.",
    "dwpd_limit": "A limit of a plan, in its unit.",
    "dwpd_limit_spent": "What is spent of an enforced limit.",
    "dwpd_host_up": "Whether a host or a pool answers.",
    "dwpd_host_slots": "The most agents that a host or a pool may have.",
    "dwpd_host_agents": "The agents that a host or a pool has.",
    "dwpd_pool_workers": "The workers that a pool has.",
}

Sample = tuple[str, dict[str, str], float | None]


@contextmanager
def serving_metrics(home: Path, port: int) -> Iterator[None]:
    registry = CollectorRegistry()
    registry.register(_Daemon(home))
    ProcessCollector(registry=registry)
    try:
        server, _ = start_http_server(port, ADDRESS, registry)
    except OSError as error:
        remedy = "see whether another dwpd is running, or change dwpd.metrics_port"
        raise DwpError(
            f"cannot serve metrics on {ADDRESS}:{port}: {error.strerror}", remedy=remedy
        ) from error
    with server:
        try:
            yield
        finally:
            server.shutdown()


class _Daemon(Collector):
    def __init__(self, home: Path) -> None:
        self._home = home

    def collect(self) -> Iterator[Metric]:
        try:
            samples = [("dwpd_up", {}, 1), *_samples(client.ask(self._home, "status").result)]
        except DwpError:
            samples = [("dwpd_up", {}, 0)]
        metrics = {name: Metric(name, text, "gauge") for name, text in HELP.items()}
        for name, labels, value in samples:
            if value is not None:  # An unknown value is left out, because 0 would be wrong.
                spelt = {key: text.encode(errors="backslashreplace").decode() for key, text in labels.items()}
                metrics[name].add_sample(name, spelt, value)
        yield from metrics.values()


def _samples(status: Json) -> Iterator[Sample]:
    runs = defaultdict(list)
    for run in status["delegations"]:
        runs[run["folder"]].append(run)
    for plan in status["plans"]:
        yield from _of_plan(plan, runs[plan["folder"]])
    for host in status["hosts"]:
        if "/" not in host["name"]:  # Each worker of a pool would be a series that never ends.
            labels = {"host": host["name"]}
            yield "dwpd_host_up", labels, host["state"] in ("up", "waiting")
            yield "dwpd_host_slots", labels, host["slots"] * (host["max_workers"] or 1)
            yield "dwpd_host_agents", labels, host["running"]
            yield "dwpd_pool_workers", labels, host["workers"]


def _of_plan(plan: Json, runs: list[Json]) -> Iterator[Sample]:
    labels = {"plan": plan["plan"], "folder": plan["folder"]}
    for name, states, things in (
        ("dwpd_plan_state", PLAN_STATES, [plan]),
        ("dwpd_tasks", get_args(State), plan["tasks"]),
        ("dwpd_runs", RUN_STATES, runs),
    ):
        counts = Counter(each["state"] for each in things)
        yield from ((name, labels | {"state": state}, counts[state]) for state in states)
    for figure in "tokens", "cost_usd":
        known = [run[figure] for run in runs if run[figure] is not None]
        yield f"dwpd_{figure}", labels, sum(known) if known else None
    for limit in plan["limits"]:
        named = labels | {"limit": limit["limit_id"], "unit": limit["unit"]}
        yield "dwpd_limit", named, limit["limit"]
        yield "dwpd_limit_spent", named, limit["spent"]
