"""The specification of a run: which agent, model, accounts, host and transport it uses.

The settings, the top of the task file and the task are laid over each other here, and nowhere else.
"""

from dataclasses import dataclass, replace
from itertools import takewhile

from dwp.record.format.options import AgentChoice, PlanOptions
from dwp.record.state import PlanState
from dwp.record.vocabulary import NO_TASK, Mark, RejectionKind, Role
from dwp.supervisor.settings import Account, Settings
from dwp.supervisor.state import attempts
from dwp_transports.runner.agents.kit import why_not_passed


@dataclass(frozen=True)
class RunSpec:
    host: str | None
    transport: str
    accounts: tuple[Account, ...]
    kind: str  # An account of any other kind needs the ability model_routing.
    model: str = ""
    effort: str = ""
    refusal: str | None = None
    """Why no host can start it as it is specified."""
    unable: tuple[tuple[str, str], ...] = ()
    """Each host whose launcher could not pass on the model or the effort, with the reason."""
    needs_an_addon: bool = True
    """The parent agent and the planner need none, since their work is no delegation."""

    def on(self, account: Account) -> "RunSpec":
        """As it runs on one of its accounts. One kind's model means nothing to another kind."""
        if account.kind == self.kind:
            return replace(self, accounts=(account,))
        return RunSpec(
            self.host, self.transport, (account,), account.kind, needs_an_addon=self.needs_an_addon
        )

    def __str__(self) -> str:
        return describe(self.kind, self.model, self.effort)


def describe(kind: str, model: str | None, effort: str | None) -> str:
    chosen = ", ".join(filter(None, [model, effort and f"{effort} effort"]))
    return f"{kind} ({chosen})" if chosen else kind


def spec_of(settings: Settings, state: PlanState | None, task: str, role: Role) -> RunSpec:
    """For the task's next run."""
    if state is None:
        return resolve(settings, PlanOptions(), task, role, may_route=True)
    since_landing = takewhile(lambda run: Mark.LANDED not in run.marks, reversed(state.runs_of(task)))
    failed = any(run.rejection is RejectionKind.CHECK for run in since_landing)
    may_route = state.contract.grants("model_routing")
    spec = resolve(settings, state.options, task, role, may_route=may_route, has_failed_a_check=failed)
    if role is Role.REVIEWER and may_route and (author := attempts.latest(state, task)):
        return replace(spec, accounts=_other_kinds_first(settings, spec, attempts.account_of(author)))
    return spec


def _other_kinds_first(settings: Settings, spec: RunSpec, author: Account) -> tuple[Account, ...]:
    """An agent of another kind is less likely to share the author's blind spots."""
    known = [*spec.accounts, *settings.agent_for(Role.PARENT).accounts(any_kind=True)]
    # The task file may have chosen the only kind that is installed.
    known += [] if author.kind in dict(known) else [author]
    return tuple(sorted(dict.fromkeys(known), key=lambda each: each.kind == author.kind))


def all_specs(settings: Settings, state: PlanState | None) -> list[RunSpec]:
    """Of all that may run: any task, the parent agent, and each task that has wishes of its own."""
    if state is None:
        options, may_route, named = PlanOptions(), True, list(settings.tasks)
    else:
        options, may_route = state.options, state.contract.grants("model_routing")
        named = [task for task in (*settings.tasks, *options.tasks) if task in state.contract.task_by_id]
    runs = [(NO_TASK, Role.DELEGATE), (NO_TASK, Role.PARENT), *((task, Role.DELEGATE) for task in named)]
    if settings.parent:
        runs.append((NO_TASK, Role.JUDGE))
    specs = (
        resolve(settings, options, task, role, may_route=may_route, has_failed_a_check=failed)
        for task, role in runs
        for failed in (False, True)
    )
    return list(dict.fromkeys(specs))


def resolve(
    settings: Settings,
    options: PlanOptions,
    task: str,
    role: Role,
    *,
    may_route: bool,
    has_failed_a_check: bool = False,
) -> RunSpec:
    agent, placed = settings.agent_for(role), settings.of_task(task)
    does_the_task = role.writes or role is Role.READER
    top, own = (options, options.of_task(task)) if does_the_task else (AgentChoice(), AgentChoice())
    usual_kind = top.agent or settings.agent.kind
    kind = own.agent or (usual_kind if own.chooses else top.agent or agent.kind)
    in_the_file: list[AgentChoice] = [own, top] if kind == usual_kind else [own]
    in_the_settings = [
        each for each in (agent, settings.agent, settings.agent_for(Role.PARENT)) if each.kind == kind
    ]

    def first(key: str) -> str:
        layers = [*in_the_file, *in_the_settings[:1]]
        return next(filter(None, (getattr(layer, key, None) for layer in layers)), "")

    model, effort, retry_model = first("model"), first("effort"), first("retry_model")
    is_chosen = any(each.chooses for each in in_the_file)
    accounts = agent.accounts(any_kind=may_route)
    if is_chosen:  # What the task file asks for is never swapped for another kind.
        listed = (each for source in (*in_the_settings[:1], agent) for each in source.accounts(any_kind=True))
        accounts = [each for each in dict.fromkeys(listed) if each.kind == kind] or [
            Account(kind, "@default")
        ]

    transport = placed.transport if settings.is_in_a_pane(task, role) else "headless"
    hosts = {name: host for name, host in settings.agent_hosts.items() if placed.host in (None, name)}
    unable = {}
    for name, host in hosts.items():
        launcher = {"ak": host.ak, "commands": settings.commands}
        # A retry's model is tried now too, so that the first attempt is not paid for in vain.
        for each in dict.fromkeys([model, retry_model or model]):
            if why := why_not_passed(launcher, kind, each, effort, in_a_pane=transport == "interactive"):
                unable[name] = why
    refusal = next(iter(unable.values()), None) if len(unable) == len(hosts) else None
    if is_chosen and not may_route:
        refusal = "the task file chooses its agent or model, and the contract does not grant model_routing"
    model = retry_model if has_failed_a_check and retry_model else model
    return RunSpec(
        placed.host,
        transport,
        tuple(accounts),
        kind,
        model,
        effort,
        refusal,
        (*unable.items(),),
        needs_an_addon=not (role.is_parent_agent or role is Role.PLANNER),
    )
