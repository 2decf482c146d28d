"""Calling one of the runner's functions inside a worktree's sandbox.

Capture runs a dozen git commands and reads files between them, perhaps while the agent still works. One
sandbox around all of it is quicker than one for each command, and no link can lead its reads outside.
"""

from __future__ import annotations

import json
import os
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..util.git import Git, GitError, GitInterrupted, GitTimeout
from ..worktree import git_directory

_MAIN = Path(__file__).parents[1] / "__main__.py"
_ERRORS = {each.__name__: each for each in (GitError, GitInterrupted, GitTimeout)}


def call(function: Callable[..., Any], worktree: Git, *arguments: object, **options: object) -> Any:
    """`function(worktree, ...)`, which must return what JSON can hold.

    The run's own code can forge a confined result, so it never comes back as a pickle.
    """
    if worktree.guard is None:
        return function(worktree, *arguments, **options)
    # The link that names a worktree after its run is not in the sandbox.
    inside = Git(worktree.cwd.resolve(), worktree.env, worktree.settings, worktree.timeout_s)
    order = os.fsdecode(pickle.dumps((function, (inside, *arguments), options)))
    start = worktree.within(git_directory.of(inside.cwd))  # It is there even if the worktree is gone.
    argv = [sys.executable, "-I", "-S", str(_MAIN), "confined"]
    try:
        answer = json.loads(start.run(function.__name__, argv, stdin=order))
        if "error" in answer:
            raise _ERRORS[answer["error"]](str(answer["message"]))
        return answer["result"]
    except (ValueError, LookupError, TypeError) as error:
        raise GitError(f"{function.__name__} gave no valid answer from the sandbox") from error


def main() -> None:
    function, arguments, options = pickle.load(sys.stdin.buffer)
    try:
        answer = {"result": function(*arguments, **options)}
    except (GitError, OSError, ValueError) as error:
        answer = {
            "error": type(error).__name__ if isinstance(error, GitError) else "GitError",
            "message": str(error),
        }
    print(json.dumps(answer), flush=True)
    os._exit(0)
