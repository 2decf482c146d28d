"""The tools. Each blocks, prints nothing, and returns text. Its docstring is what the model reads of it."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from anyio.from_thread import check_cancelled
from pydantic import Field

from dwp.cli.dwpd import display
from dwp.cli.dwpd.diff import diff_of
from dwp.cli.dwpd.logs import draw_steps
from dwp.cli.dwpd.mcp.drafts import save_draft
from dwp.cli.dwpd.mcp.results import LAST_PAGE, captured, drawn, page_of, shortened
from dwp.cli.dwpd.selection import find_plan, find_run, find_task
from dwp.cli.dwpd.status import gather, labelled, warnings_in
from dwp.cli.dwpd.steering import corrections, runs
from dwp.cli.dwpd.steering.connection import Connection
from dwp.control.session import Session
from dwp.control.wire import Json
from dwp.errors import DwpError

# Some clients give up on a call after 60 s, and Codex does after 300 s.
USUAL_WAIT_S = 45
LONGEST_WAIT_S = 240

Plan = Annotated[str | None, Field(description="A plan's name, number or folder. By default, the latest.")]
Task = Annotated[str, Field(description="A task's name, with or without T-.")]
Run = Annotated[str, Field(description="A task's name, for its latest run; or a run's id.")]
Page = Annotated[int, Field(description="Which page of 10,000 characters: 1 is the first, and -1 the last.")]

_CALL_RUN = "The plan is not running, so nothing more is launched until you call `run`."
_NEW_WORK = "For new work, even one task, call `draft_plan`."


class Tools:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def status(
        self,
        plan: Annotated[str | None, Field(description="A plan's name or number, or `latest`.")] = None,
        page: Page = 1,
    ) -> str:
        """Show where plans stand: what needs attention and why, each unfinished task, limits and agents.

        Without `plan`, it shows every plan. It answers at once. To follow a plan, call `wait` instead.
        """
        status = labelled(gather(plan))
        return page_of("\n".join([*warnings_in(status), drawn(display.overview(status))]), page)

    def logs(self, task: Run, plan: Plan = None, page: Page = LAST_PAGE) -> str:
        """Show what a task's agent has said, run and edited, even while it works. By default, the end."""
        folder, run_id = find_run(task, plan or "latest")
        with self._connection.session() as session:
            log = captured(lambda console: draw_steps(console, session, folder, run_id, follow=False))
        return page_of(log or f"{run_id} has logged nothing.", page)

    def diff(
        self,
        task: Run,
        plan: Plan = None,
        stat: Annotated[bool, Field(description="Only list the files and their sizes.")] = False,
        page: Page = 1,
    ) -> str:
        """Show what a task's agent has changed, as a git diff, whether it is at work, rejected or landed."""
        folder, run_id = find_run(task, plan or "latest", writing=True)
        warnings: list[str] = []
        with self._connection.session() as session:
            patch = diff_of(session, folder, run_id, stat=stat, warn=warnings.append)
        return page_of("\n".join([*warnings, patch or f"{run_id} has changed nothing."]), page)

    def wait(
        self,
        task: Annotated[str | None, Field(description="A run's id, or a task for its latest run.")] = None,
        plan: Plan = None,
        seconds: Annotated[
            float,
            Field(ge=0, le=LONGEST_WAIT_S, description="The longest wait. Stay under your tool time-out."),
        ] = USUAL_WAIT_S,
    ) -> str:
        """Wait for a plan or for one run, and say how it stands. If the time is up first, call it again.

        Without `task`, it returns once the plan is complete, can go no further, or has a task that newly
        needs attention. With `task`, it returns once that run's work has landed or cannot, with the
        agent's answer. It launches no agent, and the work goes on between calls.
        """
        is_time_up = _timer(seconds)
        with self._connection.session() as session:
            if not task:
                return self._wait_for_plan(session, find_plan(plan or "latest"), is_time_up)
            return self._wait_for_run(session, *find_run(task, plan or "latest"), is_time_up)

    def draft_plan(self, task_file: Annotated[str, Field(description="The whole text, in TOML.")]) -> str:
        """Check a task file and save it for the person to approve. It creates no plan and runs no check.

        Study the repository first. Make small tasks, name only true dependencies, and give each task a
        check that fails now and passes once it is done. An agent sees only the goal and its own task.
        If mistakes come back, correct them and call this again. The format:

        title = "Add search"
        goal = "Users can search their notes."
        overlap = "merge"  # Tasks that share files run at once, and are merged.
        check = "make test"  # Optional. Every task must pass it, and it must pass now.

        [tasks.index]
        title = "Index the notes"  # It becomes the commit's subject.
        instructions = '''What to do, in Markdown.'''
        files = ["src/index.py", "tests/"]  # Optional. All that the task may change.
        check = "pytest tests/test_index.py"  # One line for /bin/sh, or a list of them.

        [tasks.search-page]
        title = "Add the search page"
        after = ["index"]
        check = "pytest tests/test_search_page.py"

        Optional at the top: branch, protect (paths that no task may change), review ("person" or
        "agent"), and a table [budget] with tokens, usd, hours or launches.
        """
        return shortened(save_draft(task_file))

    def run(
        self, plan: Annotated[str, Field(description="The plan's name or number, as in `status`.")]
    ) -> str:
        """Start a plan that the person has approved, or go on with one that is stopped or paused.

        dwpd launches an agent for each task that is ready, checks its work, lands what passes on the
        plan's branch, and retries what fails. This spends tokens. It returns at once; then call `wait`.
        """
        folder = find_plan(plan)
        with self._connection.session() as session:
            if session.ask("progress", plan=str(folder))["state"] == "completed":
                return f"{folder.name} is complete, so there is nothing to run. {_NEW_WORK}"
            started = session.ask("run", plan=str(folder))
            self._connection.keep_going(folder, drive=True)
            lines = [f"{folder.name} is started. Call `wait` to follow it."]
            if not session.is_served:
                lines.append(
                    "No `dwpd serve` is running. If this chat ends first, agents go on, but nothing lands"
                    " or starts until the plan is run again."
                )
        return _with_warnings(started, lines)

    def delegate(
        self,
        task: Task,
        plan: Plan = None,
        prompt: Annotated[str, Field(description="Instructions to add to the task's own.")] = "",
        read_only: Annotated[bool, Field(description="The agent answers, and changes nothing.")] = False,
    ) -> str:
        """Launch one agent on one task of an approved plan, in a worktree of its own. This spends tokens.

        Its work lands if the task's checks pass. It returns the run's id, which you pass to `wait`.
        To have all of the plan's tasks done, call `run` instead.
        """
        try:
            folder, task = _task(task, plan)
        except DwpError as error:  # A model may well have described new work in place of a name.
            raise DwpError(f"{error.message}. `status` lists the tasks of each plan. {_NEW_WORK}") from error
        with self._connection.session() as session, self._connection.launching(folder):
            run = session.ask("delegate", plan=str(folder), task=task, read_only=read_only, prompt=prompt)
            self._connection.keep_going(folder)
        return _with_warnings(run, [f"{run['id']} is launched. Call `wait` with that id as `task`."])

    def say(
        self, task: Task, text: Annotated[str, Field(description="The message.")], plan: Plan = None
    ) -> str:
        """Tell a task's agent something, such as a correction or the answer to its question.

        A running agent is interrupted, and goes on with the message. Work that failed, was cancelled or
        waits goes back to its agent. A task that has landed is opened again for a follow-up.
        """
        folder, task = _task(task, plan)
        with self._connection.session() as session:
            said, effect = corrections.deliver(session, folder, task, text)
            self._connection.keep_going(folder)
        return effect if said["driven"] else f"{effect}\n{_CALL_RUN}"

    def recheck(self, task: Task, plan: Plan = None) -> str:
        """Check a task's kept work again with no agent, and land it if it passes.

        Use it once a cause outside the work is gone, such as a missing program or a broken branch.
        It waits for the outcome as `wait` does. Only the person can widen the files that a task may change.
        """
        folder, task = _task(task, plan)
        is_time_up = _timer(USUAL_WAIT_S)
        with self._connection.session() as session:
            run_id = session.ask("recheck", plan=str(folder), task=task)["id"]
            return self._wait_for_run(session, folder, run_id, is_time_up)

    def cancel(
        self,
        task: Annotated[str | None, Field(description="A run's id, or a task for its latest run.")] = None,
        plan: Annotated[str | None, Field(description="The task's plan, or the plan to cancel.")] = None,
    ) -> str:
        """End a run and all its processes. Its work is kept on a branch of its own, and does not land.

        With `plan` and no `task`, it cancels every run of that plan and pauses it until you call `run`.
        """
        if task is not None:
            folder, run_id = find_run(task, plan)
            if run_id != task:
                find_task(task, plan)  # A wrong name could be the start of a run's id in another plan.
        elif plan:
            folder, run_id = find_plan(plan), None
        else:
            raise DwpError("nothing is named", remedy="give `task` for one run, or `plan` for all its runs")
        with self._connection.session() as session:
            return shortened(runs.cancel(session, folder, run_id).text)

    def _wait_for_plan(self, session: Session, folder: Path, is_time_up: Callable[[], bool]) -> str:
        self._connection.keep_going(folder)
        progress = self._connection.follow(session, folder, tasks=True)
        plan = next(progress)
        known = _needing_attention(plan)
        while not (plan["idle"] or _needing_attention(plan) - known or is_time_up()):
            plan = next(progress)
        if plan["state"] == "stopped":  # Its `next` is a command for which there is a tool.
            plan, then = plan | {"reason": None}, _CALL_RUN
        else:
            then = "" if plan["idle"] else "It is still at work. Call `wait` again."
        parts = [display.headline(plan), display.tasks(plan), *display.needs([plan])]
        return _with_warnings(plan, [drawn(parts), plan["stall"], then])

    def _wait_for_run(
        self, session: Session, folder: Path, run_id: str, is_time_up: Callable[[], bool]
    ) -> str:
        self._connection.keep_going(folder)
        while (run := runs.settled(session, folder, run_id)) is None:
            if is_time_up():
                return f"{run_id} is still at work or being checked. Call `wait` again with that id."
        plan = session.ask("progress", plan=str(folder))
        own = plan | {"reason": None, "tasks": [each for each in plan["tasks"] if each["id"] == run["task"]]}
        # What a task needs already quotes the failure.
        then = drawn(display.needs([own])) or "\n".join(
            [*runs.failure_of(folder, run), drawn([display.tasks(own)])]
        )
        return shortened(f"{runs.with_answer(folder, run).text}\n\n{then}".strip())


def _task(name: str, plan: str | None) -> tuple[Path, str]:
    ledger, task = find_task(name, plan)
    return ledger.folder.path, task


def _timer(seconds: float) -> Callable[[], bool]:
    """Whether the time is up. It raises once the client has given up on the call."""
    deadline = time.monotonic() + seconds

    def is_time_up() -> bool:
        check_cancelled()
        return time.monotonic() >= deadline

    return is_time_up


def _needing_attention(plan: Json) -> set[str]:
    return {task for tasks in display.waits_of(plan).values() for task in tasks}


def _with_warnings(answer: Json, lines: list[str]) -> str:
    return shortened("\n".join(filter(None, [*warnings_in({"plans": [answer]}), *lines])))
