"""The middle of a keeper's life when its run is a check."""

from __future__ import annotations

from ..checks.shell import Shell
from ..checks.worktree import CheckRun
from ..network.refusals import in_words, refusals_in
from ..run import ports_and_temp
from ..run.directory import RunDir
from ..sandbox import commands as sandbox
from ..util.git import GitError
from ..util.json_lines import Json
from .run_worktree import StopOrder, repo_of, take_inputs


def run_check(run: RunDir, request: Json) -> Json:
    """Returns the run's ending. If that is `exited`, the document `result` says what the check found."""
    shell = Shell(run, request, StopOrder(run))
    ending: Json = {"ending": "exited"}
    try:
        request["env"].update(ports_and_temp.claim(run))
        sandbox.require(request)
        result = CheckRun(run, request, repo_of(request), take_inputs(run, request), shell).run()
        _name_refused_hosts(run, list(result.get("steps", {}).values()))
        run.write("result", result)
    except (GitError, OSError, ValueError) as error:
        ending = {"ending": "unprepared", "detail": str(error)}
    stop = run.read("stop")
    return {"ending": "stopped", "detail": stop["reason"]} if stop else ending


def _name_refused_hosts(run: RunDir, steps: list[Json]) -> None:
    """Status shows the last lines of a command that failed, so that is where they go."""
    if refused := refusals_in(run.path):
        for step in [each for each in steps if each["exit_code"]] or steps[-1:]:
            step["stderr"] = f"{step['stderr'].rstrip()}\n[dwpd] {in_words(refused)}\n".lstrip("\n")
