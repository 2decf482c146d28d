"""The frames that pass between a controller and a runner: a fixed prefix, a JSON header, a raw payload."""

from __future__ import annotations

import json
import struct
from typing import IO, NamedTuple

from .json_lines import Json

VERSION = 1
MAX_HEADER = 8 << 20
MAX_PAYLOAD = 16 << 20
PREFIX = struct.Struct(">3sBII")
_MAGIC = b"DWP"


class BadFrame(Exception):
    """A frame is too large, damaged or of another version."""


class Frame(NamedTuple):
    header: Json
    payload: bytes = b""


def encode(frame: Frame) -> bytes:
    header = json.dumps(frame.header, separators=(",", ":")).encode()
    _check_sizes(len(header), len(frame.payload))
    return PREFIX.pack(_MAGIC, VERSION, len(header), len(frame.payload)) + header + frame.payload


def decode_prefix(prefix: bytes) -> tuple[int, int]:
    """The sizes of the header and the payload that follow."""
    magic, version, header_size, payload_size = PREFIX.unpack(prefix)
    if magic != _MAGIC:
        raise BadFrame(f"expected a frame, got {prefix!r}")
    if version != VERSION:
        raise BadFrame(f"the peer speaks protocol {version}, not {VERSION}")
    _check_sizes(header_size, payload_size)
    return header_size, payload_size


def decode(body: bytes, header_size: int) -> Frame:
    try:
        header = json.loads(body[:header_size])
    except (ValueError, RecursionError) as error:
        raise BadFrame("a frame's header is not JSON") from error
    if not isinstance(header, dict) or not isinstance(header.get("id"), int):
        raise BadFrame("a frame's header has no id")
    return Frame(header, body[header_size:])


def read(stream: IO[bytes]) -> Frame | None:
    """The next frame of a blocking stream; None at its end, even in mid-frame."""
    if len(prefix := stream.read(PREFIX.size)) < PREFIX.size:
        return None
    sizes = decode_prefix(prefix)
    body = stream.read(sum(sizes))
    return decode(body, sizes[0]) if len(body) == sum(sizes) else None


def _check_sizes(header_size: int, payload_size: int) -> None:
    for part, size, limit in ("header", header_size, MAX_HEADER), ("payload", payload_size, MAX_PAYLOAD):
        if size > limit:
            raise BadFrame(f"a {part} of {size} bytes is over the limit of {limit >> 20} MiB")
