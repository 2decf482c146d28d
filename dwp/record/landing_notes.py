"""The note on a gate's run that says which candidate it judged. The journal has no field for that."""

import re

from dwp.record.format.encoding import JsonObject

_NOTE = re.compile(r"(?:candidate|commit \w+ tree \w+) from (\S+)")


def landed(commit: str, tree: str, run_id: str) -> str:
    return f"commit {commit} tree {tree} from {run_id}"


def rejected(run_id: str) -> str:
    return f"candidate from {run_id}"


def judged_run(event: JsonObject) -> str | None:
    found = _NOTE.fullmatch(str(event.get("note", "")))
    return found[1] if found else None
