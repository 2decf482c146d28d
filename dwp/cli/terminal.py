"""Printing text that users, agents and hosts wrote."""

import io
import re
import signal
import sys

# C0 and C1 controls but for tab and line feed, bidirectional overrides, and lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def inert(text: str) -> str:
    """Spell out whatever a terminal would obey rather than show."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def spell_what_cannot_be_encoded() -> None:
    """As standard error does already. In an ASCII locale, any accent would be the end of a command."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def say(text: str) -> None:
    print(inert(text), flush=True)


def say_version(program: str) -> None:
    from importlib.metadata import version

    say(f"{program} {version('dwpd')}")


def complain(text: str) -> None:
    print(inert(text), file=sys.stderr, flush=True)


def read_input(what: str, *, max_bytes: int) -> bytes:
    """Standard input, for an argument that was `-`. `what` names it to a person who has to type it."""
    if sys.stdin.isatty():
        complain(f"Type {what}, and end it with Ctrl-D on a line of its own.")
    return sys.stdin.buffer.read(max_bytes)


def ending_signals() -> list[signal.Signals]:
    """The signals that ask a command to end. One that `nohup` has set aside stays so."""
    asked = [signal.SIGINT, signal.SIGTERM]
    return asked if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [*asked, signal.SIGHUP]


def interrupt_at_ending_signals() -> None:
    """Have each of them raise `KeyboardInterrupt`, so that the command ends as it does at Ctrl-C."""
    for each in ending_signals():
        signal.signal(each, signal.default_int_handler)
