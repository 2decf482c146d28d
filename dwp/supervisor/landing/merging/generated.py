"""Which generated files are made again in place of a conflict, and by which commands."""

from collections.abc import Iterable

from dwp.record.format.options import PlanOptions
from dwp.record.format.surfaces import covers
from dwp.wording import listed


def commands_for(options: PlanOptions, paths: Iterable[str]) -> dict[str, str]:
    """The command of each path that is generated, in the task file's order."""
    commands: dict[str, str] = {}
    paths = list(paths)
    for entry, command in options.regenerate.items():
        commands |= {path: command for path in paths if path not in commands and covers([entry], path)}
    return commands


def outputs_of(options: PlanOptions, commands: Iterable[str]) -> list[str]:
    """All that these commands are said to make. Files that one command makes must agree with each other."""
    wanted = set(commands)
    return [entry for entry, command in options.regenerate.items() if command in wanted]


def advice(options: PlanOptions, paths: Iterable[str]) -> str:
    """What an agent is told of the generated files among those that have conflict markers."""
    commands = commands_for(options, paths)
    return "\n".join(
        f"Do not resolve the conflict in {listed([path for path in commands if commands[path] == command])}"
        f" by hand. Once no other file has markers, take either side and run `{command}`."
        for command in dict.fromkeys(commands.values())
    )
