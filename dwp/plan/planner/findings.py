"""What is wrong with a draft's checks, given how each fared on the branch."""

from collections.abc import Collection, Iterator, Mapping
from typing import Literal, NamedTuple

from dwp.plan.create.task_file import TaskFile


class Tried(NamedTuple):
    command: str
    result: Literal["passed", "failed", "cannot_run", "changes_files"]
    detail: str


class Finding(NamedTuple):
    weight: Literal["mistake", "doubt", "notice"]
    """No plan can run with a mistake. A doubt may have an answer. A notice is for the person alone."""
    subject: str
    """The command or the task. Unlike the text, it does not vary with a command's output."""
    text: str


def checks_of(file: TaskFile) -> list[str]:
    return list(dict.fromkeys([*file.check, *(each for task in file.tasks.values() for each in task.check)]))


def findings_in(file: TaskFile, tried: Mapping[str, Tried], *, defaults: Collection[str]) -> list[Finding]:
    """`defaults` are the repository's own checks, which are not the planner's to put right."""
    return [*_of_the_plan(file, tried, defaults), *_of_tasks(file, tried)]


def _of_the_plan(file: TaskFile, tried: Mapping[str, Tried], defaults: Collection[str]) -> Iterator[Finding]:
    for command, result, detail in (tried[each] for each in file.check if each in tried):
        if result != "passed" and command in defaults:
            yield Finding("notice", command, f"no agent starts until the default check passes, and {detail}")
        elif result != "passed":
            yield Finding("mistake", command, f"check: {detail}; a plan-wide check must pass before any work")


def _of_tasks(file: TaskFile, tried: Mapping[str, Tried]) -> Iterator[Finding]:
    for name, task in file.tasks.items():
        place = f"tasks.{name}.check"
        if not (task.check or file.check):
            yield Finding("doubt", name, f"{place}: there is none, so nothing shows that the task is done")
        own = [each for each in task.check if each not in file.check]
        results = [tried[each] for each in own if each in tried]
        # Beside a check that fails today, one that passes guards against breakage.
        if own and [each.result for each in results] == ["passed"] * len(own):
            yield Finding("doubt", own[0], f"{place}: `{own[0]}` passes already, so it proves no work")
        for command, result, detail in results:
            if result == "cannot_run":
                yield Finding("doubt", command, f"{place}: it cannot be run here, as {detail}")
            elif result == "changes_files":
                yield Finding("doubt", command, f"{place}: {detail}, and a check may only look")
