"""The link over SSH: the program `ssh`, with one session however many agents run.

OpenSSH reads its own configuration. dwpd overrides only what would prompt, forward, or skip a host's key.
"""

import re
import shlex
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from math import ceil
from pathlib import Path
from subprocess import DEVNULL

import anyio
from anyio.abc import ByteStream

from dwp_transports.errors import HostUnreachable
from dwp_transports.hosts.bootstrap import SHELL, patience_s, start_runner
from dwp_transports.hosts.pipes import process_pipes
from dwp_transports.hosts.settings import HostSettings
from dwp_transports.hosts.ssh.address import Address

_MAX_JUMPS = 8
# Without this, an ssh that a ProxyCommand starts could ask its question in a window.
_NEVER_ASK = ("env", "SSH_ASKPASS_REQUIRE=never")
_ALWAYS = (
    "BatchMode=yes",
    "StrictHostKeyChecking=yes",
    "NoHostAuthenticationForLocalhost=no",
    "UpdateHostKeys=no",
    "ForwardAgent=no",
    "ForwardX11=no",
    "GSSAPIDelegateCredentials=no",
    "ClearAllForwardings=yes",
    "Tunnel=no",
    "RequestTTY=no",
    "RemoteCommand=none",
    "PermitLocalCommand=no",
    # A shared connection was made without these rules, and a dead one would hang every new link.
    "ControlPath=none",
    "LogLevel=ERROR",
)
# An older ssh refuses these names, so each is given only if `ssh -G` lists it.
_IF_KNOWN = {"forkafterauthentication": "no", "stdinnull": "no", "sessiontype": "default"}


@dataclass(frozen=True)
class _Hop:
    """A host or a jump host, with the options that `ssh -G` prints for it."""

    address: Address
    login: list[str]
    """The command with which a person logs in to it."""
    options: dict[str, str]
    timeout_s: int

    @property
    def keeps_no_keys(self) -> bool:
        return self.options.get("userknownhostsfile", "none") in ("none", "/dev/null")

    @property
    def known_as(self) -> str:
        """Its name in a file of known hosts."""
        host, port = self.options["hostname"], self.options["port"]
        return self.options.get("hostkeyalias") or (host if port == "22" else f"[{host}]:{port}")


@asynccontextmanager
async def ssh_link(name: str, settings: HostSettings, directory: str) -> AsyncIterator[ByteStream]:
    assert settings.ssh
    route = await _route(_ssh(name, settings), Address.parse(settings.ssh), ceil(patience_s(settings)))
    async with process_pipes([*_NEVER_ASK, *_command(route), SHELL], silence_s=settings.silence_s) as pipes:
        try:
            connecting_s = sum(hop.timeout_s for hop in route)
            await start_runner(pipes, name, settings, directory, connecting_s=connecting_s)
        except HostUnreachable as error:
            if pipes.has_answered or error.remedy:
                raise
            raise _explain(name, route, await pipes.last_errors() or error.message) from error
        yield pipes


def _ssh(name: str, settings: HostSettings) -> list[str]:
    if not shutil.which("ssh"):
        raise HostUnreachable("this machine has no program 'ssh'", remedy="install OpenSSH's client")
    if settings.ssh_config is None:
        return ["ssh"]
    if not (file := Path(settings.ssh_config).expanduser()).is_file():
        raise HostUnreachable(f"there is no file {file}", remedy=f"correct hosts.{name}.ssh_config")
    return ["ssh", "-F", str(file)]


async def _route(ssh: list[str], address: Address, timeout_s: int) -> list[_Hop]:
    """The jump hosts in order, and then the host. Left to ssh, a jump host would get none of our rules."""
    route = [await _resolve(ssh, address, timeout_s)]
    jumps: list[str] = []
    # Only the first host of a list of jumps is reached by a ProxyJump of its own.
    while jumps := jumps or [each for each in route[0].options.get("proxyjump", "").split(",") if each]:
        try:
            if len(route) > _MAX_JUMPS:
                raise ValueError(f"ProxyJump goes in a circle, or through over {_MAX_JUMPS} hosts")
            route.insert(0, await _resolve(ssh, Address.parse(jumps.pop()), timeout_s))
        except ValueError as error:
            raise _unusable(str(error), route[-1].login) from error
    return route


