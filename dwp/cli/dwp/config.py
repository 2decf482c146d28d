"""`dwp config`: show and change the addon and host configuration."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal

import anyio
import typer

from dwp.abilities import local_probe
from dwp.cli.dwp.group import new_group
from dwp.cli.dwp.output import say_json
from dwp.cli.terminal import complain, say
from dwp.record.files.folder import PlanFolder
from dwp_addons import config_writer
from dwp_addons.backfill import propose_backfill
from dwp_addons.config import Config, read_config
from dwp_addons.descriptor import load_descriptor
from dwp_addons.errors import AddonError, InvalidDescriptor
from dwp_addons.vocabulary import ADDON_KEYS

app = new_group("Show and change the addon and host configuration.")

Repo = Annotated[Path, typer.Option(help="The repository whose .dwp/config.json is changed.")]
ReadRepo = Annotated[Path, typer.Option(help="The repository whose .dwp/config.json is read.")]
Plan = Annotated[Path | None, typer.Option(help="A plan folder, whose repository takes the place of --repo.")]
Switch = Literal["true", "false"]


@app.command()
def show(repo: ReadRepo = Path(), plan: Plan = None) -> None:
    """Print what the repository's and the user's file say together."""
    config = _read(repo, plan)
    _warn(config.warnings)
    say_json(config.as_json())


@app.command()
def enabled(repo: ReadRepo = Path(), plan: Plan = None) -> None:
    """List the enabled addons."""
    config = _read(repo, plan)
    _warn(config.warnings_about("files", "addons"))
    for key in config.enabled_addons:
        say(key)


@app.command()
def enable(
    key: str,
    repo: Repo,
    version: Annotated[str | None, typer.Option(help="The product's tag, such as v1.2.3.")] = None,
    note: Annotated[str | None, typer.Option(help="Why; an absent product is then deferred quietly.")] = None,
) -> None:
    """Turn an addon on, replacing its whole entry."""
    given = {"enabled": True, "version": version, "note": note}
    entry = {name: value for name, value in given.items() if value is not None}
    with _refusals():
        config_writer.set_addon(_root_to_write(repo), key, entry)
    _confirm(f"addons.{key}", entry)


@app.command()
def disable(key: str, repo: Repo) -> None:
    """Turn an addon off, replacing its whole entry."""
    entry = {"enabled": False}
    with _refusals():
        config_writer.set_addon(_root_to_write(repo), key, entry)
    _confirm(f"addons.{key}", entry)


@app.command()
def host(ability: str, value: Switch, repo: Repo) -> None:
    """State whether the host has an ability."""
    with _refusals():
        _confirm("host", config_writer.set_host(_root_to_write(repo), ability, value == "true"))


@app.command()
def benchmark(field: Literal["enabled", "learnings"], value: Switch, repo: Repo) -> None:
    """Turn benchmark records, or their learnings, on or off."""
    with _refusals():
        _confirm("benchmark", config_writer.set_benchmark(_root_to_write(repo), field, value == "true"))


@app.command()
def decisions(field: Literal["debate"], value: Literal["auto", "off"], repo: Repo) -> None:
    """Say whether agents' debates may settle decisions."""
    with _refusals():
        _confirm("decisions", config_writer.set_debate(_root_to_write(repo), value))


@app.command()
def backfill(
    repo: Repo, write: Annotated[bool, typer.Option("--write", help="Record what is found.")] = False
) -> None:
    """Enable the addons that the repository already uses but does not name."""
    with _refusals():
        root = _root_to_write(repo) if write else repo / ".dwp"
        found = anyio.run(propose_backfill, root, local_probe)
        entries = found.proposed
        if write and entries:
            entries = {key: entries[key] for key in config_writer.add_addons(root, entries)}
    for key in ADDON_KEYS:
        if key in entries:
            tag = entries[key].get("version", "")
            say(f"{'WROTE' if write else 'WOULD'} addons.{key} = enabled {tag}".rstrip())
        elif key in found.machine_level:
            say(f"SKIP  addons.{key}: found on this machine, not in the repository; enable it if you want it")
    if not entries:
        say("OK: nothing to back-fill")
    elif not write:
        say("dry run: add --write to record these")


@app.command()
def keys() -> None:
    """List the addons that exist."""
    say("\n".join(ADDON_KEYS))


@app.command()
def descriptors() -> None:
    """Check every addon's descriptor."""
    valid = True
    for key in ADDON_KEYS:
        try:
            load_descriptor(key)
        except InvalidDescriptor as error:
            say(f"FAIL {key}: {error}")
            valid = False
        else:
            say(f"OK   {key}")
    raise typer.Exit(0 if valid else 1)


def _read(repo: Path, plan: Path | None) -> Config:
    return read_config(PlanFolder.at(plan).dwp_root if plan else repo / ".dwp")


def _root_to_write(repo: Path) -> Path:
    if os.environ.get("DWP_DELEGATION"):
        raise AddonError(
            "a delegate changes no configuration (DWP_DELEGATION is set); leave it to the parent"
        )
    return repo / ".dwp"


@contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except AddonError as error:
        complain(f"ERROR: {error}")
        raise typer.Exit(2) from error


def _warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        complain(f"WARNING: {warning}")


def _confirm(name: str, value: object) -> None:
    say(f"OK: {name} = {json.dumps(value, sort_keys=True)}")
