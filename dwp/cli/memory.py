"""How a command's process collects its garbage."""

import atexit
import gc


def collect_seldom() -> None:
    """Modules and events are never garbage, and by default they are searched for it again and again."""
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)  # or they are all searched once more on the way out
