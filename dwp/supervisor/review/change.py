"""A change is what a review is of. Its id outlasts a clean merge, and nothing else."""

import re
import tempfile
from pathlib import Path

from dwp.record.files.folder import PlanFolder
from dwp.record.format.encoding import sha256_hex, write_atomic
from dwp.record.runs import Run
from dwp.record.state import PlanState
from dwp.record.vocabulary import Mark
from dwp.supervisor.git import Repository
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp.supervisor.state import paths

ID_LENGTH = 16
# A clean merge alters the names of a file's two versions, and the line numbers of its hunks.
_PLACES = re.compile(rb"^(index|@@) .*", re.MULTILINE)


def identify(plan: PlanContext, run: Run, *, work: str, tip: str, commit: str) -> tuple[str, str | None]:
    """The id of a candidate's change, and the path of its diff if the journal has yet to know it. Blocks."""
    name = run.id if commit == tip else _id_of(plan.repo, work=work, tip=tip, commit=commit)
    known = run.marks.get(Mark.CHANGE)
    if known and known.detail == name:
        return name, None
    path = paths.candidate_diff(run.id, name if known else "")
    keep_diff(plan.folder, plan.state, run, path, _diff(plan.repo, tip, commit, "--find-renames"))
    return name, path


def _id_of(repo: Repository, *, work: str, tip: str, commit: str) -> str:
    """`work` fixes what the agent wrote and where. The lines show what a hook made of it. Blocks."""
    lines = _PLACES.sub(rb"\1", _diff(repo, tip, commit, "--unified=0", "--text"))
    return sha256_hex(work.encode() + lines)[:ID_LENGTH]


def _diff(repo: Repository, tip: str, commit: str, *options: str) -> bytes:
    """It goes through a file, so that every byte is kept. Blocks."""
    with tempfile.TemporaryDirectory() as scratch:
        repo.git("diff-tree", "-p", *options, f"--output={scratch}/diff", tip, commit)
        return Path(scratch, "diff").read_bytes()


def keep_diff(folder: PlanFolder, state: PlanState, run: Run, path: str, content: bytes) -> None:
    """A sign-off holds the digest of the file that it cites, so such a file is never replaced. Blocks."""
    cited = (str(each.get("evidence_path", "")) for each in state.of_type("gate_run"))
    if not any(each.endswith(path) for each in cited):
        folder.make_subfolder(folder.path / paths.results_of(run.id))
        write_atomic(folder.path / path, content)


def read_diff(folder: PlanFolder, run: Run) -> str:
    """Blocks."""
    return (folder.path / paths.reviewed_diff(run)).read_bytes().decode(errors="backslashreplace")
