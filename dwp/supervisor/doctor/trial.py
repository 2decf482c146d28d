"""One real run of one account on one host, with a task of one line. It is in no journal."""

import os
import secrets
from dataclasses import dataclass, replace

from anyio.to_thread import run_sync

from dwp.supervisor.doctor.diagnosis import (
    Diagnosis,
    Place,
    failed,
    last_line,
    ok,
    warning,
    with_last_words,
    with_sandbox_advice,
)
from dwp.supervisor.doctor.trust import diagnose_refusal
from dwp.supervisor.doctor.unprepared import diagnose_unprepared
from dwp.supervisor.doctor.worktree_files import diagnose_set_up_litter
from dwp.supervisor.git import Repository
from dwp.supervisor.launch.unrecorded import UnrecordedRun
from dwp.supervisor.settings import Settings
from dwp.supervisor.state.paths import DOCTOR_PREFIX
from dwp.supervisor.state.run_spec import RunSpec, describe
from dwp_transports.headless.verdict import Verdict, classify
from dwp_transports.hosts import Host
from dwp_transports.runner.agents.registry import meters_of
from dwp_transports.runner.util.redaction import redact
from dwp_transports.runs import Outcome, Usage

FILE = "dwpd-rehearsal.txt"
PROMPT = (
    f"This is a rehearsal. Write the word ready to a new file {FILE} in your working directory, and stop."
)
AGENT_TIMEOUT_S = 180
LOG_BYTES = 1 << 20


@dataclass(frozen=True)
class TrialInputs:
    """The repository, commit and settings that every trial run starts from."""

    repo: Repository
    base: str
    settings: Settings


def new_run_id() -> str:
    return DOCTOR_PREFIX + secrets.token_hex(4)


class TrialRun:
    def __init__(self, host: Host, inputs: TrialInputs, spec: RunSpec) -> None:
        self._host = host
        self._inputs = inputs
        self._spec = spec
        self._account = spec.accounts[0]
        self._who = describe(str(self._account), spec.model, spec.effort)

    async def run(self) -> list[Diagnosis]:
        host, inputs = self._host, self._inputs
        run = UnrecordedRun(host, inputs.repo, new_run_id())
        launch = await run.launch(
            inputs.settings, self._spec, base=inputs.base, task="rehearsal", prompt=PROMPT
        )
        async with run.started(replace(launch, timeout_s=min(launch.timeout_s, AGENT_TIMEOUT_S))):
            outcome = await host.wait(run.id)
            work = await host.retrieve(run.id, inputs.repo.path, run.branch)
            log = await host.read_log(run.id, 0, LOG_BYTES)
        text = await run_sync(self._redacted, log.decode(errors="replace"))
        diagnoses = await run_sync(self._diagnose, outcome, text, bool(work and outcome.changed))
        return [replace(each, detail=self._redacted(each.detail)) for each in diagnoses]

    def _redacted(self, text: str) -> str:
        return redact(text, os.environ, self._inputs.settings.agent.env)

    def _diagnose(self, outcome: Outcome, log: str, has_work: bool) -> list[Diagnosis]:
        sandbox = self._inputs.settings.sandbox.under(self._host.settings.sandbox)
        place = Place(self._inputs.repo, self._host.settings.is_local, sandbox.enabled)
        last_words = last_line(log)
        verdict, setup = classify(outcome, read_only=False), self._inputs.settings.setup
        said = verdict.detail if last_words.startswith("{") else with_last_words(verdict.detail, last_words)
        if verdict.cause == "unprepared":
            failure = diagnose_unprepared(place, outcome.detail)
            return [with_sandbox_advice(failure, sandbox)]
        diagnoses = [ok("set-up", "; ".join(setup)), *diagnose_set_up_litter(log)] if setup else []
        if verdict.cause == "capture":
            return [
                *diagnoses,
                failed("commit", verdict.detail, "see that `git commit` works there with no prompt"),
            ]
        if verdict.cause:
            return [
                *diagnoses,
                diagnose_refusal(place, log, self._who) or self._diagnose_failure(verdict, said),
            ]
        diagnoses.append(ok("agent", f"{self._who} is signed in, and answers"))
        if has_work:
            diagnoses.append(ok("commit", "what it wrote was committed in its worktree, and came home"))
        else:
            detail = (
                f"{self._account} did not write {FILE}, and said: {last_line(verdict.answer) or 'nothing'}"
            )
            diagnoses.append(
                warning("commit", detail, "see that it may write files; dwpd.agent.ask can stop that")
            )
        return [*diagnoses, self._meters(outcome.usage)]

    def _diagnose_failure(self, verdict: Verdict, said: str) -> Diagnosis:
        account, where = self._account, self._host.entry
        if verdict.cause == "usage_limit":
            return warning("agent", f"{account}: {said}", "wait for its reset, or add to dwpd.agent.profiles")
        keys = "if it signs in with a variable, name that with `dwpd init --env NAME`"
        if verdict.cause == "login":
            return failed("login", f"{account}: {said}", f"sign in to {account.kind} on {where}; {keys}")
        return failed(
            "agent", f"{self._who}: {said}", f"see that {account.kind} works by itself on {where}; {keys}"
        )

    def _meters(self, usage: Usage) -> Diagnosis:
        kind = self._account.kind
        if usage.tokens is None:
            state = warning if meters_of(kind) else ok
            return state(
                "meters", f"{kind} reports no tokens or cost, so only time and launches can be limited"
            )
        return ok(
            "meters",
            f"{kind} reports {'tokens, but no cost' if usage.cost_usd is None else 'tokens and cost'}",
        )
