"""What can go wrong between the controller and a host, and the root of every error that is shown to a person.

The root is here because `dwp` may import this package, but not the other way round.
"""


class DwpError(Exception):
    """Something failed for a reason that the message names. `remedy` says what to do about it."""

    def __init__(self, message: str, *, remedy: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.message}; {self.remedy}" if self.remedy else self.message


class TransportError(DwpError):
    """A request to a host failed."""


class HostUnreachable(TransportError):
    """The link is down or broke. The request may or may not have been carried out."""


class HostError(TransportError):
    """The host answered, and the answer was no."""


class WorkRefused(HostError):
    """A run's work is too large or not sound. Asking again will not help; the host keeps it."""
