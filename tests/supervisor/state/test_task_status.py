"""Statuses that follow the journal say what a restarted daemon would, whatever the journal holds."""

import random
from dataclasses import replace
from pathlib import Path

import pytest

from dwp.plan import schedule
from dwp.plan.limits import Meters
from dwp.record.format.contract import parse_contract
from dwp.record.state import PlanState
from dwp.record.tally import epoch
from dwp.record.vocabulary import Mark, Role
from dwp.supervisor.settings import Settings
from dwp.supervisor.state import attempts
from dwp.supervisor.state.inputs import StatusInputs
from dwp.supervisor.state.machine import may_yet_land
from dwp.supervisor.state.retry.cooldowns import Cooldown
from dwp.supervisor.state.task_status import TaskStatuses
from tests.support import contracts
from tests.support.project import task

US = "dwpd:ours"
TIME = "2026-01-01T00:00:00Z"
NOW = epoch(TIME)


def random_contract(chance):
    tasks = []
    for number in range(12):
        after = [
            f"n{each}" for each in chance.sample(range(number), min(number, chance.choice([0, 0, 1, 2])))
        ]
        odd = chance.choice([{}, {}, {}, {"check": None}, {"parallel_safe": False}, {"surface": "shared"}])
        tasks.append(task(f"n{number}", after=after, **odd))
    chance.shuffle(tasks)
    return parse_contract(contracts.contract("PLAN_001_the_work", tasks), source="the test")


def random_events(chance, state):
    """Mostly a task's next step, and now and then anything at all, by dwpd or by another."""
    name = chance.choice([*state.contract.task_by_id, "T-removed"])
    criterion, last = name.replace("T-", "AC-"), attempts.latest(state, name)
    run = last.id if last else name

    def mark(subject, word):
        return {"type": "observation", "statement": f"DELEGATION: {subject}: {word}: old"}

    def delegation(delegation_id, outcome, **fields):
        return {
            "type": "delegation",
            "task": name,
            "delegation_id": delegation_id,
            "state": outcome,
            **fields,
        }

    start, new = {"type": "task_start", "task": name}, f"run-{state.last_seq}"
    gate = {"type": "gate_run", "task": name, "criterion": criterion, "trust": "observed", "exit_code": 0}
    gate["command"] = "true"
    if chance.random() < 0.6:
        if last and not last.end:
            return [delegation(run, "completed")]
        if last and may_yet_land(last):
            return [gate, mark(run, Mark.LANDED)]
        return [] if state.start(name) else [start, delegation(new, "launched")]
    cause = chance.choice(["crash", "abandoned", "operator", "keeper"])
    ending = delegation(run, chance.choice(["failed", "cancelled"]), note=f"{cause}: it ended")
    anything = [
        start,
        gate,
        gate | {"exit_code": 1},
        ending if last else start,
        delegation(new, "launched"),
        mark(run, chance.choice(list(Mark))),
        mark(name, chance.choice([Mark.REFUSED, Mark.DECLINED, Mark.COMMITTED, Mark.MISSING])),
        {"type": "observation", "statement": f'PARENT: {new}: launched: {{"task":"{name}"}}'},
        {"type": "adaptation", "affected_tasks": [name], "decision": "refused", "reason": "no"},
        {"type": "blocker", "task": name, "action": chance.choice(["raised", "cleared"]), "needs": "help"},
        {"type": "amendment", "evidence_invalidated": [criterion]},
        {"type": "approval", "contract_id": state.contract.id},
    ]
    return [
        chance.choice(anything)
        | {"actor": {"kind": "helper", "identity": chance.choice([US, US, US, "another"])}}
    ]


def random_inputs(chance, inputs, state):
    account = inputs.settings.agent_for(Role.DELEGATE).accounts(any_kind=False)[0]
    changes = [
        {"now": NOW + chance.choice([0, 10_000])},
        {"cooldowns": chance.choice([(), (), [Cooldown(account, "", "usage_limit", "", NOW + 60, 1)]])},
        {"tree": chance.choice(["old", "new"])},
        {"outside_branch": chance.choice([(), ["shared", "n1.txt"]])},
        {"refusals_cleared_seq": state.last_seq, "resumed_seq": state.last_seq},
        {"settings": Settings.model_validate(chance.choice([{}, {"parent": {"kind": "claude"}}]))},
    ]
    return replace(inputs, **chance.choice(changes)) if chance.random() < 0.3 else inputs


def calls_for_more(status):
    return status.until or status.step in ("land", "confirm", "refuse", "judge")


@pytest.mark.parametrize("seed", range(5))
def test_updated_statuses_equal_new_ones(seed):
    chance = random.Random(seed)
    contract = random_contract(chance)
    state = PlanState(contract)
    inputs = StatusInputs(Path("/plan"), "main", Settings(), US, Meters(), NOW)
    kept, seen = TaskStatuses(state, inputs), set()
    news = [{"type": "approval", "contract_id": contract.id}]
    for _ in range(120):
        for event in news:
            state.apply(
                {"seq": state.last_seq + 1, "ts": TIME, "actor": {"kind": "helper", "identity": US}} | event
            )
        inputs = random_inputs(chance, inputs, state)
        kept.update(state, inputs)

        restarted = PlanState(contract, state.events)
        expected = list(TaskStatuses(restarted, inputs).values())
        assert list(kept.values()) == expected
        ready = list(kept.ready())
        assert ready == list(TaskStatuses(restarted, inputs).ready())
        assert {each.task.id for each in ready} == {
            each.task.id for each in expected if each.state == "ready"
        }
        assert ready == sorted(
            ready,
            key=lambda each: (each.role is Role.PARENT, schedule.waiting(state, each.task).since_seq),
        )
        assert list(filter(calls_for_more, kept.pending())) == list(filter(calls_for_more, expected))
        assert kept.all_completed() == all(each.state == "completed" for each in expected)
        assert state.in_progress() == [
            each for each in contract.tasks if state.status(each.id) == "in_progress"
        ]
        assert attempts.in_flight(state, US) == attempts.in_flight(restarted, US)
        assert attempts.not_known_on_branch(state) == attempts.not_known_on_branch(restarted)
        assert {each.id for each in attempts.unconfirmed_ends(state, US)} == {
            each.id for each in state.runs.values() if attempts.has_unconfirmed_end(each, US)
        }
        seen |= {each.state for each in expected}
        news = random_events(chance, state)
    assert seen >= {"ready", "waiting", "running", "needs_parent", "completed"}
