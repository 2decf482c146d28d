"""Putting a handover file's commits and records into a repository. All of it blocks."""

import re
import secrets
import tempfile
from pathlib import Path

from dwp.errors import DwpError
from dwp.record.files.folder import PlanFolder
from dwp.record.ledger import Ledger
from dwp.record.state import PlanState
from dwp.supervisor.git import Repository
from dwp.supervisor.handover import archive
from dwp.supervisor.handover.archive import Archive, Manifest
from dwp.supervisor.landing.checkout.fast_forward import FastForward
from dwp_transports.hosts import quarantine
from dwp_transports.hosts.quarantine import Tip
from dwp_transports.runner.util import own_refs
from dwp_transports.runner.util.durable import sync_files
from dwp_transports.runner.util.git import Git, GitError
from dwp_transports.runner.util.pruning import write_despite_gc


def destination(file: Path, repo: Path) -> tuple[Path, str]:
    """The folder that the plan will have, and its branch."""
    with archive.opened(file) as source:
        return repo / ".dwp" / "plans" / source.manifest.plan, source.manifest.branch


def unpack(file: Path, folder: Path) -> None:
    """An earlier copy of the plan is moved to `.dwp/replaced/`. A later one is left as it is."""
    root = folder.parent.parent
    folder.parent.mkdir(parents=True, exist_ok=True)
    with (
        archive.opened(file) as source,
        tempfile.TemporaryDirectory(dir=root, prefix=".adopting-") as scratch,
    ):
        staged = Path(scratch, folder.name)
        source.unpack_plan(staged)
        theirs = Ledger(PlanFolder(staged)).state
        if not (theirs.lead and theirs.lead.is_vacant):
            raise DwpError(f"the journal in {file} records no handover")
        ours = Ledger(PlanFolder(folder)).state if folder.exists() else None
        if ours and ours.events[:1] != theirs.events[:1]:
            raise DwpError(
                f"{folder} holds another plan of the same name",
                remedy="check that you are in the right repository, and if so move that folder away",
            )
        if ours and ours.epoch > theirs.epoch:
            return
        repo = Repository(root.parent)
        write_despite_gc(repo.common_dir, lambda: _install_commits(source, theirs, repo))
        if ours and ours.events[: len(theirs.events)] == theirs.events:
            return
        if ours:
            (root / "replaced").mkdir(exist_ok=True)
            folder.rename(root / "replaced" / f"{folder.name}.{secrets.token_hex(4)}")
        staged.rename(folder)
        sync_files([folder])


def _install_commits(source: Archive, state: PlanState, repo: Repository) -> None:
    manifest, git = source.manifest, quarantine.open_repository(repo.path)
    for ref in manifest.refs:
        folder, _, name = ref.rpartition("/")
        if f"{folder}/" not in archive.ref_folders(state.contract.plan) or not re.fullmatch(r"[\w.-]+", name):
            raise DwpError(f"the handover file names {ref!r:.200}, which is not a ref of its plan")
    is_new = repo.is_new_branch(manifest.branch)
    try:
        source.unpack_commits(git)
        commits = "".join(f"{each}^{{commit}}\n" for each in [manifest.tip, *manifest.refs.values()])
        git("rev-list", "--quiet", "--objects", "--stdin", "--not", "--all", stdin=commits)
    except GitError as error:
        raise DwpError(
            f"the plan's commits do not fit {repo.path}: {error}", remedy="run `git fetch --all` there first"
        ) from error
    if is_new:
        repo.make_branch(manifest.branch, manifest.tip)
    else:
        _advance_branch(repo, git, manifest)
    for ref, commit in manifest.refs.items():
        if not ref.startswith("refs/heads/"):
            own_refs.unlock(repo.common_dir, ref)
            git("update-ref", "--no-deref", ref, commit)
            continue
        branch = ref.removeprefix("refs/heads/")
        old = quarantine.tip_of(git, branch)
        if old.commit and quarantine.contains(git, old.commit, commit):
            continue
        if old.commit and not (old.is_checkpoint or quarantine.contains(git, commit, old.commit)):
            raise DwpError(f"the branch {branch} holds other work here", remedy="rename it first")
        quarantine.move(git, branch, old, Tip(commit, ref in manifest.checkpoints))


def _advance_branch(repo: Repository, git: Git, manifest: Manifest) -> None:
    fast_forward = FastForward(repo, manifest.branch)
    fast_forward.recover()
    tip = repo.tip(manifest.branch)
    if quarantine.contains(git, tip, manifest.tip):
        return
    if not quarantine.contains(git, manifest.tip, tip):
        raise DwpError(
            f"{manifest.branch} has different commits here and on the controller that handed the plan over",
            remedy=f"run `git merge {manifest.tip}` on that branch, and adopt the file again",
        )
    fast_forward.move(manifest.tip, tip)
