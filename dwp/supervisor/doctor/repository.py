"""Tries the settings, and whether work can land in the repository. Everything here blocks."""

import shlex
import shutil
from collections.abc import Iterator

from dwp.errors import DwpError
from dwp.supervisor.alerts.delivery import why_unusable
from dwp.supervisor.doctor.diagnosis import Diagnosis, Place, failed_with, of_disk, ok, warning
from dwp.supervisor.doctor.filters import diagnose_filter
from dwp.supervisor.doctor.worktree_files import diagnose_left_out
from dwp.supervisor.git import Repository
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp.supervisor.run_files.worktree_inputs import INCLUDE_FILE
from dwp.supervisor.settings import READ_AT_START, Settings, load_settings
from dwp.wording import listed

COMMIT_TIMEOUT_S = 30
FAR_BEHIND_COMMITS = 20


def diagnose_repository(
    repo: Repository, started_with: Settings, plan: PlanContext | None = None
) -> list[Diagnosis]:
    """`started_with` is what the daemon read when it started."""
    settings, ignored = load_settings(repo.path / ".dwp")
    diagnoses = list(_settings(settings, ignored, started_with)) or [ok("settings", "nothing is ignored")]
    try:
        diagnoses.extend(_git(Repository(repo.path, COMMIT_TIMEOUT_S)))
        diagnoses.extend(_upstream(repo, plan))
        diagnoses.extend(diagnose_left_out(repo))
    except DwpError as error:
        diagnoses.append(
            diagnose_filter(Place(repo), error.message)
            or failed_with("git", error, "see that `git commit` works here with no prompt")
        )
    return [*diagnoses, of_disk(shutil.disk_usage(repo.path).free, settings.min_free_mib)]


def _settings(settings: Settings, ignored: list[str], started_with: Settings) -> Iterator[Diagnosis]:
    yield from (warning("settings", each, "correct it, or remove it") for each in ignored)
    if stale := [key for key in READ_AT_START if getattr(settings, key) != getattr(started_with, key)]:
        detail = f"the daemon has not read the changes to {listed(stale)}"
        yield warning("settings", detail, "restart it; agents go on meanwhile")
    if problem := next(filter(None, map(why_unusable, settings.notify)), None):
        yield Diagnosis("alerts", "failed", f"an entry of dwpd.notify {problem.message}", problem.remedy)


def _git(repo: Repository) -> Iterator[Diagnosis]:
    repo.check()
    if repo.current_branch() is None:
        yield warning("git", "HEAD is detached", "check out the branch that a new plan should land on")
    head = repo.head()
    repo.commit(repo.tree(head), [head], "A rehearsal, on no branch", signed=True)
    yield ok("git", f"{repo.git('version')}, which can make a landing's commit")
    if not repo.ignores(".dwp/plans/"):
        yield warning("git", "the plans in .dwp are not ignored", "run `dwpd init`, which adds the rules")
    # A test that was written for the plan and never added is the likeliest of these.
    if loose := [path for path in repo.uncommitted(untracked=True) if not _is_for_dwpd(repo, path)]:
        yield warning(
            "git", f"agents and checks will not see your {listed(loose, 3)}", "commit what they need"
        )


def _upstream(repo: Repository, plan: PlanContext | None) -> Iterator[Diagnosis]:
    """It goes by what git last fetched."""
    if plan and plan.state.options.opens_pull_requests:
        return  # Its agents start from the branch as the forge has it.
    current = repo.current_branch()
    # A branch that is yet to be made will start at the current one.
    branch = plan.branch if plan and repo.find(plan.branch) else current
    if branch is None:
        return
    name = f"{branch}@{{upstream}}"
    if not (upstream := repo.git("rev-parse", "-q", "--verify", "--abbrev-ref", name, allow=[1, 128])):
        return
    counts = repo.git("rev-list", "--left-right", "--count", f"refs/heads/{branch}...{upstream}", "--")
    ahead, behind = map(int, counts.split())
    if behind >= FAR_BEHIND_COMMITS:
        # A rebase would rewrite what has landed, and the journal names those commits.
        command = shlex.join(["git", "merge", *([] if ahead else ["--ff-only"]), upstream])
        yield warning(
            "branch",
            f"{branch} is {behind:,} commits behind {upstream}, so agents will start from old code",
            f"run `{command}`" + ("" if branch == current else f" with {branch} checked out"),
        )


def _is_for_dwpd(repo: Repository, path: str) -> bool:
    """Whether `dwpd init` made this change, so that it needs no warning."""
    if path == ".gitignore" and (repo.path / path).exists():
        committed = repo.git("show", "HEAD:.gitignore", allow=[128]).split()
        added = set((repo.path / path).read_text(errors="replace").split()).difference(committed)
        excludes = repo.common_dir / "info/exclude"  # Worktrees get its rules at once.
        in_force = excludes.read_text(errors="replace").split() if excludes.is_file() else []
        return all(".dwp" in rule or rule in in_force for rule in added)
    return path in ("tasks.toml", INCLUDE_FILE) or path.startswith(".dwp/")
