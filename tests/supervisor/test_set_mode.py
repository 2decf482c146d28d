"""Requests that overlap. They are made in this process, since two commands cannot be lined up so closely."""

import anyio

from dwp.supervisor.daemon import Supervisor
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp.supervisor.settings import Settings
from dwp.supervisor.store import Store
from tests.support.project import task


def test_a_pause_is_not_undone_by_the_submission_just_before_it(project, monkeypatch):
    project.plan(task("a", parallel_safe=False))
    (folder,) = project.repo.glob(".dwp/plans/PLAN_*")
    project.state.mkdir(parents=True, exist_ok=True)
    Store(project.state).create()

    async def reload_slowly(plan):
        """Give the pause every chance to overtake the submission."""
        with anyio.move_on_after(1):
            while plan.mode != "paused":
                await anyio.lowlevel.checkpoint()

    monkeypatch.setattr(PlanContext, "reload_and_clear_refusals", reload_slowly)

    async def submit_and_pause():
        async with anyio.create_task_group() as lanes:
            supervisor = Supervisor(project.state, Settings(), lanes, resident=True)
            async with anyio.create_task_group() as requests:
                requests.start_soon(supervisor.set_mode, folder, "driven")
                requests.start_soon(supervisor.set_mode, folder, "paused")
            lanes.cancel_scope.cancel()
        return supervisor.lanes[folder].plan.mode

    assert anyio.run(submit_and_pause) == "paused"
    assert Store(project.state).plans()[folder].mode == "paused"
