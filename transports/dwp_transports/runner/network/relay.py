"""The first program in a private network. It opens the ways out, and then becomes the command.

A listening socket stays in the network where it was made. So the keeper, which is handed each one, accepts
the sandbox's connections itself, and no process has to stay inside to copy them.
"""

from __future__ import annotations

import os
import signal
import socket
import sys

CANNOT_START = 127
_TIMEOUT_S = 60


def main(keeper_socket: str, ports: str, *command: str) -> None:
    try:
        listeners = [
            socket.create_server(("127.0.0.1", int(port)), backlog=1024) for port in ports.split(",")
        ]
        with socket.socket(socket.AF_UNIX) as keeper:
            keeper.settimeout(_TIMEOUT_S)
            keeper.connect(keeper_socket)
            socket.send_fds(keeper, [b"!"], [each.fileno() for each in listeners])
            if not keeper.recv(1):
                raise ConnectionResetError("its keeper did not take it over")
    except OSError as error:
        sys.stderr.write(f"dwpd: the sandbox's private network could not be set up: {error}\n")
        sys.exit(CANNOT_START)
    # Python ignores these, and the command would inherit that.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        sys.stderr.write(f"dwpd: {command[0]} could not start in the sandbox: {error.strerror}\n")
        sys.exit(CANNOT_START)
