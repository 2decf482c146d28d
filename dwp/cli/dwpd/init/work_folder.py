"""Where this machine's worktrees are, and a better place for a project that fails below a hidden folder."""

from pathlib import Path

from dwp.cli.dwpd.init.choices import local_host
from dwp.home import state_directory
from dwp.supervisor.settings import Settings
from dwp_transports.hosts import directory_of

_PLAIN_NAME = "dwpd-work"


def propose(settings: Settings) -> tuple[str | None, list[str]]:
    """A `dir` with no hidden folder in its path, if a move is safe, and a sentence that says why."""
    if (host := local_host(settings)) is None:
        return None, []
    present = Path(directory_of(host, settings.hosts[host], state_directory())).expanduser().resolve()
    if not _is_hidden(present):
        return None, []
    reason = f"Express sends no file from below a hidden folder, and worktrees would be in {present}."
    plain = (Path.home() / _PLAIN_NAME).resolve()
    # A folder that has been used may hold runs, and a daemon would not find them after a move.
    if settings.hosts[host].dir or present.exists() or any(plain.glob("*")) or _is_hidden(plain):
        advice = f"set dwpd.hosts.{host}.dir in your own settings to a path with no such folder"
        return None, [f"{reason} If the tests fail there, let your plans end, stop dwpd, and {advice}."]
    return str(plain), [f"{reason} They will be in {plain} instead."]


def for_trials(settings: Settings) -> Path:
    """Beside the real worktrees, since tests may mind their path, and /tmp may forbid running programs."""
    host = local_host(settings)
    folder = settings.hosts[host].dir if host else None
    return Path(folder).expanduser() if folder else state_directory()


def _is_hidden(path: Path) -> bool:
    return any(part.startswith(".") for part in path.parts)
