"""The link over SSH: one connection and one session, however many agents run."""

import getpass
import shlex
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any, cast

import anyio
import asyncssh
from anyio.abc import ByteReceiveStream, ByteSendStream, ByteStream
from asyncssh.config import SSHClientConfig, SSHConfig

from dwp_transports.errors import HostUnreachable
from dwp_transports.hosts.address import Address
from dwp_transports.hosts.bootstrap import SHELL, patience_s, start_runner
from dwp_transports.hosts.pipes import Pipes
from dwp_transports.hosts.settings import HostSettings

_MAX_JUMPS = 8
_PARTING_S = 2


@asynccontextmanager
async def ssh_link(name: str, settings: HostSettings, directory: str) -> AsyncIterator[ByteStream]:
    assert settings.ssh
    async with AsyncExitStack() as connections:
        try:
            connection = await _Route(name, settings, connections).reach(Address.parse(settings.ssh))
        except ValueError as error:
            raise HostUnreachable(
                f"cannot use the SSH configuration: {error}",
                remedy=f'correct it, or let ssh read it with hosts.{name}.connect: ["ssh", ...]',
            ) from error
        try:
            with anyio.fail_after(patience_s(settings)):
                process: asyncssh.SSHClientProcess[bytes] = await connection.create_process(
                    SHELL, encoding=None, request_pty=False, x11_forwarding=False
                )
        except (asyncssh.Error, TimeoutError) as error:
            raise HostUnreachable(f"{settings.ssh} opened no session: {_reason(error)}") from error
        pipes = Pipes(_Input(process.stdin), _Output(process.stdout), silence_s=settings.silence_s)
        async with pipes.explaining_failure(_Output(process.stderr)):
            await start_runner(pipes, name, settings, directory)
            yield pipes


class _Route:
    """Connects hop by hop. Left to asyncssh, a jump host would get none of our checks."""

    def __init__(self, name: str, settings: HostSettings, connections: AsyncExitStack) -> None:
        self._name = name
        self._settings = settings
        self._connections = connections
        self._jumps = 0
        file = Path(settings.ssh_config or "~/.ssh/config").expanduser()
        if settings.ssh_config and not file.is_file():
            raise HostUnreachable(f"there is no file {file}", remedy=f"correct hosts.{name}.ssh_config")
        self._files = [file] if file.is_file() else []

    async def reach(
        self, address: Address, via: asyncssh.SSHClientConnection | None = None
    ) -> asyncssh.SSHClientConnection:
        config = await anyio.to_thread.run_sync(self._config_of, address, abandon_on_cancel=True)
        if via is None and (jumps := config.get("ProxyJump")):
            for jump in str(jumps).split(","):
                self._jumps += 1
                if self._jumps > _MAX_JUMPS:
                    raise ValueError(f"ProxyJump goes in a circle, or through over {_MAX_JUMPS} hosts")
                via = await self.reach(Address.parse(jump), via)
        known = await anyio.to_thread.run_sync(_KnownKeys, config)
        proxy = _listed(config, "ProxyCommand", [])
        try:
            connection = await asyncssh.connect(
                address.host,
                address.port or (),
                username=address.user or (),
                config=self._files,
                tunnel=via,
                proxy_command=(proxy[1:] if proxy[:1] == ["exec"] else proxy) or None,  # It gets no shell.
                known_hosts=known.match,
                client_keys=_existing(_listed(config, "IdentityFile", [])),
                ignore_encrypted=True,
                agent_forwarding=False,
                connect_timeout=config.get("ConnectTimeout") or patience_s(self._settings),
            )
        except (asyncssh.Error, OSError) as error:
            raise self._explain(error, address, known) from error
        self._connections.push_async_callback(_close, connection)
        return connection

    def _config_of(self, address: Address) -> SSHConfig:
        who = getpass.getuser(), address.user or (), address.host, address.port or ()
        config = SSHClientConfig.load(None, self._files, False, False, False, *who)
        if config.has_match_final():
            return SSHClientConfig.load(None, self._files, False, False, True, *who)
        return config

    def _explain(self, error: Exception, address: Address, known: "_KnownKeys") -> HostUnreachable:
        words = ["ssh", "-F", str(self._files[0])] if self._settings.ssh_config else ["ssh"]
        words += ["-p", str(address.port)] if address.port else []
        login = shlex.join([*words, f"{address.user}@{address.host}" if address.user else address.host])
        # A key of another type than the known one fails earlier, when the two sides compare algorithms.
        other_type = isinstance(error, asyncssh.KeyExchangeFailed) and "host key" in error.reason
        if isinstance(error, asyncssh.HostKeyNotVerifiable) or (other_type and known.has_entry):
            return known.refusal(address.host, login)
        if isinstance(error, asyncssh.PermissionDenied):
            return HostUnreachable(
                f"{address.host} accepted none of your SSH keys",
                remedy=f"see that `{login}` asks for no password; a key with a passphrase needs `ssh-add`",
            )
        return HostUnreachable(
            f"cannot reach {address.host}: {_reason(error)}",
            remedy=f"try `{login}`, and check hosts.{self._name}.ssh",
        )


