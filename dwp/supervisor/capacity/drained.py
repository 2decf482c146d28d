"""The file that says which hosts are drained, so that a restart gives them no work either."""

from collections.abc import Collection
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from dwp.errors import DwpError
from dwp.record.format.encoding import write_atomic

FILE_NAME = "drained.json"


class _File(BaseModel):
    version: Literal[1] = 1
    hosts: list[str]


def load(home: Path) -> frozenset[str]:
    try:
        return frozenset(_File.model_validate_json((home / FILE_NAME).read_bytes()).hosts)
    except FileNotFoundError:
        return frozenset()
    except ValueError as error:
        raise DwpError(
            f"{home / FILE_NAME} is damaged or of another version",
            remedy="remove it, and drain those hosts again",
        ) from error


def save(home: Path, hosts: Collection[str]) -> None:
    write_atomic(home / FILE_NAME, _File(hosts=sorted(hosts)).model_dump_json().encode())
