"""What a worktree is lent from the person's checkout, and what an agent gives back of the plan's files."""

import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from anyio.to_thread import run_sync

from dwp.errors import DwpError
from dwp.plan.markdown import plan_rules, task_markdown
from dwp.plan.security_review import SECURITY_REVIEW
from dwp.record.files.folder import PlanFolder
from dwp.record.format.encoding import write_atomic
from dwp.record.runs import Run
from dwp.record.state import PlanState
from dwp.record.vocabulary import Mark, Role
from dwp.supervisor.git import Checkout, RepositoryError
from dwp.supervisor.interrupted_git import RepeatingGit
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
MAX_RULES_CHARACTERS = 24_000  # Longer rules are lent as a file, since a brief's size is limited.
_RESULTS = "analysis_results"
_taking_back = threading.Lock()  # Two runs that end together may have written the same name.


def gather(
    repo: Path, settings: Settings, *, plan_folder: Path | None = None, host: HostSettings | None = None
) -> WorktreeInputs:
    """Blocks. `plan_folder` is for the parent agent's work alone; `host` is None for a check."""
    git = RepeatingGit(repo, timeout_s=settings.git_timeout_s)
    paths, notes, plan_path = [], [], None
    try:
        if (repo / INCLUDE_FILE).is_file():
            if host is None or host.is_local or host.include_files:
                paths += included(Checkout(repo, settings.git_timeout_s))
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
    except (GitError, RepositoryError) as error:
        raise DwpError(f"cannot gather the files for a worktree of {repo}: {error}") from error
    except OSError as error:
        raise DwpError(
            f"cannot gather the files for a worktree of {repo}: {error}",
            remedy=f"narrow {INCLUDE_FILE}, or move the file away; `setup` can make large files",
        ) from error


def with_task_files(
    inputs: WorktreeInputs, folder: PlanFolder, state: PlanState, name: str
) -> WorktreeInputs:
    """Add the results that a task or the plan's rules name, and those that its own runs wrote. Blocks."""
    task, rules = state.contract.task_by_id[name], plan_rules(folder.path)
    criteria = [state.contract.criterion_by_id[each.criterion] for each in task.gate_intent]
    texts = [task.title, task_markdown(folder.path, state.contract, task), rules, *task.touched_surface]
    texts += (each.check for each in task.gate_intent)
    texts += (f"{each.statement} {each.observable_check}" for each in criteria)
    place = _place_of(folder.path, folder.repo_root)
    try:
        wanted = {*_named_results(folder.path, "\n".join(texts))}
        for run in state.runs_of(name):
            if Mark.BROUGHT in run.marks and (record := folder.path / paths.brought_file(run.id)).is_file():
                wanted.update(record.read_text("utf-8").splitlines())
        if len(rules) > MAX_RULES_CHARACTERS:
            wanted.add("README.md")
        lendable = (each for each in sorted(wanted) if file_bundle.is_plan_file(each))
        files = file_bundle.read(folder.path, (each for each in lendable if _is_plain(folder.path, each)))
        lent = {**inputs.files, **{f"{place}/{path}": file for path, file in files.items()}}
        if sum(len(file.content) for file in lent.values()) > file_bundle.MAX_BYTES:
            raise OSError(f"with those of {INCLUDE_FILE}, they are over {file_bundle.MAX_BYTES >> 20} MiB")
    except OSError as error:
        raise DwpError(
            f"cannot gather the results that {name} names: {error}", remedy="name fewer or smaller files"
        ) from error
    return replace(inputs, files=lent, plan_path=place)


def _named_results(folder: Path, text: str) -> Iterator[str]:
    """A path may be a file, a folder or a pattern. A file's bare name will do as well."""
    names = {each.rstrip("./") for each in re.findall(rf"{_RESULTS}/([\w./+@*-]+)", text)}
    names.update(re.findall(rf"`[^`\s]*{_RESULTS}/([^`\n]+)`", text))
    names.update(re.findall(r"(?<![\w./*-])\w[\w-]*(?:\.\w+)+", text))
    for path in (f"{_RESULTS}/{name.rstrip('/')}" for name in names):
        if max(map(len, path.encode(errors="replace").split(b"/"))) > 255:
            continue  # No file has such a name.
        if "*" in path or (folder / path).is_dir():
            every = file_bundle.plan_files(folder)
            yield from (each for each in every if fnmatchcase(each, path) or each.startswith(f"{path}/"))
        elif (folder / path).is_file():
            yield path


