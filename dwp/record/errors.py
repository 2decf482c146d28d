"""What can go wrong in reading or writing a plan's records."""

from dwp.errors import DwpError


class RecordError(DwpError):
    """A request that cannot be carried out. Nothing was recorded for it."""


class JournalDamaged(RecordError):
    """The history cannot be trusted, and no repair is safe without a person."""


class Collision(RecordError):
    """Someone wrote to the journal while we held the lock."""


class LockHeld(RecordError):
    """Another writer kept the plan's lock for as long as we were willing to wait."""


class Refused(DwpError):
    """A rule of the standard said no, and the journal holds a `refusal` that says why."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


class StartRefused(Refused):
    pass


class CompletionRefused(Refused):
    pass


class DelegationRefused(Refused):
    pass


class BlockerRefused(Refused):
    pass
