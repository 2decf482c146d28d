"""Prints what the release offers, as JSON. The release's own Python runs this, so the imports are its."""

import json
from contextlib import redirect_stdout, suppress
from importlib import import_module
from io import StringIO
from typing import get_args

from typer.main import get_command


def usages(name, app, command, words=()):
    """Each command, with its help."""
    with redirect_stdout(StringIO()) as usage, suppress(SystemExit):
        app([*words, "--help"], prog_name=name)
    yield " ".join([name, *words]), usage.getvalue()
    for word, each in getattr(command, "commands", {}).items():
        yield from usages(name, app, each, (*words, word))


def main():
    modules = {f"dwp {group}": f"dwp.cli.dwp.{group}" for group in import_module("dwp.cli.dwp").GROUPS}
    apps = {name: import_module(module).app for name, module in (modules | {"dwpd": "dwp.cli.dwpd"}).items()}
    sections = {"parent": {}, "tasks": {"T-a": {}}, "hosts": {"local": {}, "pool": {"nomad": {}}}}
    offered = {
        "usages": dict(each for name, app in apps.items() for each in usages(name, app, get_command(app))),
        "settings": import_module("dwp.supervisor.settings").Settings.model_validate(sections).model_dump(),
        "metrics": list(import_module("dwp.control.metrics").HELP),
        "requests": {
            op: {name: field.is_required() for name, field in model.model_fields.items() if name != "op"}
            for model in get_args(import_module("dwp.control.messages").Request)
            for op in get_args(model.model_fields["op"].annotation)
        },
    }
    print(json.dumps(offered))


if __name__ == "__main__":
    main()
