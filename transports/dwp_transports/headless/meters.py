"""What a host can meter of each kind of agent."""

from dwp_transports.runner.run.meter import PRICED_KINDS, cli_of


def meters_of(kind: str) -> frozenset[str]:
    """The abilities that a limit may rely on. Another kind's usage is still read if its format is known."""
    if kind in PRICED_KINDS:
        return frozenset({"meter_tokens", "meter_spend"})
    return frozenset({"meter_tokens"} if cli_of(kind) else ())
