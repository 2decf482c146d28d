"""What a task file becomes: tasks, limits, a contract and markdown. Nothing here touches the disk."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from dwp.errors import DwpError
from dwp.plan.context.markdown import bullets, document
from dwp.plan.create.criteria import sign_off_of
from dwp.plan.create.task_file import Budget, Entry, TaskFile, task_id
from dwp.plan.origin import TASK_FILE_BOUNDARIES
from dwp.plan.security_review import SECURITY_REVIEW
from dwp.record.format.contract import GateIntent, Task
from dwp.record.format.encoding import JsonObject, timestamp
from dwp.record.format.fields import repeated
from dwp.record.format.generations import GENERATIONS
from dwp.record.format.options import PlanOptions, TaskOptions
from dwp.record.format.surfaces import ANYTHING, is_anything
from dwp.record.rules.contract_rules import command_class, first_collisions

REVIEW = "final-review"
LAUNCHES_PER_TASK = 10
GRANTED = (
    "agent_delegation",
    "fs_write_plan_scope",
    "fs_write_repo_scope",
    "gate_command_exec",
    "git_operations",
    "host_adapter_metering",
)

# A key of the budget, with the id and the unit of its limit.
LIMITS = {
    "tokens": ("tokens", "tokens"),
    "usd": ("spend_usd", "USD"),
    "hours": ("wall_clock_h", "hours"),
    "launches": ("launches", "dispatches"),
}
_REVIEW_TITLE = re.compile(r"(the )?final review( of .*| and .*|[:.].*)?", re.IGNORECASE)
REVIEW_INSTRUCTIONS = (
    "Read all that the plan has changed, and put right any fault or security risk in it."
    f" Write the findings to {SECURITY_REVIEW} in the plan's folder."
)


@dataclass(frozen=True)
class Draft:
    title: str
    goal: str
    tasks: Sequence[Task]
    instructions: Mapping[str, str]  # by task
    why_sequential: Mapping[str, str]  # by task, for each that is not `parallel_safe`
    sharing: Collection[str]  # the tasks that only their files keep from being `parallel_safe`
    limits: Sequence[JsonObject]
    options: PlanOptions
    added_review: str | None  # the id of the final review, unless that is the file's own
    signed: Collection[str]  # the tasks whose work needs a person's sign-off

    @property
    def slug(self) -> str:
        plain = unicodedata.normalize("NFKD", self.title).encode("ascii", "ignore").decode().lower()
        words = [word[:20] for word in re.findall("[a-z0-9]+", plain.replace("'", ""))[:5]] or ["new"]
        return "_".join(words if len(words) > 1 else [*words, "plan"])

    @property
    def budget(self) -> str:
        return budget_of(self.limits)

    def worker(self, task: Task) -> Literal["delegate", "drafter", "parent"]:
        if task.parallel_safe:
            return "delegate"
        return "drafter" if self.options.merges and task.id in self.sharing else "parent"

    def done_by(self, task: Task, *, parent: str) -> str:
        """`parent` is what to call whoever does the parent's tasks."""
        match self.worker(task):
            case "delegate":
                return "a delegate, beside others"
            case "drafter":
                return "an agent, beside others; its work is merged with theirs"
            case "parent":
                advice = _advice(task) if task.id in self.sharing else ""
                return f"{parent}, alone: {self.why_sequential[task.id]}{advice}"

    def reviewed_by(self, task: Task) -> str:
        names = {"agent": "an agent", "person": "a person"}
        return ", and then ".join(names[each] for each in self.options.reviewers(task.id))

    def own_checks(self, task: Task) -> list[str]:
        return [intent.check for intent in task.gate_intent if intent.check not in self.options.check]

    def merge_rules(self) -> list[str]:
        """What becomes of files that several tasks change, in sentences."""
        options, rules = self.options, []
        if options.merges:
            rules.append("Tasks that may share files run at once, and their work is merged.")
        if options.append_only or (options.merges and options.append_only is None):
            names = ", ".join(options.append_only or ["a changelog"])
            rules.append(f"Where two tasks only add lines to {names}, both are kept.")
        for path, command in options.regenerate.items():
            rules.append(f"In place of a conflict, {path} is made again by `{command}`.")
        return rules

    def contract(self, plan: str, *, authority: str) -> JsonObject:
        gates = [(task, intent) for task in self.tasks for intent in task.gate_intent]
        criteria = [
            {
                "id": intent.criterion,
                "statement": task.title,
                "observable_check": "Its check exits 0.",
                "accepted_evidence": ["observed"],
            }
            for task, intent in gates
        ]
        criteria += (_sign_off_criterion(task) for task in self.tasks if task.id in self.signed)
        return {
            "schema": GENERATIONS[7].contract_url,
            "spec_version": "7.0.0",
            "plan": plan,
            "title": self.title,
            "revision": 1,
            "created_at": timestamp(),
            "outcome": {
                "statement": self.goal,
                "success_definition": "Every task has landed, with its checks passing.",
                "out_of_scope": [],
            },
            "acceptance": {"criteria": criteria},
            "invariants": [],
            "scope": {
                "allowed_paths": _distinct(path for task in self.tasks for path in task.touched_surface),
                "allowed_command_classes": _distinct(_program(intent.check) for _, intent in gates),
                "forbidden_operations": ["push"],
            },
            "authorization": {
                "mechanism": "plan_authorship",
                "authority": authority,
                "boundaries": TASK_FILE_BOUNDARIES,
                "timestamp": timestamp(),
                "consent_checkpoints": [],
            },
            "permissions": with_routing({"granted": GRANTED, "not_granted": []}, granted=self.options.routes),
            "dependencies": [self.options.citation().model_dump()],
            "resource_envelope": {"limits": list(self.limits)},
            "tasks": [
                (_with_sign_off(task) if task.id in self.signed else task).model_dump() for task in self.tasks
            ],
        }

    def markdown(self) -> dict[str, str]:
        """By file name. A task's instructions have their own file, so no heading in them can mislead."""
        sections = {
            "Goal": self.goal,
            "Checks that every task must pass": bullets(f"`{check}`" for check in self.options.check),
            "Shared files": bullets(self.merge_rules()),
            "Tasks": "\n".join(map(self._listing, self.tasks)),
            "Budget": f"The plan stops at {self.budget}.",
        }
        pages = {f"{task}.md": f"{text}\n" for task, text in self.instructions.items()}
        return {"README.md": document(self.title, sections) + "\n", **pages}

    def _listing(self, task: Task) -> str:
        facts = {
            "Files": files_of(task),
            "Checks": "; ".join(f"`{check}`" for check in self.own_checks(task)),
            "Reviewed by": self.reviewed_by(task),
            "After": ", ".join(task.prerequisites),
            "By": self.done_by(task, parent="the parent"),
        }
        lines = (f"\n  - {name}: {fact}" for name, fact in facts.items() if fact)
        return f"- [ ] [{task.id}]({task.id}.md): {task.title}{''.join(lines)}"


