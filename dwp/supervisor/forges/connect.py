"""Finds the forge behind a repository's remote. Only `connect` imports the HTTP library."""

import re
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

from dwp.errors import DwpError
from dwp.supervisor.forges.forge import Forge
from dwp.supervisor.forges.token import TokenSource
from dwp.supervisor.git import Repository
from dwp.supervisor.settings import ForgeSettings, Settings

_SCP_LIKE = re.compile(r"(?:[^@/]+@)?(\[[^\]/]+\]|[^:/]+):(?!//)(.*)")
_NAME = re.compile(r"(?!\.\.?$)[\w.-]+")
_GITHUB = ForgeSettings(url="https://github.com")
_KNOWN = dict.fromkeys(("github.com", "www.github.com", "ssh.github.com"), _GITHUB)


@dataclass(frozen=True)
class Location:
    remote: str
    kind: str
    url: str  # of the forge's front page
    repository: str  # owner/name
    token: TokenSource


@dataclass(frozen=True)
class _Address:
    scheme: str
    host: str
    port: int | None
    path: tuple[str, ...]

    @property
    def host_and_port(self) -> str:
        return f"{self.host}:{self.port}" if self.port else self.host


def connect(repo: Repository, settings: Settings, branch: str | None = None) -> tuple[str, Forge]:
    """Return the remote's name and its forge, which the caller closes. It runs git, but no request."""
    from dwp.supervisor.forges.gitea import Gitea
    from dwp.supervisor.forges.github import GitHub

    at = locate(repo, settings, branch)
    forges: dict[str, type[Gitea | GitHub]] = {"gitea": Gitea, "github": GitHub}
    return at.remote, forges[at.kind](at.url, at.repository, at.token)


def locate(repo: Repository, settings: Settings, branch: str | None = None) -> Location:
    """Look at the remote that a branch follows, or else at `origin`. The default is the current branch."""
    remote = _remote_of(repo, branch or repo.current_branch())
    # `insteadOf` may turn a short name into the forge's address, or that address into a mirror's.
    urls = repo.git("remote", "get-url", "--", remote), repo.git("config", f"remote.{remote}.url", allow=[1])
    addresses = [address for url in urls if (address := _parse(url))]
    if not addresses:
        # The URL is not shown, because it may hold a password.
        raise DwpError(
            f"the URL of the remote {remote} names no host, owner and repository",
            remedy="give it the forge's URL with `git remote set-url`",
        )
    listed = _KNOWN | {host.lower(): forge for host, forge in settings.forges.items()}
    for address in addresses:
        for key in address.host_and_port, address.host:
            if key in listed:
                return _location(remote, address, key, listed[key])
    host = addresses[0].host
    raise DwpError(
        f"the remote {remote} is on {host}, which is not among your forges",
        remedy=f"set `kind` and `token_env` under forges.{host} in your own settings file",
    )


def _remote_of(repo: Repository, branch: str | None) -> str:
    followed = repo.git("config", f"branch.{branch}.remote", allow=[1]) if branch else ""
    remotes = repo.git("remote").splitlines()
    for name in followed, "origin":
        if name in remotes and not name.startswith("-"):
            return name
    raise DwpError(
        f"{repo.path} has no remote for pull requests", remedy="add one with `git remote add origin URL`"
    )


def _parse(url: str) -> _Address | None:
    if scp_like := _SCP_LIKE.fullmatch(url):
        url = "ssh://{}/{}".format(*scp_like.groups())
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        return None
    path = tuple(filter(None, unquote(parts.path).rstrip("/").removesuffix(".git").split("/")))
    host = parts.hostname or ""
    if not re.fullmatch(r"\w[\w.-]*|[0-9a-f:]+", host) or len(path) < 2:
        return None
    if not all(map(_NAME.fullmatch, path[-2:])):
        return None
    return _Address(parts.scheme, f"[{host}]" if ":" in host else host, port, path)


def _location(remote: str, address: _Address, key: str, forge: ForgeSettings) -> Location:
    if forge.kind == "gitea" and not forge.token_env:
        raise DwpError(
            f"forges.{key} names no token", remedy="set its `token_env` to the variable that holds one"
        )
    url = (forge.url or _front_page(address, key)).rstrip("/")
    token = TokenSource(urlsplit(url).netloc, forge.token_env)
    return Location(remote, forge.kind, url, "/".join(address.path[-2:]), token)


def _front_page(address: _Address, key: str) -> str:
    if address.host in _KNOWN:
        return "https://github.com"
    if address.scheme == "http":
        raise DwpError(
            f"the remote on {address.host} uses plain HTTP, which would show the token to the network",
            remedy=f"use https, or allow it by setting forges.{key}.url",
        )
    if address.scheme == "https":
        return "/".join([f"https://{address.host_and_port}", *address.path[:-2]])
    return f"https://{address.host}"
