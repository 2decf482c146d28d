"""How `dwp` prints a JSON document: in the form that records have on disk."""

from dwp.cli.terminal import say
from dwp.record.format.encoding import pretty


def json_text(document: object) -> str:
    return pretty(document).decode().removesuffix("\n")


def say_json(document: object) -> None:
    say(json_text(document))
