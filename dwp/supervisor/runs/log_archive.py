"""The logs of runs on a pool's workers, which are brought home because the workers will not last."""

from pathlib import Path

from anyio.to_thread import run_sync

from dwp.record.format.encoding import MIB, write_atomic
from dwp_transports.hosts.host import Host

CHUNK = MIB


def folder_of(home: Path) -> Path:
    return home / "logs"


async def keep(home: Path, host: Host, run_id: str, *, cap_mib: int) -> None:
    log = b""
    while len(log) <= cap_mib * MIB and (chunk := await host.read_log(run_id, len(log), CHUNK)):
        log += chunk
    folder_of(home).mkdir(mode=0o700, exist_ok=True)
    await run_sync(write_atomic, folder_of(home) / run_id, log)


def read(home: Path, run_id: str, offset: int) -> bytes | None:
    """None if no log of that run is kept."""
    try:
        with (folder_of(home) / run_id).open("rb") as log:
            log.seek(offset)
            return log.read(CHUNK)
    except FileNotFoundError:
        return None
