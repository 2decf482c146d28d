"""The marker that a record of a person's decision carries."""

import getpass
import os
import subprocess
import sys
from pathlib import Path

from dwp.cli.terminal import complain
from dwp.errors import DwpError
from dwp.record.evidence.fingerprints import file_digest
from dwp.record.format.encoding import sha256_hex

CONSENT = "yes, I authorize this"


def refuse_agents() -> None:
    from dwp.control.session import refuse_delegates

    refuse_delegates()  # An agent can write a note, or open a terminal, as well as a person can.
    if os.environ.get("DWP_CHECK"):
        raise DwpError("a check runs an agent's code, so it cannot give a person's word")


def page_marker(owner_token: str) -> str:
    """The digest tells one start of the page from another, and does not give the token away."""
    refuse_agents()
    return f"human authority marker: dwpd web, owner token sha256:{sha256_hex(owner_token.encode())[:16]}"


def human_marker(note_file: str | None) -> str | None:
    refuse_agents()
    if note_file is not None:
        return f"human authority marker: note {note_file} sha256:{file_digest(Path(note_file))[:16]}"
    if sys.stdin.isatty():
        complain(f"This is recorded as a person's decision. To confirm, type: {CONSENT}")
        if sys.stdin.readline().strip() == CONSENT:
            return "human authority marker: interactive confirmation"
        complain("Those were not the words.")
    return None


def ask_for_word(what: str, note_file: str | None) -> str | None:
    """The marker of a person's word. Without one, it says that `what`, such as "An undo", needs it."""
    if not (marker := human_marker(note_file)):
        complain(f"Nothing was written. {what} needs your word at a terminal, or --human-note FILE.")
    return marker


def authority_in(repo: Path) -> str:
    """The name under which a person's decisions in this repository are recorded."""
    asked = subprocess.run(["git", "config", "user.name"], cwd=repo, capture_output=True, check=False)
    return asked.stdout.decode(errors="replace").strip() or getpass.getuser()