def budget_of(limits: Iterable[JsonObject]) -> str:
    amounts = (f"{limit['limit']:,.15g} {limit['unit']}" for limit in limits)
    return " or ".join(amounts).replace("dispatches", "launches")


def with_routing(permissions: JsonObject, *, granted: bool) -> JsonObject:
    """A contract's permissions, with `model_routing` granted or withheld."""
    sides = {
        key: [each for each in permissions[key] if each != "model_routing"]
        for key in ("granted", "not_granted")
    }
    sides["granted" if granted else "not_granted"].append("model_routing")
    return {**permissions, **sides}


def files_of(task: Task) -> str:
    return "any" if ANYTHING in task.touched_surface else ", ".join(task.touched_surface)


def draft_of(
    file: TaskFile, *, can_delegate: bool, review: bool = True, reviews: Collection[str] = ()
) -> Draft:
    """`can_delegate` says whether a delegation addon is enabled.

    `reviews` are the final reviews of the plan that is being amended, which stay so whatever their titles.
    """
    entries = {task_id(name): entry for name, entry in file.tasks.items()}
    tasks = [_task(name, entry, file.check) for name, entry in entries.items()]
    instructions = {name: entry.instructions.strip() or entry.title for name, entry in entries.items()}
    own_reviews = [task.id for task in tasks if task.id in reviews or _is_named_as_the_review(task)]
    if review and not own_reviews:
        tasks.append(_final_review(tasks))
        instructions[tasks[-1].id] = REVIEW_INSTRUCTIONS
    options = _options(file, entries, own_reviews or [task.id for task in tasks if task.id not in entries])
    signed = {task.id for task in tasks if "person" in options.reviewers(task.id)}
    criteria = [intent.criterion for task in tasks for intent in task.gate_intent]
    if shared := repeated([*criteria, *map(sign_off_of, signed)]):
        name = shared[0].removeprefix("AC-")
        raise DwpError(f"tasks.{name}: a check of another task has that name", remedy="rename the task")
    the_parents = _why_the_parents(tasks, options, can_delegate=can_delegate)
    sharing = {name: why for name, why in _why_sharing(tasks).items() if name not in the_parents}
    why_sequential = the_parents | sharing
    title = file.title or tasks[0].title
    return Draft(
        title=title,
        goal=(file.goal or title).strip(),
        tasks=[task.model_copy(update={"parallel_safe": task.id not in why_sequential}) for task in tasks],
        instructions=instructions,
        why_sequential=why_sequential,
        sharing=sharing.keys(),
        limits=_limits(file.budget, tasks=len(tasks)),
        options=options,
        added_review=None if tasks[-1].id in entries else tasks[-1].id,
        signed=signed,
    )