def _is_plain(folder: Path, path: str) -> bool:
    """Whether a file can be there, with no link on the way and no file in a folder's place."""
    with suppress(OSError):
        target = file_bundle.inside(folder, path)
        return not target.is_dir() and not any(each.is_file() for each in target.parents)
    return False


async def copy_back(host: Host, run: Run, folder: PlanFolder, *, may_review: bool) -> list[str]:
    """Bring home what an ended run changed or added among the plan's files, and name those in the folder.

    A file that is not the run's to replace stays, and the run's version goes among the run's results.
    After a release there is nothing to bring. If this raises, the worktree has the only copy.
    """
    files, lent = await host.plan_changes(run.id)
    try:
        return await run_sync(_take_back, files, lent, folder, run, may_review) if files else []
    except OSError as error:
        raise DwpError(
            f"cannot copy the plan's files back from {run.id}: {error}",
            remedy=f"they are in {host.worktree_of(run.id)} on host {host.name}",
        ) from error


def _take_back(
    files: Mapping[str, File], lent: Mapping[str, str], folder: PlanFolder, run: Run, may_review: bool
) -> list[str]:
    for path in files:
        if not file_bundle.is_plan_file(path):
            raise OSError(f"{path!r} is not a file that an agent may write")
        file_bundle.inside(folder.path, path)
    written, results = [], paths.results_of(run.id)
    with _taking_back:
        for path, file in files.items():
            target = folder.path / path
            ours = File(target.read_bytes()) if target.is_file() else None
            is_untouched = (ours.digest if ours else None) in (lent.get(path), file.digest)
            replaces = is_untouched and _is_plain(folder.path, path) and _may_write(run, path, may_review)
            if replaces and ours and ours.digest != file.digest and run.role is not Role.PARENT:
                _write(folder, f"{results}/replaced/{path}", ours)
            written.append(path if replaces else f"{results}/plan/{path}")
            _write(folder, written[-1], file)
    _write(folder, paths.brought_file(run.id), File("".join(f"{each}\n" for each in written).encode()))
    return written


def _may_write(run: Run, path: str, may_review: bool) -> bool:
    folded = path.casefold()  # On macOS, another case is the same file.
    if folded.startswith((f"{_RESULTS}/done/", f"{_RESULTS}/written/", paths.BROKEN_BRANCH_FILE)):
        return path.startswith(f"{_RESULTS}/written/{run.id}/")
    is_a_result = path.startswith(f"{_RESULTS}/") and (may_review or folded != SECURITY_REVIEW.casefold())
    return is_a_result or run.role is Role.PARENT


def _write(folder: PlanFolder, path: str, file: File) -> None:
    target = folder.path / path
    folder.make_subfolder(target.parent)
    write_atomic(target, file.content, mode=0o777 if file.executable else 0o666)


def _place_of(plan_folder: Path, repo: Path) -> str:
    for top in repo, repo.resolve():
        if plan_folder.is_relative_to(top):
            return str(plan_folder.relative_to(top))
    raise DwpError(f"{plan_folder} is not inside {repo}", remedy="keep the plan under the repository's .dwp")


def included(checkout: Checkout) -> list[str]:
    """The ignored files that the include file names. That file must exist."""
    named = checkout.paths("ls-files", "--others", "--ignored", f"--exclude-from={INCLUDE_FILE}")
    # With `./`, or a name that starts with a colon would be read as a pathspec.
    asked = "".join(f"./{path}\0" for path in named if not path.startswith(".dwp/"))
    ignored = checkout.git("check-ignore", "-z", "--stdin", stdin=asked, allow=[1])
    return [path.removeprefix("./") for path in ignored.split("\0") if path]


def _initialised_submodules(git: Git) -> Iterator[Path]:
    if (git.cwd / ".gitmodules").exists():
        for path in submodules.links_in(git, "HEAD"):
            if (git.cwd / path / ".git").exists():
                yield git.cwd / path
                yield from _initialised_submodules(RepeatingGit(git.cwd / path, timeout_s=git.timeout_s))


def _defined_filters(git: Git) -> list[str]:
    keys = git("config", "--name-only", "--get-regexp", r"^filter\.", allow=[1])
    return sorted(set(re.findall(r"^filter\.([\w-]+)\.(?:process|smudge|clean)$", keys, re.M | re.A)))
