"""Where task files that an agent has drafted wait for a person."""

from contextlib import suppress
from itertools import count
from pathlib import Path

from dwp.plan.create.writing import name_for


def drafts_folder(repo: Path) -> Path:
    return repo / ".dwp" / "drafts"


def save_new_draft(repo: Path, title: str, content: bytes) -> Path:
    """The file is named after the title, and never takes the place of another."""
    folder, numbers = drafts_folder(repo), count(2)
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name_for(title)}.toml"
    while True:
        with suppress(FileExistsError):
            path.touch(exist_ok=False)
            break
        path = folder / f"{name_for(title)}-{next(numbers)}.toml"
    path.write_bytes(content)
    return path