def _sign_off_criterion(task: Task) -> JsonObject:
    return {
        "id": sign_off_of(task.id),
        "statement": "A person has reviewed the change, and approves it.",
        "observable_check": "Their sign-off cites its diff.",
        "accepted_evidence": ["asserted"],
    }


def _with_sign_off(task: Task) -> Task:
    intent = GateIntent(criterion=sign_off_of(task.id), check="A person approves the finished work.")
    return task.model_copy(update={"gate_intent": [*task.gate_intent, intent]})


def is_a_review_title(title: str) -> bool:
    """A title that only mentions one, such as "Fix the final review page", is not enough."""
    return bool(_REVIEW_TITLE.fullmatch(title))


def _is_named_as_the_review(task: Task) -> bool:
    return is_a_review_title(task.title) or (task.id == task_id(REVIEW) and task.has_a_review_title)


def _options(file: TaskFile, entries: Mapping[str, Entry], final_reviews: list[str]) -> PlanOptions:
    of_tasks = {
        name: TaskOptions(**{key: getattr(entry, key) for key in TaskOptions.model_fields})
        for name, entry in entries.items()
    }
    return PlanOptions(
        agent=file.agent,
        model=file.model,
        effort=file.effort,
        retry_model=file.retry_model,
        overlap=file.overlap_or_default,
        check=_distinct(file.check),
        append_only=file.append_only,
        regenerate=file.regenerate,
        branch=file.branch,
        land=file.land,
        merge=file.merge,
        protect=file.protect,
        review=file.review,
        final_reviews=final_reviews,
        tasks={name: each for name, each in of_tasks.items() if each != TaskOptions()},
    )


def _task(name: str, entry: Entry, plan_checks: Sequence[str]) -> Task:
    return Task(
        id=name,
        title=entry.title,
        prerequisites=_distinct(map(task_id, entry.after)),
        touched_surface=_distinct(entry.files or [ANYTHING]),
        gate_intent=[
            *_gates(name, (each for each in entry.check if each not in plan_checks)),
            *_gates(f"{name}-plan", plan_checks),
        ],
    )


def _gates(task: str, checks: Iterable[str]) -> list[GateIntent]:
    """Each check has a criterion of its own, since any one pass closes a criterion."""
    checks, stem = _distinct(checks), f"AC-{task.removeprefix('T-')}"
    if len(checks) == 1:
        return [GateIntent(criterion=stem, check=checks[0])]
    return [GateIntent(criterion=f"{stem}-check{n}", check=check) for n, check in enumerate(checks, start=1)]


def _final_review(tasks: Sequence[Task]) -> Task:
    """It may change what any task could, and so must pass what each did."""
    name, followed = task_id(REVIEW), {each for task in tasks for each in task.prerequisites}
    if any(task.id == name for task in tasks):
        raise DwpError(
            f"tasks.{REVIEW}: dwpd adds a task of that name",
            remedy='rename yours, or give it the title "Final review" to have it be the one',
        )
    return Task(
        id=name,
        title="Final review",
        prerequisites=[task.id for task in tasks if task.id not in followed],
        touched_surface=_distinct(path for task in tasks for path in task.touched_surface),
        gate_intent=_gates(name, (intent.check for task in tasks for intent in task.gate_intent)),
    )


def _why_the_parents(tasks: Sequence[Task], options: PlanOptions, *, can_delegate: bool) -> dict[str, str]:
    """With `_why_sharing`, this is the standard's rule for `parallel_safe`."""
    reasons = {}
    for task in tasks:
        if options.is_final_review(task):
            reasons[task.id] = "the final review is the parent's"
        elif not can_delegate:
            reasons[task.id] = "no delegation addon is enabled; `dwpd init` enables one"
        elif not task.gate_intent:
            reasons[task.id] = "it has no check"
    return reasons


def _why_sharing(tasks: Sequence[Task]) -> dict[str, str]:
    reasons = {
        name: f"it could run with {sibling}, and {clash}"
        for name, (sibling, clash) in first_collisions(tasks).items()
    }
    return reasons | {task.id: "it may change any file" for task in tasks if _is_unbounded(task)}


def _is_unbounded(task: Task) -> bool:
    return any(map(is_anything, task.touched_surface))


def _advice(task: Task) -> str:
    return "; name its files or folders" if _is_unbounded(task) else "; put one after the other"


def _limits(budget: Budget, *, tasks: int) -> list[JsonObject]:
    # Launches can always be counted, so no plan is without a bound.
    amounts = budget.model_dump() | {"launches": budget.launches or LAUNCHES_PER_TASK * tasks}
    return [
        {
            "id": name,
            "limit": amounts[key],
            "unit": unit,
            "enforcement": "enforced",
            "metering_source": "dwpd",
        }
        for key, (name, unit) in LIMITS.items()
        if amounts[key]
    ]


def _program(check: str) -> str:
    if program := command_class(check):
        return program
    raise DwpError(f"the check {check!r:.80} starts with a folder", remedy="start it with a program")


def _distinct(values: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(values))
