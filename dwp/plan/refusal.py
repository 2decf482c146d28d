"""The answer of every decision that can say no."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Refusal:
    rule: str
    reason: str
