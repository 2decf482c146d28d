"""What `Sshd` runs on a machine without OpenSSH's server."""

import asyncio
import json
import os
import sys
from asyncio.subprocess import PIPE
from contextlib import suppress

import asyncssh

FOLDER, ADDRESS, PORT = json.loads(sys.argv[1])


class Server(asyncssh.SSHServer):
    def connection_requested(self, dest_host, *_):
        return dest_host == ADDRESS


async def copy(source, target):
    with suppress(OSError, asyncssh.Error):
        while chunk := await source.read(65536):
            target.write(chunk)
            await target.drain()


async def log_in(session):
    env = {"PATH": os.environ["PATH"], "SSH_ORIGINAL_COMMAND": session.command}
    shell = await asyncio.create_subprocess_exec(
        "sh", f"{FOLDER}/login", env=env, stdin=PIPE, stdout=PIPE, stderr=PIPE
    )
    feeding = asyncio.create_task(copy(session.stdin, shell.stdin))
    feeding.add_done_callback(lambda _: shell.stdin.close())
    await asyncio.gather(copy(shell.stdout, session.stdout), copy(shell.stderr, session.stderr))
    session.exit(await shell.wait())


async def main():
    await asyncssh.listen(
        ADDRESS,
        PORT,
        server_factory=Server,
        server_host_keys=[f"{FOLDER}/host_key"],
        authorized_client_keys=f"{FOLDER}/authorized_keys",
        process_factory=log_in,
        encoding=None,
    )
    print("Server listening", flush=True)
    await asyncio.Event().wait()


asyncio.run(main())
