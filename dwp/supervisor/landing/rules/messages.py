"""A candidate's commit message: the task's title, what the agent wrote, and dwpd's own trailers."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from dwp.record.runs import Run
from dwp.supervisor.forges.references import inert, reference_to, without_controls
from dwp.supervisor.open_plan.plan_context import PlanContext

MAX_COMMITS = 50
MAX_SUBJECTS_TRIED = 3
# A message is one argument of git's, so all its parts together must stay under 128 KiB.
MAX_PART_BYTES = 30_000

_CAPTURED = re.compile(r"What \S+ left uncommitted\s*")
# Git looks for no trailer below a line of scissors.
_FORGED_OR_SCISSORS = re.compile(r"\s*DWP-[\w-]*\s*:|.*-{24} >8 -{24}", re.IGNORECASE)
_TRAILER = re.compile(r"[A-Za-z0-9][A-Za-z0-9-]*: +\S.*(\n[ \t]+\S.*)*")


class _Message(NamedTuple):
    subject: str
    body: str
    trailers: list[str]


def left_uncommitted(run_id: str) -> str:
    """The message under which a run's host commits the rest of its work. It is not the agent's."""
    return f"What {run_id} left uncommitted"


def choices(plan: PlanContext, run: Run, *, tip: str, work: str, base: str) -> list[str]:
    """The messages that the work may land with, best first. Blocks."""
    title = " ".join(plan.state.contract.task_by_id[run.task].title.split())
    given = _parse(plan, plan.state.options.of_task(run.task).commit_message or for_the_forge(plan, title))
    own = _of_the_agent(plan, run, work, [tip, base])
    drafts = [
        _joined(given if given.subject else _Message(run.task, "", []), own),
        *(
            _joined(lead, [each for each in own if each is not lead])
            for lead in own[::-1][:MAX_SUBJECTS_TRIED]
        ),
        *own[-1:],
    ]
    return list(dict.fromkeys(_format(plan, run, each) for each in drafts))


def for_the_forge(plan: PlanContext, text: str) -> str:
    """A forge acts on the commits that reach it. Only `commit_message` and `issue` may make it do so."""
    if not plan.state.options.reaches_a_forge:
        return text
    return inert(plan.redacted(without_controls(text)))  # A secret is not recognized once it is broken up.


def after_hook(plan: PlanContext, run: Run, text: str) -> str | None:
    """What a hook made of a message, with dwpd's trailers at its end again. None if nothing is left."""
    message = _parse(plan, text, trailers_span_paragraphs=True)
    return _format(plan, run, message) if message.subject else None


def _of_the_agent(plan: PlanContext, run: Run, work: str, known: Sequence[str]) -> list[_Message]:
    """Oldest first. An earlier attempt's base is not the agent's, even if it has left the branch."""
    bases = {*known, *(each.base for each in plan.state.runs_of(run.task) if each.base)}
    options = ("--first-parent", "--no-merges", "--no-show-signature", "--encoding=UTF-8", "--ignore-missing")
    texts = plan.repo.paths("log", *options, f"-{MAX_COMMITS}", "--format=%B", work, "--not", *bases, "--")
    messages = (
        _parse(plan, for_the_forge(plan, text)) for text in reversed(texts) if not _CAPTURED.fullmatch(text)
    )
    return [each for each in messages if each.subject]


def _parse(plan: PlanContext, text: str, *, trailers_span_paragraphs: bool = False) -> _Message:
    lines = plan.redacted(without_controls(text)).split("\n")
    text = "\n".join(line.rstrip() for line in lines if not _FORGED_OR_SCISSORS.match(line))
    subject, _, rest = text.strip().partition("\n")
    # Git takes a line of three dashes for the start of a patch.
    entries = re.split(r"\n(?![ \t])", re.sub(r"(?m)^---(?!\S)", " ---", rest))
    trailers: list[str] = []
    while entries and (_TRAILER.fullmatch(entries[-1]) or (trailers_span_paragraphs and not entries[-1])):
        trailers.append(entries.pop())
    return _Message(subject, "\n".join(entries).strip("\n"), [each for each in reversed(trailers) if each])


def _joined(lead: _Message, others: Sequence[_Message]) -> _Message:
    """Where there are several, each body stays under its own subject."""
    bodies = [f"* {each.subject}\n\n{each.body}" if others[1:] else each.body for each in others if each.body]
    trailers = [trailer for each in (lead, *others) for trailer in each.trailers]
    return _Message(lead.subject, "\n\n".join(filter(None, dict.fromkeys([lead.body, *bodies]))), trailers)


def _format(plan: PlanContext, run: Run, message: _Message) -> str:
    ours = f"DWP-Plan: {plan.state.contract.plan}\nDWP-Task: {run.task}\nDWP-Delegation: {run.id}"
    trailers = [*reference_to(plan.state.options.of_task(run.task).issue), *message.trailers]
    theirs = "".join(f"{each}\n" for each in dict.fromkeys(trailers))
    theirs = theirs[: _cut(theirs).rfind("\n") + 1]
    return "\n\n".join(filter(None, [_cut(message.subject), _cut(message.body), theirs + ours]))


def _cut(text: str) -> str:
    return text.encode(errors="replace")[:MAX_PART_BYTES].decode(errors="ignore")
