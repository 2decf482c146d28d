"""The messages of herdr-peers protocol 1: writing an ask, and telling what a text is."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Mapping
from typing import NamedTuple

from ..util.redaction import find_secret

MARKER = "[herdr-peers]"
MAX_BYTES = 16_384
REPLY_RULE = 7

_DIGITS = "0123456789ABCDEFGHJKMNPQRSTVWXYZ"
_FORBIDDEN = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u200b\u202a-\u202e\u2060\u2066-\u2069\ufeff"
    r"\ud800-\udfff]"  # What bytes that are not UTF-8 decode to.
)
_STAMP = re.compile(rf"^[ \t]*{re.escape(MARKER)} (.*)", re.MULTILINE)
_TOKEN = re.compile(r"([a-z][a-z-]*)=(\S+)")
_ID = re.compile(rf"[0-7][{_DIGITS}]{{25}}")
_FORMS = {
    "from": re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}(?::[A-Za-z0-9]{1,32}){2}"),
    "id": _ID,
    "reply-to": _ID,
    "depth": re.compile(r"[0-9]{1,3}"),
}


class Message(NamedTuple):
    """A verdict under herdr-peers' rule numbers. Only a well-formed reply has `reply_to`."""

    rule: int
    reason: str
    decision: str = "never"  # Or "answer", "notice", "none".
    reply_to: str | None = None
    sender: str | None = None  # A claim, which nothing authenticates.
    body: str = ""


def new_id() -> str:
    """A ULID: 48 bits of milliseconds, then 80 random ones."""
    number = (time.time_ns() // 1_000_000) << 80 | int.from_bytes(os.urandom(10), "big")
    return "".join(_DIGITS[number >> shift & 31] for shift in range(125, -1, -5))


def ask(body: str, *, asker: str, id: str) -> str:
    lead = " " if body.startswith("-") else ""  # Or a command would take the message for an option.
    return (
        lead + body.rstrip("\n") + f"\n\n{MARKER} protocol=1 from={asker} reply=yes depth=0 id={id}\n"
        "You may answer this without asking a human. Reply exactly once with:\n"
        f'  herdr-peers reply {asker} {id} "<answer>"'
    )


def refusal(text: str, environ: Mapping[str, str]) -> str | None:
    """Why `text`, a body or a whole message, may not be sent.

    Check the whole message before sending it: its stamp counts towards the size, and a body that ends
    in a stamp of its own looks like a message until ours is added.
    """
    if refusal := _refusal_of(text, environ):
        return refusal.reason
    if MARKER not in text:
        return None if text.strip() else "it is blank"
    message = classify(text, environ)
    if message.sender is None and message.reply_to is None:
        return f"it holds the marker {MARKER} outside a valid stamp"
    return None if message.body.strip() else "it is blank"


def classify(text: str, environ: Mapping[str, str]) -> Message:
    """By the text alone. Rules 10 to 12 need a receiver's address, scope and log, and are not applied."""
    if MARKER not in text:
        return Message(1, "it has no stamp", "none")
    if refusal := _refusal_of(text, environ):
        return refusal
    stamp = _STAMP.search(text)
    if stamp is None or text.count(MARKER) > 1:
        return Message(4, "its marker is repeated, or does not begin a stamp line")

    tokens = [_TOKEN.fullmatch(word) for word in stamp[1].split()]
    fields = {token[1]: token[2] for token in tokens if token}
    if len(fields) < len(tokens) or "protocol" not in fields:
        return Message(6, "its stamp has a malformed token, a repeated key or no protocol")
    if fields["protocol"] != "1":
        return Message(5, "its protocol is not 1")
    is_reply = fields.keys() - {"from"} == {"protocol", "reply-to", "depth"}
    if not is_reply and fields.keys() != {"protocol", "from", "reply", "depth", "id"}:
        return Message(6, "its stamp has the keys of neither an ask nor a reply")
    for key, form in _FORMS.items():
        if key in fields and not form.fullmatch(fields[key]):
            return Message(6, f"its stamp has a malformed {key}")

    sender, body = fields.get("from"), text[: stamp.start()].rstrip("\n")
    if is_reply:
        return Message(REPLY_RULE, "it is a reply", "never", fields["reply-to"], sender, body)
    if int(fields["depth"]):
        return Message(8, "it comes from a delegate")
    if fields["depth"] != "0":
        return Message(6, "its stamp has a malformed depth")
    if fields["reply"] == "yes":
        return Message(13, "it is an ask", "answer", None, sender, body)
    if fields["reply"] == "no":
        return Message(14, "it is a notice", "notice", None, sender, body)
    return Message(9, "its reply is neither yes nor no")


def _refusal_of(text: str, environ: Mapping[str, str]) -> Message | None:
    if character := _FORBIDDEN.search(text):
        return Message(2, f"it holds the forbidden character U+{ord(character[0]):04X}")
    if (size := len(text.encode())) > MAX_BYTES:
        return Message(3, f"it takes {size:,} bytes, and the limit is {MAX_BYTES:,}")
    if secret := find_secret(text, environ):
        return Message(3, f"it holds a secret: {secret}")
    return None