class _KnownKeys:
    """The host keys that a configuration trusts. With no file it trusts none, where asyncssh trusts all."""

    def __init__(self, config: SSHConfig) -> None:
        self.has_entry = False
        self._entry = ""
        self._users_files = _listed(config, "UserKnownHostsFile", ["~/.ssh/known_hosts"])
        systems_files = _listed(config, "GlobalKnownHostsFile", ["/etc/ssh/ssh_known_hosts"])
        self._keys = asyncssh.SSHKnownHosts()
        for file in _existing([*self._users_files, *systems_files]):
            for line in Path(file).read_text(encoding="utf-8-sig", errors="replace").splitlines():
                with suppress(ValueError):  # Like ssh, skip a damaged line.
                    self._keys.load(line)

    def match(self, host: str, ip: str, port: int | None) -> Any:
        found = self._keys.match(host, ip, port)
        trusted, authorities, revoked, *_ = found
        self.has_entry = bool(trusted or authorities or revoked)
        self._entry = f"[{host}]:{port}" if port else host
        return found

    def refusal(self, host: str, login: str) -> HostUnreachable:
        accept = f"run `{login}` once and compare the fingerprint before you accept it"
        if not self._users_files or self._users_files == ["/dev/null"]:
            accept = f"give it a real UserKnownHostsFile, as dwpd always checks host keys, then {accept}"
        if not self.has_entry:
            return HostUnreachable(f"the host key of {host} is unknown", remedy=accept)
        files = _existing(self._users_files)
        forget = shlex.join(["ssh-keygen", "-R", self._entry, *(["-f", files[0]] if files else [])])
        return HostUnreachable(
            f"the host key of {host} has changed or was revoked, so another machine may be posing as it",
            remedy=f"if you know why it changed, run `{forget}`, then {accept}",
        )


class _Input(ByteSendStream):
    def __init__(self, writer: asyncssh.SSHWriter[bytes]) -> None:
        self._writer = writer

    async def send(self, item: bytes) -> None:
        try:
            self._writer.write(item)
            await self._writer.drain()
        except asyncssh.Error as error:
            raise anyio.BrokenResourceError from error

    async def aclose(self) -> None:
        self._writer.write_eof()


class _Output(ByteReceiveStream):
    def __init__(self, reader: asyncssh.SSHReader[bytes]) -> None:
        self._reader = reader

    async def receive(self, max_bytes: int = 65536) -> bytes:
        try:
            if chunk := await self._reader.read(max_bytes):
                return chunk
        except asyncssh.Error as error:
            raise anyio.BrokenResourceError from error
        raise anyio.EndOfStream

    async def aclose(self) -> None:
        self._reader.channel.close()


async def _close(connection: asyncssh.SSHClientConnection) -> None:
    connection.close()
    with anyio.move_on_after(_PARTING_S, shield=True):
        await connection.wait_closed()


def _listed(config: SSHConfig, option: str, default: list[str]) -> list[str]:
    return list(cast(Sequence[str] | None, config.get(option, default)) or [])


def _existing(files: Sequence[str]) -> list[str]:
    """ssh passes over a listed file that is missing, but asyncssh fails on it."""
    return [str(path) for file in files if (path := Path(file).expanduser()).is_file()]


def _reason(error: Exception) -> str:
    return "no answer in time" if isinstance(error, TimeoutError) else str(error)[:500]