async def _resolve(ssh: list[str], address: Address, timeout_s: int) -> _Hop:
    login = [*ssh, *(["-p", str(address.port)] if address.port else [])]
    login.append(f"{address.user}@{address.host}" if address.user else address.host)
    with anyio.move_on_after(timeout_s):
        argv = [*_NEVER_ASK, "ssh", "-G", *login[1:]]
        done = await anyio.run_process(argv, stdin=DEVNULL, check=False, start_new_session=True)
        lines = (line.partition(" ") for line in done.stdout.decode(errors="replace").splitlines())
        options = {option: value for option, _, value in lines}
        if done.returncode or not {"hostname", "port"} <= options.keys():
            raise _unusable(_one_line(done.stderr.decode(errors="replace")), login)
        own = options.get("connecttimeout", "")
        return _Hop(address, login, options, (own.isdecimal() and int(own)) or timeout_s)
    raise _unusable(f"ssh did not read it within {timeout_s} s", login)


def _command(route: list[_Hop], *flags: str) -> list[str]:
    *jumps, hop = route
    options = [*_ALWAYS, *(f"{name}={value}" for name, value in _IF_KNOWN.items() if name in hop.options)]
    options.append(f"ConnectTimeout={sum(each.timeout_s for each in route)}")
    if jumps:
        proxy = _command(jumps, "-W", f"[{hop.options['hostname']}]:{hop.options['port']}")
        options.append(f"ProxyCommand={shlex.join(proxy).replace('%', '%%')}")
    return ["ssh", *(f"-o{each}" for each in options), *flags, *hop.login[1:]]


def _explain(name: str, route: list[_Hop], errors: str) -> HostUnreachable:
    for hop in route:
        host, entry, login = hop.address.host, re.escape(hop.known_as), shlex.join(hop.login)
        has_no_file = hop.keeps_no_keys and "Host key verification failed" in errors
        if has_no_file or re.search(rf"host key is known for {entry} ", errors, re.IGNORECASE):
            return HostUnreachable(f"the host key of {host} is unknown", remedy=_how_to_accept(hop))
        if re.search(rf"host key for {entry} (has changed|was revoked)", errors, re.IGNORECASE):
            file = re.search(r"Offending .*key in (.+):\d+", errors)
            forget = shlex.join(["ssh-keygen", "-R", hop.known_as, *(["-f", file[1]] if file else [])])
            return HostUnreachable(
                f"the host key of {host} has changed or was revoked, so another machine may be posing as it",
                remedy=f"if you know why it changed, run `{forget}`, then {_how_to_accept(hop)}",
            )
        if f"@{hop.options['hostname']}: Permission denied" in errors:
            return HostUnreachable(
                f"{host} accepted none of your SSH keys",
                remedy=f"see that `{login}` asks for no password; a key with a passphrase needs `ssh-add`",
            )
    return HostUnreachable(
        f"cannot reach {route[-1].address.host}: {_one_line(errors)}",
        remedy=f"try `{shlex.join(route[-1].login)}`, and check hosts.{name}.ssh",
    )


def _how_to_accept(hop: _Hop) -> str:
    accept = f"run `{shlex.join(hop.login)}` once and compare the fingerprint before you accept it"
    if hop.keeps_no_keys:
        return f"give it a real UserKnownHostsFile, as dwpd always checks host keys, then {accept}"
    return accept


def _unusable(why: str, login: list[str]) -> HostUnreachable:
    return HostUnreachable(
        f"cannot use the SSH configuration: {why}", remedy=f"correct it, so that `{shlex.join(login)}` works"
    )


def _one_line(errors: str) -> str:
    return " ".join(errors.split())[-500:]
