"""What the shell offers for a plan or a delegation."""

import re
from collections.abc import Iterable
from contextlib import suppress

from dwp.errors import DwpError


def plan_names(incomplete: str) -> list[str]:
    from dwp.cli.dwpd.selection import all_plans

    with suppress(DwpError, OSError):
        return _offered(["latest", *(folder.name for folder in all_plans())], incomplete)
    return []


def delegation_ids(incomplete: str) -> list[str]:
    from dwp.cli.dwpd.selection import all_delegations

    with suppress(DwpError, OSError):
        return _offered((name for _, name in all_delegations()), incomplete)
    return []


def _offered(names: Iterable[str], incomplete: str) -> list[str]:
    # A shell would give any other character a meaning of its own.
    return sorted({name for name in names if name.startswith(incomplete) and re.fullmatch(r"[\w.-]+", name)})
