"""The `herdr-peers` of an agent in a sandbox, which can do one thing: send its reply.

The real one needs Herdr's socket, and whoever has that can start any command outside the sandbox. This one
writes to a FIFO that the keeper reads, in the form in which Herdr would type into the inbox.
"""

from __future__ import annotations

import argparse
import json
import os
import shlex
import sys
from pathlib import Path

from ..run.command_line import program_argv
from . import messages
from .inbox import CLOSE, OPEN


def install(folder: Path) -> int:
    """Make the program in `folder`. Returns a descriptor from which its messages can be read."""
    folder.mkdir(exist_ok=True)
    fifo, program = folder / "replies", folder / "herdr-peers"
    if not fifo.exists():
        os.mkfifo(fifo, 0o600)
    program.touch(0o700)
    words = shlex.join(program_argv("sandboxed_peers", str(fifo)))
    program.write_bytes(os.fsencode(f'#!/bin/sh\nexec {words} "$@"\n'))
    return os.open(fifo, os.O_RDWR)


def main(fifo: str, *words: str) -> None:
    parser = argparse.ArgumentParser("herdr-peers", description="In a sandbox, it can only check and reply.")
    verbs = parser.add_subparsers(dest="verb", required=True)
    checking, replying = verbs.add_parser("check"), verbs.add_parser("reply")
    checking.add_argument("file", nargs="?", default="-")
    checking.add_argument("--json", action="store_true")
    for name in "address", "id", "text":
        replying.add_argument(name)
    for verb in checking, replying:
        verb.add_argument("--pane", default=os.environ.get("HERDR_PANE_ID"))
    options, _ = parser.parse_known_args(words)
    if options.verb == "check":
        asked = sys.stdin.buffer.read() if options.file == "-" else Path(options.file).read_bytes()
        message = messages.classify(os.fsdecode(asked), os.environ)
        if message.decision != "answer":
            sys.exit(f"herdr-peers: {message.decision}: {message.reason}")
        stamp = dict(
            word.partition("=")[::2]
            for word in os.fsdecode(asked).rpartition(messages.MARKER)[2].partition("\n")[0].split()
        )
        verdict = {"decision": "answer", "rule": message.rule, "id": stamp["id"], "from": message.sender}
        print(json.dumps(verdict) if options.json else f"answer {message.sender} {stamp['id']}")
        return
    body = (os.fsdecode(sys.stdin.buffer.read()) if options.text == "-" else options.text).rstrip("\n")
    text = f"{body}\n\n{messages.MARKER} protocol=1 reply-to={options.id} from=local:{options.pane} depth=1"
    if refusal := messages.refusal(text, os.environ):
        sys.exit(f"herdr-peers: the reply was not sent: {refusal}")
    Path(fifo).write_bytes(OPEN + text.encode() + CLOSE)
    print("replied", options.id)
