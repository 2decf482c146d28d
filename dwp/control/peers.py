"""Who is at the other end of a connection."""

import socket
import struct
import sys
from typing import NamedTuple


class Peer(NamedTuple):
    pid: int
    uid: int


def peer_of(connection: socket.socket) -> Peer:
    if sys.platform == "linux":
        pid, uid, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    else:
        sol_local, local_peercred, local_peerpid = 0, 1, 2
        _, uid = struct.unpack_from("II", connection.getsockopt(sol_local, local_peercred, 76))
        pid = connection.getsockopt(sol_local, local_peerpid)
    return Peer(pid, uid)
