"""Damaging good input. A line of JSON mostly stays JSON, so that the damage gets past the first check."""

import json
import re
from contextlib import suppress

_HOLE = "<junk>"
_SCRAPS = [
    *(b"", b"\n", b"\r", b"\0", b"\xff", b"\xed\xa0\x80", b"\xef\xbb\xbf", b"\x1b", b'"', b"\\", b" ", b"{"),
    *(b"\\x", b"\\N{", b"\\ud800", b"9" * 400, b"9" * 5000, "\u0661\u2028".encode()),
]
_JUNK = [
    *("null", "true", "0", "-1", "1.5", "NaN", "-Infinity", "1e999", "1e300", "9" * 400, "9" * 5000),
    *('""', '"\\ud800"', '"\\u0000"', '"9999-12-31T23:59:59-23:59"', '"0001-01-01T00:00:00+23:59"'),
    *("[]", "[null]", "[[]]", "[{}]", "{}", '{"\\ud800": {}}'),
]


def mutated(data, random):
    """`data` with up to three faults in it."""
    for _ in range(random.randint(1, 3)):
        lines = data.split(b"\n")
        at = random.randrange(len(lines))
        if random.random() < 0.1:
            lines.insert(random.randrange(len(lines)), lines[at])
        else:
            lines[at] = _damaged(lines[at], random)
        data = b"\n".join(lines)
    return data


def _damaged(text, random):
    with suppress(ValueError, RecursionError):
        if random.random() < 0.9 and (places := list(_places_in(document := json.loads(text)))):
            holder, key = random.choice(places)
            old, holder[key] = holder[key], _HOLE
            if random.random() < 0.1:
                del holder[key]
            return json.dumps(document).replace(f'"{_HOLE}"', _in_place_of(old, random)).encode()
    start = random.randint(0, len(text))
    end = start + random.choice([0, 1, 8, len(text)])
    # Repeating a stretch is what finds a pattern that backtracks.
    scrap = text[start : start + random.randint(1, 30)] * 1000 if random.random() < 0.1 else None
    return text[:start] + (scrap or random.choice(_SCRAPS)) + text[end:]


def _places_in(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _places_in(value[key])


def _in_place_of(old, random):
    """The text of another value. A string may hold JSON of its own after some words."""
    if isinstance(old, str) and random.random() < 0.6:
        words, rest = re.fullmatch(rb"(?s)(.*?: (?=\{)|)(.*)", old.encode(errors="replace")).groups()
        return json.dumps((words + _damaged(rest, random)).decode(errors="surrogateescape"))
    if random.random() < 0.15:
        # Just under Python's limit, a value can be parsed and yet not be printed or compared.
        depth = random.choice([100, 300, 600, random.randint(900, 1000), 100_000])
        return "[" * depth + "]" * depth
    return random.choice(_JUNK)
