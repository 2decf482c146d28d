"""A run's conversation, which `conversation.js` fetches as it grows.

An answer holds the end of what is new, and a button for whatever it leaves out before that. The log is read
only from places that an earlier answer named, since a secret that is read from its middle is not redacted.
"""

import hashlib
import hmac
import json
import re
import secrets
from collections.abc import Iterator
from typing import NamedTuple

from dwp.cli.dwpd.logs import steps_in_answer, words_of
from dwp.cli.dwpd.web.pages.runs import ask_daemon, run_in
from dwp.cli.dwpd.web.visit import Visit, folder_of
from dwp.control.client import DaemonLost, NoDaemon
from dwp.errors import DwpError
from dwp.supervisor.runs.log_archive import CHUNK
from dwp.supervisor.runs.reading import Steps, stored_steps
from dwp_transports.runner.agents.steps import Step

CHARACTERS_IN_AN_ANSWER = 100_000
_CHARACTERS_IN_A_STEP, _CHARACTERS_IN_A_LINE = 500, 40  # What each costs a browser, beside its text.
_PIECE = re.compile(r"(?s).{1,8000}\Z|.{1,8000}\n|.{8000}")
_SIGNING_KEY = secrets.token_bytes()


class Place(NamedTuple):
    offset: int = 0
    last_words: str = ""
    """A digest of the message or error that came just before."""


Unshown = list[tuple[Place, int | None]]
"""Places in the log, each with how many of the steps that follow it are yet to be shown. None means all."""


def draw(visit: Visit) -> str:
    query = visit.request.query_params
    steps: list[Step] = []
    following = None
    if "earlier" in query:
        unshown = [(Place(*place), count) for place, count in json.loads(_verified(visit, query["earlier"]))]
    else:
        place = Place(*json.loads(_verified(visit, query["after"]))) if "after" in query else Place()
        unshown, steps, following = _read_to_the_end(visit, place)
    shown: list[Step] = []
    while unshown and not shown:
        place, count = unshown.pop()
        steps = steps or _to_show(_steps_from(visit, place.offset), place)[:count]
        shown = _last_few(steps)
        if len(shown) < len(steps):
            unshown.append((place, len(steps) - len(shown)))
    return visit.render(
        "conversation.html",
        steps=shown,
        earlier=_signed(visit, json.dumps(unshown)) if unshown else None,
        after=_signed(visit, json.dumps(following)) if following else None,
    )


def _read_to_the_end(visit: Visit, place: Place) -> tuple[Unshown, list[Step], Place | None]:
    """All that is new, the steps of its last place if they have been read, and where to read on."""
    unshown: Unshown = []
    last: list[Step] = []
    while True:
        read = _steps_from(visit, place.offset, skip=True)
        for offset in read.skipped_to:
            unshown.append((place, None))
            place, last = Place(offset), []
        if steps := _to_show(read, place):
            unshown.append((place, len(steps)))
            last = steps
        following = Place(read.offset, _digest(words_of(read.steps[-1])) if read.steps else place.last_words)
        # A short reading has caught up with an agent that may never pause.
        if read.ended or following.offset - place.offset < CHUNK // 2:
            return unshown, last, None if read.ended else following
        place = following


def _to_show(read: Steps, place: Place) -> list[Step]:
    steps: list[Step] = []
    last_words = place.last_words
    for step in read.steps:
        words = _digest(words_of(step))
        if not words or words != last_words:
            steps += _pieces(step)
        last_words = words
    return steps


def _steps_from(visit: Visit, offset: int, *, skip: bool = False) -> Steps:
    named = visit.request.path_params
    folder = folder_of(named["plan"])
    try:
        answer = ask_daemon("steps", plan=str(folder), id=named["run"], offset=offset, skip=skip)
    except (NoDaemon, DaemonLost):
        with run_in(visit) as (plan, run):
            return stored_steps(plan, run, offset, skip=skip)
    # An older daemon skips nothing.
    return Steps(steps_in_answer(answer), answer["offset"], answer["ended"], answer.get("skipped_to", ()))


def _pieces(step: Step) -> Iterator[Step]:
    """One step may have megabytes."""
    if step.kind == "edit":
        yield from (step._replace(detail=piece) for piece in _PIECE.findall(step.detail) or [""])
    else:
        yield from (step._replace(text=piece) for piece in _PIECE.findall(step.text) or [""])


def _last_few(steps: list[Step]) -> list[Step]:
    room = CHARACTERS_IN_AN_ANSWER
    for count, step in enumerate(reversed(steps), 1):
        text = step.text + step.detail
        room -= _CHARACTERS_IN_A_STEP + len(text) + _CHARACTERS_IN_A_LINE * text.count("\n")
        if room <= 0:
            return steps[-count:]
    return steps


def _digest(words: str | None) -> str:
    return hashlib.sha256(words.encode(errors="replace")).hexdigest()[:16] if words else ""


def _signed(visit: Visit, text: str) -> str:
    message = json.dumps([visit.request.path_params, text]).encode()
    return f"{hmac.new(_SIGNING_KEY, message, 'sha256').hexdigest()}:{text}"


def _verified(visit: Visit, signed: str) -> str:
    text = signed.partition(":")[2]
    if not hmac.compare_digest(signed.encode(), _signed(visit, text).encode()):
        raise DwpError("this place in the log is not known", remedy="reload the page")
    return text
