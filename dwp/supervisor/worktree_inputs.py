"""What a worktree is lent from the person's checkout, and what a parent agent gives back."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from anyio.to_thread import run_sync

from dwp.errors import DwpError
from dwp.record.files.folder import PlanFolder
from dwp.record.format.encoding import write_atomic
from dwp.supervisor.settings import Settings
from dwp.supervisor.state import paths
from dwp_transports.hosts.host import Host
from dwp_transports.hosts.settings import HostSettings
from dwp_transports.runner.util import file_bundle
from dwp_transports.runner.util.file_bundle import File
from dwp_transports.runner.util.git import Git, GitError
from dwp_transports.runner.worktree import submodules
from dwp_transports.runs import WorktreeInputs as WorktreeInputs

INCLUDE_FILE = ".worktreeinclude"


def gather(
    repo: Path, settings: Settings, *, plan_folder: Path | None = None, host: HostSettings | None = None
) -> WorktreeInputs:
    """Blocks. `plan_folder` is for the parent agent's work alone; `host` is None for a check."""
    git = Git(repo, timeout_s=settings.git_timeout_s)
    paths, notes, plan_path = [], [], None
    try:
        if (repo / INCLUDE_FILE).is_file():
            if host is None or host.is_local or host.include_files:
                paths += _included(git)
            else:
                notes.append(f"the files of {INCLUDE_FILE} were not sent: this host's include_files is false")
        if plan_folder:
            plan_path = _place_of(plan_folder, repo)
            paths += [f"{plan_path}/{path}" for path in file_bundle.plan_files(plan_folder)]
        return WorktreeInputs(
            setup=settings.setup,
            setup_inputs=settings.setup_inputs,
            setup_timeout_s=settings.gate_timeout_s,
            files=file_bundle.read(repo, paths),
            plan_path=plan_path,
            submodules={str(path.relative_to(repo)): path for path in _initialised_submodules(git)},
            filters=_defined_filters(git),
            notes=notes,
        )
    except (GitError, OSError) as error:
        raise DwpError(
            f"cannot gather the files for a worktree of {repo}: {error}",
            remedy=f"narrow {INCLUDE_FILE}, or move the file away; `setup` can make large files",
        ) from error


async def copy_back(host: Host, run_id: str, repo: Path, plan_folder: Path) -> list[str]:
    """Bring home what an ended run changed or added among the plan's files, and name those in the folder.

    A file that was also changed here stays, and the run's version goes among the run's results.
    After a release there is nothing to bring. If this raises, the worktree has the only copy.
    """
    files, lent = await host.plan_changes(run_id)
    try:
        return await run_sync(_take_back, files, lent, repo / plan_folder, run_id)
    except OSError as error:
        raise DwpError(
            f"cannot copy the plan's files back from {run_id}: {error}",
            remedy=f"they are in {host.worktree_of(run_id)} on host {host.name}",
        ) from error


def _take_back(files: Mapping[str, File], lent: Mapping[str, str], folder: Path, run_id: str) -> list[str]:
    for path in files:
        if not file_bundle.is_plan_file(path):
            raise OSError(f"{path!r} is not a file that a parent may write")
        file_bundle.inside(folder, path)
    written = []
    for path, file in files.items():
        ours = File((folder / path).read_bytes()).digest if (folder / path).is_file() else None
        untouched = ours in (lent.get(path), file.digest) and not (folder / path).is_dir()
        written.append(path if untouched else f"{paths.results_of(run_id)}/plan/{path}")
        _write(PlanFolder(folder), written[-1], file)
    return written


def _write(folder: PlanFolder, path: str, file: File) -> None:
    target = folder.path / path
    folder.make_subfolder(target.parent)
    write_atomic(target, file.content, mode=0o777 if file.executable else 0o666)


def _place_of(plan_folder: Path, repo: Path) -> str:
    for top in repo, repo.resolve():
        if plan_folder.is_relative_to(top):
            return str(plan_folder.relative_to(top))
    raise DwpError(f"{plan_folder} is not inside {repo}", remedy="keep the plan under the repository's .dwp")


def _included(git: Git) -> list[str]:
    named = git.records("ls-files", "-z", "--others", "--ignored", f"--exclude-from={INCLUDE_FILE}")
    # With `./`, or a name that starts with a colon would be read as a pathspec.
    asked = "".join(f"./{path}\0" for path in named if not path.startswith(".dwp/"))
    ignored = git("check-ignore", "-z", "--stdin", stdin=asked, allow=[1])
    return [path.removeprefix("./") for path in ignored.split("\0") if path]


def _initialised_submodules(git: Git) -> Iterator[Path]:
    if (git.cwd / ".gitmodules").exists():
        for path in submodules.links_in(git, "HEAD"):
            if (git.cwd / path / ".git").exists():
                yield git.cwd / path
                yield from _initialised_submodules(git.within(git.cwd / path))


def _defined_filters(git: Git) -> list[str]:
    keys = git("config", "--name-only", "--get-regexp", r"^filter\.", allow=[1])
    return sorted(set(re.findall(r"^filter\.([\w-]+)\.(?:process|smudge|clean)$", keys, re.M | re.A)))
