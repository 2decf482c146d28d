"""Where dwpd keeps its state."""

import os
from pathlib import Path


def state_directory() -> Path:
    if home := os.environ.get("DWPD_HOME"):
        return Path(home).expanduser().resolve()
    return (Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "dwpd").resolve()
