"""What dwpd writes on a forge. An agent's words stand in a code block, and can do nothing there."""

import re
from collections.abc import Iterable, Sequence

from dwp.record.format.contract import Task
from dwp.supervisor.forges.references import inert, reference_to
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp.supervisor.run_files.results import answer_of
from dwp.supervisor.state import attempts

MAX_QUOTED_CHARACTERS = 6000
MAX_BODY_CHARACTERS = 60_000  # GitHub takes 65,536.
MAX_TITLE_CHARACTERS = 200


def block(text: str, most: int = MAX_QUOTED_CHARACTERS) -> str:
    """Its fence is longer than any in the text, so the text cannot end it."""
    text = text.strip()[:most]
    fence = "`" * max([3, *(len(each) + 1 for each in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"


def title(plan: PlanContext, text: str) -> str:
    return inert(plan.one_line(text))[:MAX_TITLE_CHARACTERS]


def quoted(plan: PlanContext, text: str) -> str:
    """A squash may copy a description into a commit, where no block counts."""
    return block(inert(plan.redacted(text)))


def summary(plan: PlanContext, run_id: str) -> str:
    """Blocks."""
    return quoted(plan, answer_of(plan.folder.path, run_id).strip() or "The agent gave no summary.")


def of_task(plan: PlanContext, task: Task, run_id: str, tree: str) -> str:
    """Blocks."""
    checks = "\n".join(each.check for each in attempts.observable(plan.state.contract, task))
    return "\n\n".join(
        [
            f"### `{task.id}` of `{plan.state.contract.plan}`",
            quoted(plan, task.title),
            *reference_to(plan.state.options.of_task(task.id).issue),
            "The agent's summary:",
            summary(plan, run_id),
            *([f"These checks passed on the tree `{tree}`:", quoted(plan, checks)] if checks else []),
            _cost(plan, (run.id for run in plan.state.runs_of(task.id))),
        ]
    )


def of_plan(plan: PlanContext, sections: Sequence[str]) -> str:
    contract = plan.state.contract
    parts = [quoted(plan, contract.outcome.statement), f"In all: {_cost(plan, plan.state.runs)}"]
    room = MAX_BODY_CHARACTERS - sum(map(len, parts))
    for count, section in enumerate(sections):
        if (room := room - len(section) - 2) < 0:
            parts.append(
                f"There is no room for {len(sections) - count} more tasks. `dwpd report` has them all."
            )
            break
        parts.append(section)
    return "\n\n".join(parts)


def _cost(plan: PlanContext, runs: Iterable[str]) -> str:
    usage = [plan.budget.usage[each] for each in runs if each in plan.budget.usage]
    tokens = [each.tokens for each in usage if each.tokens is not None]
    costs = [each.cost_usd for each in usage if each.cost_usd is not None]
    figures = [*([f"${sum(costs):,.2f}"] if costs else []), *([f"{sum(tokens):,} tokens"] if tokens else [])]
    return f"Cost: {', '.join(figures) or 'not reported'}."
