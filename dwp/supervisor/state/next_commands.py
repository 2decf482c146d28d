"""Every kind of command that status offers as `next`. Each must work when pasted in any folder.

tests/product/test_next_commands.py pastes them all, so a new kind needs a case there.
"""

import shlex
from collections.abc import Sequence
from enum import Enum, unique
from pathlib import Path

Word = str | Path | Sequence[str]


@unique
class Next(Enum):
    """`StatusInputs.command` fills in `plan`, `folder` and `repo`, and its caller gives the rest."""

    RUN = "dwpd run {plan}"
    SUBMIT = "dwpd submit {plan}"
    RESUME = "dwpd resume {plan}"
    CONSENT = "dwpd consent {plan}"
    RETRY = "dwpd retry {plan} --task {task}"
    RECHECK = "dwpd recheck {task} --plan {plan}"
    ALLOW = "dwpd recheck {task} --plan {plan} {allowed}"
    APPROVE = "dwpd approve {task} --plan {plan}"
    SAY = "dwpd say {task} - --plan {plan}"
    READ_CHANGE = "dwpd review {task} --plan {plan}"
    APPROVE_CHANGE = "dwpd approve {task} --plan {plan} --change {change}"
    DONE = "dwpd done {task} --plan {plan}"
    RAISE = "dwpd raise {limit} --plan {plan}"
    AMEND_TASK_FILE = "dwpd create {file} --amend {plan}"
    CANCEL = "dwpd cancel {run}"
    ABANDON = "dwpd cancel --abandon {run}"
    ATTACH = "dwpd attach {run}"
    STOP = "dwpd stop"
    ADOPT = "dwpd adopt {plan} --force"

    MATERIALIZE = "dwp ledger --plan {folder} materialize --contract {contract}"
    AMEND_CONTRACT = "dwp ledger --plan {folder} amend --contract {draft} --note {why}"
    JUDGE_INVARIANT = "dwp ledger --plan {folder} append --type observation --trust asserted --json {verdict}"
    UNBLOCK = "dwp ledger --plan {folder} unblock --task {task}"
    SIGN_OFF = (
        "dwp ledger --plan {folder} signoff --task {task} --criterion {criterion} --evidence-path {evidence}"
    )
    CANCEL_ANOTHERS = "dwp ledger --plan {folder} delegate cancel --task {task} --json {delegation}"
    RECOVER = "dwp resources --plan {folder} recover --limit {limit}"
    CONTROL = (
        "dwp outcomes --plan {folder} control --task {task} --criterion {criterion}"
        " --command {check} {artifacts}"
    )
    REVIEW = "dwp outcomes --plan {folder} review --state clean"

    # `git add` would refuse a path whose removal is already staged.
    COMMIT = (
        "git -C {repo} update-index --add --remove -- {paths}"
        " && git -C {repo} --literal-pathspecs commit -m {title} -- {paths}"
    )
    # A merge would also bring back whatever the person has dropped from history since the run began.
    TAKE_WORK = "git -C {repo} diff --binary --no-ext-diff {change} | git -C {repo} apply --3way"

    def spelt(self, **words: Word) -> str:
        return self.value.format_map({name: _quoted(word) for name, word in words.items()})


def _quoted(word: Word) -> str:
    return shlex.quote(str(word)) if isinstance(word, str | Path) else shlex.join(word)
