"""Names the person's files that worktrees will lack, and the litter that is left in them."""

from collections.abc import Iterator, Sequence

from dwp.supervisor.doctor.diagnosis import Diagnosis, ok, warning
from dwp.supervisor.git import Repository
from dwp.supervisor.run_files.left_out import left_out, rule_for
from dwp.supervisor.run_files.worktree_inputs import INCLUDE_FILE
from dwp.wording import listed
from dwp_transports.hosts import Host
from dwp_transports.runner.worktree.litter import MAX_RULES
from dwp_transports.runner.worktree.setup import litter_rules_in


def diagnose_left_out(repo: Repository) -> Iterator[Diagnosis]:
    """Blocks."""
    files = left_out(repo)
    if paths := files.agent_settings:
        detail = f"agents will work without your {listed(paths, 5)}, which git ignores"
        yield warning("agent settings", detail, f"add {_lines(list(map(rule_for, paths)))} to {INCLUDE_FILE}")
    # No warning, since it is often right to keep these secrets from agents.
    if paths := files.env_files:
        yield ok(
            "env files", f"worktrees lack your {listed(paths, 3)}; {INCLUDE_FILE} can name any they need"
        )


def diagnose_unsent(repo: Repository, host: Host) -> list[Diagnosis]:
    """The agent settings that only this machine's worktrees get. Blocks."""
    if host.settings.is_local or host.settings.include_files:
        return []
    ignored = left_out(repo, with_include_file=False).agent_settings
    if not (unsent := sorted(set(ignored).difference(left_out(repo).agent_settings))):
        return []
    detail = f"agents there will work without your {listed(unsent, 5)}"
    remedy = (
        f"if it may have all that {INCLUDE_FILE} names, set dwpd.hosts.{host.entry}.include_files to true"
    )
    return [warning("agent settings", detail, remedy)]


def diagnose_litter(who: str, rules: Sequence[str]) -> Diagnosis:
    """An agent runs the set-up's and the checks' commands too, and all that it leaves is its work."""
    detail = f"{who} leaves files that git does not ignore, for which an agent's work can be rejected"
    return warning("litter", detail, f"add {_lines(rules)} to .gitignore, and commit that")


def diagnose_set_up_litter(log: str) -> list[Diagnosis]:
    return [diagnose_litter("the set-up", rules)] if (rules := litter_rules_in(log)) else []


def _lines(rules: Sequence[str]) -> str:
    return listed([f"`{rule}`" for rule in rules], MAX_RULES)
