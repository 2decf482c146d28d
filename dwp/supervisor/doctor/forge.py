"""Tries a forge's token, and holds the rules of the base branch against the plan."""

from collections.abc import Iterator
from contextlib import aclosing

from anyio.to_thread import run_sync

from dwp.errors import DwpError
from dwp.record.format.options import MergeMethod
from dwp.supervisor.doctor.diagnosis import Diagnosis, failed, failed_with, ok, warning
from dwp.supervisor.forges.connect import connect
from dwp.supervisor.forges.forge import Rules
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp.wording import listed


async def diagnose_forge(plan: PlanContext) -> list[Diagnosis]:
    options = plan.state.options
    if not options.opens_pull_requests:
        return []
    base = plan.base or plan.branch
    try:
        _, forge = await run_sync(connect, plan.repo, plan.settings, base)
        async with aclosing(forge):
            rules = await forge.rules(base)
    except DwpError as error:
        return [failed_with("forge", error, "check the remote's URL and the setting dwpd.forges")]
    return [*_of_rules(rules, base, options.merge), await run_sync(_of_git, plan, base), *_handed_on(plan)]


def _of_git(plan: PlanContext, base: str) -> Diagnosis:
    """Git does not get the token, so it may fail where the forge's API works."""
    try:
        plan.remote.has(base)
    except DwpError as error:
        return failed("remote", error.message, "give git credentials that need no prompt, such as an SSH key")
    return ok("remote", "git can read it with your credentials")


def _handed_on(plan: PlanContext) -> Iterator[Diagnosis]:
    agent = plan.settings.agent
    lists = {"agent.env": agent.env, "agent.pass_env": agent.pass_env, "gate_env": plan.settings.gate_env}
    for name in plan.guard_forge_tokens():
        for setting in (setting for setting, names in lists.items() if name in (names or ())):
            detail = f"dwpd.{setting} gives {name}, a forge's token, to code that an agent controls"
            yield warning("token", detail, f"remove it from dwpd.{setting}")


def _of_rules(rules: Rules, base: str, merge: MergeMethod | None) -> Iterator[Diagnosis]:
    if rules.may_push:
        yield ok("forge", f"the token is that of {rules.account}, who may write to the repository")
    else:
        remedy = "give that account write access, or use another account's token"
        yield failed("forge", f"the token is that of {rules.account}, who may not write", remedy)
    if rules.is_protected:
        yield ok("rules", f"{base} is protected")
    elif merge:
        detail = f"{base} is not protected, so dwpd will merge without waiting for a review"
        yield warning("rules", detail, "protect it, or remove `merge` from the task file")
    else:
        yield ok("rules", f"{base} is not protected")
    if rules.required_statuses:
        names = listed(list(rules.required_statuses))
        yield ok("statuses", f"a pull request waits for {names}")
    if count := rules.required_approvals:
        yield ok("approvals", f"a pull request needs {count}, from others than {rules.account}")
    if merge and merge not in rules.merge_methods:
        allowed = " or ".join(f'"{each}"' for each in rules.merge_methods)
        remedy = (
            f"set `merge` in the task file to {allowed}" if allowed else "remove `merge` from the task file"
        )
        yield failed("merge", f'{base} does not allow dwpd to merge with "{merge}"', remedy)
    elif merge:
        yield ok("merge", f'{base} allows "{merge}"')
