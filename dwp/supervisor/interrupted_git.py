"""Trying again when a git command is killed, or the machine is briefly short of something. It blocks."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from dwp_transports.runner.util.git import Git, GitInterrupted

T = TypeVar("T")

_PAUSES_S = (0.02, 0.1, 0.5)
# These only read or add objects, so a kill leaves no lock and nothing half done.
_REPEATABLE = frozenset(
    "cat-file check-attr check-ignore check-ref-format commit-tree config diff diff-tree for-each-ref grep"  # noqa: SIM905
    " hash-object log ls-files ls-remote ls-tree merge-base merge-tree rev-list rev-parse show status"
    " symbolic-ref var version".split()
)


class RepeatingGit(Git):
    """It repeats a command that is safe to repeat. Any other needs `repeating` around its clean-up too."""

    def __call__(self, *arguments: str, **options: Any) -> str:
        run = partial(super().__call__, *arguments, **options)
        return repeating(run) if arguments[0] in _REPEATABLE else run()


def repeating(step: Callable[[], T]) -> T:
    """Take the step again, a few times at most, if one of its git commands is interrupted."""
    for pause_s in _PAUSES_S:
        try:
            return step()
        except Exception as error:
            if not was_interrupted(error):
                raise
        time.sleep(pause_s)
    return step()


def was_interrupted(error: BaseException | None) -> bool:
    return error is not None and (isinstance(error, GitInterrupted) or was_interrupted(error.__cause__))
