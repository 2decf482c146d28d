"""What one toolchain, or one flag, would add to the repository's settings."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from dwp.supervisor.run_files.left_out import rule_for

EVERY_FILE = "."
"""The input of a set-up that builds the project's own code, and so is outdated by any change."""


@dataclass(frozen=True)
class Recipe:
    setup: Sequence[str] = ()
    setup_inputs: Sequence[str] = ()
    check: Sequence[str] = ()
    regenerate: Mapping[str, str] = field(default_factory=dict)
    litter: Sequence[str] = ()
    """Ignore rules for what the commands leave behind. The only wildcard is `*`."""
    variables: Sequence[str] = ()
    """Those that are set and that tell the toolchain where it is. Agents and their set-up need them too."""
    minds_hidden_folders: bool = False
    """Whether the tests are likely to fail in a worktree whose path has a folder such as `.local`."""
    is_given: bool = False
    """Whether the person gave the commands. They are then saved even if they fail their trial."""

    @property
    def has_commands(self) -> bool:
        return bool(self.setup or self.check or self.regenerate)

    def inside(self, folder: str) -> Self:
        """The same for a project in a folder, whose name ends in a slash."""
        if not folder:
            return self
        enter, anchor = f"cd {shlex.quote(f'./{folder}')} && ", rule_for(folder).removesuffix("/")
        return replace(
            self,
            setup=[enter + each for each in self.setup],
            setup_inputs=[folder + each for each in self.setup_inputs],
            check=[enter + each for each in self.check],
            regenerate={folder + file: enter + each for file, each in self.regenerate.items()},
            litter=[anchor + rule if rule.startswith("/") else rule for rule in self.litter],
        )


def settings_of(recipes: Sequence[Recipe]) -> dict[str, Any]:
    """The settings that the recipes make together, less the empty ones."""
    values = {
        "setup": [command for each in recipes for command in each.setup],
        "setup_inputs": _distinct(each.setup_inputs for each in recipes if each.setup),
        "check": _distinct(each.check for each in recipes),
        "regenerate": {file: command for each in recipes for file, command in each.regenerate.items()},
    }
    return {key: value for key, value in values.items() if value}


def given_among(recipes: Sequence[Recipe]) -> list[Recipe]:
    return [each for each in recipes if each.is_given]


def litter_of(recipes: Sequence[Recipe]) -> list[str]:
    return _distinct(each.litter for each in recipes if each.has_commands)


def _distinct(lists: Iterable[Sequence[str]]) -> list[str]:
    return list(dict.fromkeys(item for each in lists for item in each))
