"""Recognises a tool that refuses a worktree because nobody has trusted that folder."""

import re
import shlex
from contextlib import suppress
from pathlib import PurePosixPath

from dwp.supervisor.doctor.diagnosis import Diagnosis, Place, failed, warning
from dwp.supervisor.git import Repository

_REFUSALS = {
    "direnv allow": re.compile(r"direnv: error (.{1,1000}?) is blocked"),
    "mise trust": re.compile(r"Config files? (?:in )?(.{1,1000}?) (?:is|are) not trusted"),
}
"""For each command that trusts a file, the words in which its tool refuses that file."""
_PLACE = "(?:folder|directory|workspace|project)"
_OTHER_REFUSAL = re.compile(rf"{_PLACE} is (?:not |un)trusted|untrusted {_PLACE}", re.IGNORECASE)
_WHY = "as each worktree is a new folder"


def diagnose_refusal(place: Place, output: str, who: str) -> Diagnosis | None:
    """`output` is that of `who`, which has failed. Blocks."""
    for trust, refusal in _REFUSALS.items():
        if found := refusal.search(output):
            file = _in_checkout(place.repo, found[1])
            command = f"{trust} {shlex.quote(f'./{file}')}" if file else trust
            return failed(
                "trust",
                f"{who} is refused by {trust.split()[0]}: {file or found[1]} is not trusted, {_WHY}",
                _remedy(command, place),
            )
    return None


def _remedy(command: str, place: Place) -> str:
    if place.is_sandboxed:
        # To let it write the tool's own records would let an agent trust files outside the sandbox.
        return f"the sandbox forgets trust, so begin each command that needs it with `{command} &&`"
    return f"put `{command}` first in dwpd.setup, and name that file in dwpd.setup_inputs if you use it"


def suspect_refusal(output: str, who: str) -> Diagnosis | None:
    """For a tool that is not known. Its words could as well be those of a test that has yet to pass."""
    for line in filter(_OTHER_REFUSAL.search, output.splitlines()):
        remedy = f"if a tool refuses it, put the command that trusts a folder first in dwpd.setup, {_WHY}"
        return warning("trust", f"{who} says: {line.strip()[:200]}", remedy)
    return None


def _in_checkout(repo: Repository, path: str) -> str | None:
    """The longest end of a path in some worktree that is a file of the person's checkout."""
    parts = PurePosixPath(path).parts
    ends = ("/".join(parts[start:]) for start in range(1, len(parts)))
    with suppress(OSError):  # The path is a command's output, so it may be no path at all.
        return next((end for end in ends if ".." not in end and (repo.path / end).is_file()), None)
    return None
