"""Who gets a check slot, and when a pool grows for one."""

from contextlib import asynccontextmanager

import anyio
import pytest
from pydantic import ValidationError

from dwp.errors import DwpError
from dwp.supervisor.capacity.check_slots import Claim
from dwp.supervisor.capacity.fleet import Fleet
from dwp.supervisor.settings import Settings
from dwp.supervisor.store import Store


@asynccontextmanager
async def slots_of(folder, **hosts):
    """The hosts count as up, with no link. `ask` queues a check, and `end` ends one."""
    (store := Store(folder)).create()
    fleet = Fleet(store, Settings.model_validate({"hosts": {"local": {}} | hosts}), folder, lambda: None)
    for host in fleet.hosts.values():
        host.state = "up"
    scopes = {}

    async def hold(claim):
        with scopes[claim]:
            async with fleet.checks.hold(claim):
                await anyio.sleep_forever()

    async def ask(plan, **wishes):
        scopes[claim := Claim(plan, "T-a", **wishes)] = anyio.CancelScope()
        group.start_soon(hold, claim)
        await anyio.wait_all_tasks_blocked()
        return claim

    async def end(claim):
        scopes[claim].cancel()
        await anyio.wait_all_tasks_blocked()

    async with anyio.create_task_group() as group:
        yield fleet, ask, end
        group.cancel_scope.cancel()


@pytest.mark.anyio
async def test_a_free_slot_goes_to_the_plan_that_holds_the_fewest_and_a_pin_holds_up_no_other(tmp_path):
    async with slots_of(tmp_path, one={"gate_slots": 2}, mac={"gate_slots": 1}) as (fleet, ask, end):
        fleet.hosts["mac"].state = "unreachable"
        pinned = await ask("small", pin="mac")
        first, second, third = [await ask("large") for _ in range(3)]
        late = await ask("small")
        assert (first.host.name, second.host.name, third.host, late.host) == ("one", "one", None, None)
        assert fleet.checks.is_cut_off("mac")
        assert not fleet.checks.is_cut_off(None)

        await end(first)
        assert (late.host.name, third.host, pinned.host) == ("one", None, None)

        fleet.hosts["mac"].state = "up"
        fleet.note_change()
        assert (pinned.host.name, third.host) == ("mac", None)

        with pytest.raises(DwpError, match="local, which has no gate_slots"):
            async with fleet.checks.hold(Claim("small", "T-a", pin="local")):
                pass


@pytest.mark.anyio
async def test_pools_are_asked_in_their_order_for_what_the_fixed_hosts_cannot_take(tmp_path):
    pool = {"slots": 0, "gate_slots": 2, "nomad": {"max_workers": 1}}
    async with slots_of(tmp_path, one={"gate_slots": 1}, near=pool, far=pool) as (fleet, ask, _):
        for _ in range(4):
            await ask("plan")
        assert [each.waiting() for each in fleet.pools.values()] == [3, 1]
        assert fleet.checks.total == 5
        assert fleet.pools_of(None) == []


@pytest.mark.parametrize(
    ("host", "problem"), [({"slots": 0}, "runs nothing"), ({"slots": 0, "gate_slots": 1}, "no host has")]
)
def test_hosts_that_could_run_no_plan_are_refused(host, problem):
    with pytest.raises(ValidationError, match=problem):
        Settings.model_validate({"hosts": {"one": host}})
