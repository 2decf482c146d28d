"""The file in which a draft is kept. Only text that dwpd wrote itself is ever replaced."""

import os
import shlex
import subprocess
from contextlib import suppress
from pathlib import Path

from dwp.errors import DwpError
from dwp.plan.create.drafts import save_new_draft
from dwp.record.format.encoding import write_atomic


class DraftFile:
    def __init__(self, repo: Path) -> None:
        self.path: Path | None = None
        self._repo = repo
        self._written = b""

    def save(self, toml: str, *, title: str) -> None:
        content = toml.encode(errors="backslashreplace")
        if self.path is None or self.is_edited():
            self.path = save_new_draft(self._repo, title, content)
        else:
            write_atomic(self.path, content)
        self._written = content

    def is_edited(self) -> bool:
        with suppress(FileNotFoundError):
            return self.path is not None and self.path.read_bytes() != self._written
        return False

    def edit(self) -> None:
        editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
        # As in git, the variable is a shell's words, such as `code --wait`.
        ended = subprocess.run(["/bin/sh", "-c", f"{editor} {shlex.quote(str(self.path))}"], check=False)
        if ended.returncode:
            raise DwpError(
                f"the editor `{editor}` exited with status {ended.returncode}",
                remedy="set VISUAL or EDITOR to one that works",
            )
