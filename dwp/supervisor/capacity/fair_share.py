"""Sharing the hosts' slots among lanes."""

import time
from collections.abc import Hashable
from typing import NamedTuple

AGING_S = 300  # A lane that has waited this long counts as holding one slot fewer.


class _Claim(NamedTuple):
    running: int
    since: float


class FairShare:
    """Free slots go to the lanes that hold the fewest, and among those to the one that has waited longest."""

    def __init__(self) -> None:
        self._claims: dict[Hashable, _Claim] = {}

    def claim(self, lane: Hashable, *, running: int) -> None:
        earlier = self._claims.get(lane)
        self._claims[lane] = _Claim(running, earlier.since if earlier else time.monotonic())

    def withdraw(self, lane: Hashable) -> bool:
        return self._claims.pop(lane, None) is not None

    def ahead_of(self, lane: Hashable) -> int:
        """How many lanes must each be left a slot."""
        ranks = {key: claim.running + claim.since / AGING_S for key, claim in self._claims.items()}
        return sum(rank < ranks[lane] for rank in ranks.values()) if lane in ranks else len(ranks)
