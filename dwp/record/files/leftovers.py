"""What a killed writer leaves behind: the temporary files of atomic writes, and half-moved locks."""

import shutil
from pathlib import Path


def sweep(plan: Path) -> None:
    """Needs the plan's lock, or it could take a file that a living writer is about to rename."""
    for path in [*plan.glob(".tmp-*"), *plan.glob("contracts/.tmp-*")]:
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)  # The lock's last holder may be removing it too.
        else:
            path.unlink(missing_ok=True)
