"""Targets 13, 14 and 15: the live page, in the real Chromium."""

import shutil
import statistics
import time
from contextlib import contextmanager
from functools import partial
from subprocess import PIPE, Popen
from typing import NamedTuple

import psutil
from playwright.sync_api import Error, sync_playwright

from benchmarks.crowd import PATIENCE_S, SETTLE_S, await_count
from benchmarks.figures import Figure, Unmeasured, medians, timed
from benchmarks.workload import REWRITE, Workload
from dwp.cli.dwpd.web.visit import key_of

# A browser reports only the tasks that take 50 ms or more.
WATCH_LONG_TASKS = """
window.longest = 0;
new PerformanceObserver((list) => {
  for (const task of list.getEntries()) window.longest = Math.max(window.longest, task.duration);
}).observe({ type: "longtask" });
"""
NEXT_FRAME = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"
FROZEN = "ms", "limit", 0.2, 1  # A person notices a page that does not answer for longer.
LARGE_AGENT = """
echo right > d0/f0.txt
seq {lines} | sed 's/.*/total = add(total, &, "some words")  # and a comment/' > d0/large.py
say() {{ sed 's/.*/{{"type":"item.completed","item":{{"id":"0","type":"agent_message","text":"&"}}}}/'; }}
seq -f 'Step %g of an agent that has a great deal to say about its work.' 999999 | say | head -c {log_bytes}
echo; echo 'The last line.' | say
"""


class Site:
    """`dwpd web` for a workload, and a browser that is signed in to it."""

    def __init__(self, work, server, context, address):
        self.server, self._context = psutil.Process(server.pid), context
        self.overview = address.partition("?")[0]
        self.plan = f"{self.overview}plans/{key_of(work.folder)}"
        context.set_default_timeout(PATIENCE_S * 1000)
        context.add_init_script(WATCH_LONG_TASKS)
        self.open(address).close()

    def open(self, address):
        page = self._context.new_page()
        if not page.goto(address).ok:
            raise Unmeasured(f"a page was refused: {page.inner_text('body')}")
        return page


@contextmanager
def _chromium():
    if not (path := shutil.which("chromium")):
        raise Unmeasured("Chromium is not installed")
    with sync_playwright() as playwright:
        flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        try:
            yield playwright.chromium.launch(executable_path=path, args=flags)
        except Error as error:
            raise Unmeasured(error.message) from error


@contextmanager
def _site(work, browser):
    with Popen(["dwpd", "web"], cwd=work.repo, text=True, stdout=PIPE, stderr=PIPE) as server:
        try:
            if not (first_line := server.stdout.readline()):
                raise Unmeasured(f"`dwpd web` did not start: {server.stderr.read()}")
            with browser.new_context(viewport={"width": 1280, "height": 800}) as context:
                yield Site(work, server, context, first_line.split()[-1])
        finally:
            server.terminate()
            server.communicate()


def _cpu_s(processes):
    return sum(sum(each.cpu_times()[:2]) for each in processes)


def _browser_cpu_s(browser):
    processes = browser.new_browser_cdp_session().send("SystemInfo.getProcessInfo")["processInfo"]
    return sum(each["cpuTime"] for each in processes)


def crowded_overview(bench):
    size = bench.size(500)
    # The page does not depend on the repository's size, and one file makes the crowd quick to start.
    work = Workload(tasks=1, width=size, files=1, agent=': > "$1/$DWP_TASK"; sleep 3600')
    work.gates = {f"T-n{number}": "true" for number in range(size)}
    (marks := work.root / "marks").mkdir()
    work.agent += ["agent", str(marks)]
    work.plan()
    with work.daemon() as daemon, _chromium() as browser, _site(work, browser) as site:
        work.dwpd("submit", work.folder)
        await_count(size, "agents started", lambda: len(list(marks.iterdir())))
        time.sleep(SETTLE_S * bench.scale)
        began = time.perf_counter()
        page, runs = site.open(site.overview), bench.runs(5)
        page.evaluate(NEXT_FRAME)
        first_s = time.perf_counter() - began
        ours = [site.server, psutil.Process(daemon.pid)]
        if f"T-n{size - 1}" not in page.content():
            raise Unmeasured("the overview does not show every agent")
        before = _cpu_s(ours)
        took = medians({"load": partial(timed, lambda: (page.reload(), page.evaluate(NEXT_FRAME)))}, runs)
        yield Figure(f"The overview, {size} agents", took["load"], "ms", "limit", 1, most=1)
        yield Figure("Its first load, in a new tab", first_s, "ms", "limit", 1, most=1)
        yield Figure("CPU of dwpd for a load", (_cpu_s(ours) - before) / runs, "ms")


