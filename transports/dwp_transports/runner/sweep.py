"""Removing what a host no longer needs."""

from __future__ import annotations

from pathlib import Path

from .frames import Json


def sweep(root: Path, order: Json) -> Json:
    raise NotImplementedError
