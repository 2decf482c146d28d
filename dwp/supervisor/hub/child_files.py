"""What a hub's parent agent and its checks see of the children, and how a new child plan comes home."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from dwp.errors import DwpError
from dwp.plan.context.markdown import bullets
from dwp.record.files.folder import PlanFolder
from dwp.record.format.encoding import write_atomic
from dwp.supervisor.hub.children import DRAFT, Child, Hub
from dwp.supervisor.interrupted_git import RepeatingGit
from dwp_transports.runner.util import file_bundle
from dwp_transports.runner.util.file_bundle import File
from dwp_transports.runs import WorktreeInputs


def with_children(inputs: WorktreeInputs, hub: Hub, git_timeout_s: float) -> WorktreeInputs:
    """Add a copy of each child, which works the same on any host and in the sandbox. Blocks."""
    children = [child for child in hub.children.values() if (child.repo / ".git").exists()]
    if not children:
        return inputs
    files, notes = dict(inputs.files), list(inputs.notes)
    bytes_each = (file_bundle.MAX_BYTES - sum(len(each.content) for each in files.values())) // len(children)
    files_each = (file_bundle.MAX_FILES - len(files)) // len(children)
    for child in children:
        paths, chosen, room = list(_paths(child, git_timeout_s)), list[str](), bytes_each
        for path in paths:
            if len(chosen) < files_each and (size := (child.repo / path).stat().st_size) <= room:
                chosen.append(path)
                room -= size
        files |= {
            f"{child.place}/{path}": file for path, file in file_bundle.read(child.repo, chosen).items()
        }
        if len(chosen) < len(paths):
            notes.append(
                f"{child.place} is too large to copy whole: {len(paths) - len(chosen)} files are left out"
            )
    withheld = [*inputs.withheld, *(child.plan_place for child in children)]
    return replace(inputs, files=files, notes=notes, withheld=withheld)


def _paths(child: Child, git_timeout_s: float) -> Iterator[str]:
    """The plan comes first, and then the files nearest the top, where a repository keeps its rules."""
    records = sorted(path.name for path in child.folder.glob("*.json"))
    plan = [f".dwp/plans/{child.plan}/{path}" for path in (*records, *file_bundle.plan_files(child.folder))]
    tracked = RepeatingGit(child.repo, timeout_s=git_timeout_s).records("ls-files", "-z")
    for path in dict.fromkeys([*plan, *sorted(tracked, key=lambda path: path.count("/"))]):
        if (child.repo / path).is_file() and not (child.repo / path).is_symlink():
            yield path


def deliver(child: Child, files: Mapping[str, File]) -> list[str]:
    """Write the plan that an agent made into the child's repository, and name what arrived. Blocks.

    Its contract arrives as a draft and its journal not at all, because no agent may approve a plan.
    """
    if not files or (child.folder / "contract.json").exists():
        return []
    if not (child.repo / ".git").exists():
        raise DwpError(f"{child.repo} is not a git repository", remedy="clone the child's repository there")
    arriving = {path: file for path, file in files.items() if file_bundle.is_plan_file(path)}
    if contract := files.get("contract.json") or files.get(DRAFT):
        arriving[DRAFT] = contract
    child.folder.mkdir(parents=True, exist_ok=True)
    for path, file in arriving.items():
        target = file_bundle.inside(child.folder, path)
        PlanFolder(child.folder).make_subfolder(target.parent)
        write_atomic(target, file.content)
    return [f"{child.plan_place}/{path}" for path in arriving]


def briefing(hub: Hub, task: str) -> str:
    if not hub.children:
        return ""
    text = (
        "Your worktree has a copy of each of these repositories, with its plan and without its history."
        " Of a large one, it has only the files nearest the top. Never do a child plan's tasks.\n\n"
        + bullets(f"{child.place}: {child.plan}" for child in hub.children.values())
    )
    if child := hub.creates.get(task):
        text += (
            f"\n\nWrite the child's plan in {child.plan_place}/: its markdown, and its contract as {DRAFT}."
            " That folder is taken to the real repository, where a person approves it."
        )
    return f"{text}\n\nAny other change to a copy is lost."