def open_pages(bench):
    """Instant tasks fill both cores, so there the plan loses whatever time the browser takes."""
    for agent_s in 2, 0:
        yield from _open_pages(bench, agent_s)


def _open_pages(bench, agent_s):
    sides = {False: [], True: []}
    with _chromium() as browser:
        for number in range(bench.runs(3)):
            for is_watched in sorted(sides, reverse=bool(number % 2)):  # Neither side is always first.
                sides[is_watched].append(_run_watched(bench, browser, agent_s, is_watched=is_watched))
    alone, watched = (Cost(*map(statistics.median, zip(*side, strict=True))) for side in sides.values())
    name = f"A plan of {agent_s} s agents, with five pages open"
    yield Figure(name, watched.seconds, "s", "with none", alone.seconds, most=1.05)
    yield Figure("CPU of the daemon", watched.daemon_s, "s", "with none", alone.daemon_s)
    yield Figure("CPU of dwpd web", 100 * watched.server_s / watched.seconds, "% of a core")
    yield Figure("CPU of Chromium", 100 * watched.browser_s / watched.seconds, "% of a core")


class Cost(NamedTuple):
    """How long a plan took, and the CPU time that was used meanwhile."""

    seconds: float
    daemon_s: float
    server_s: float
    browser_s: float


def _run_watched(bench, browser, agent_s, *, is_watched):
    work = Workload(tasks=bench.size(32), width=4, agent=f"sleep {agent_s * bench.scale:g}; {REWRITE}")
    work.plan()
    with work.daemon() as daemon, _site(work, browser) as site:
        first, last = (f"{site.plan}/tasks/T-n{number}" for number in (0, len(work.gates) - 1))
        addresses = [site.overview, site.plan, first, last, f"{site.overview}review"]
        pages = [site.open(each) for each in addresses if is_watched]
        time.sleep(SETTLE_S * bench.scale)  # Opening the pages is no part of having them open.

        def cpu_s():
            daemon_s = sum(psutil.Process(daemon.pid).cpu_times()[:2])
            return daemon_s, sum(site.server.cpu_times()[:4]), _browser_cpu_s(browser)

        before = cpu_s()
        seconds = work.time(work.dwpd, "run", work.folder)
        used = [late - early for early, late in zip(before, cpu_s(), strict=True)]
        if pages:
            pages[3].wait_for_selector("#state .completed")
        return Cost(seconds, *used)


def large_task(bench):
    lines, log_bytes = bench.size(20_000), bench.size(8 * 2**20)
    work = Workload(tasks=1, width=1, agent=LARGE_AGENT.format(lines=lines, log_bytes=log_bytes))
    work.plan(surface="d0/")
    work.dwpd("run", work.folder)
    with work.daemon(), _chromium() as browser, _site(work, browser) as site:
        began = time.perf_counter()
        page = site.open(f"{site.plan}/tasks/T-n0")

        def shown(selector):
            page.wait_for_selector(selector, state="attached")
            page.evaluate(NEXT_FRAME)
            return time.perf_counter() - began

        yield Figure(f"The start of a diff of {lines:,} lines", shown(".diff .line"), "ms")
        took = shown(".step:has-text('The last line.')")
        yield Figure(f"That, and the end of a log of {log_bytes / 2**20:.2g} MiB", took, "ms")
        yield Figure("The longest task of the page", page.evaluate("longest") / 1000, *FROZEN)
        began = time.perf_counter()
        page.evaluate("longest = 0, document.querySelector('[data-load=all]')?.click()")
        yield Figure("All the rest of that diff", shown(f".line[data-number='{lines}']"), "ms")
        yield Figure("The longest task meanwhile", page.evaluate("longest") / 1000, *FROZEN)
