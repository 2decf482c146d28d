import json

ON = {"enabled": True}


def save(folder, content):
    """Write `folder/.dwp/config.json` from bytes or from a document."""
    path = folder / ".dwp" / "config.json"
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content, indent=1).encode())
    return path


def enable(folder, *keys):
    return save(folder, {"addons": dict.fromkeys(keys, ON)})


def install(programs, name, script):
    """A shell script that stands in for an addon's product."""
    (programs / name).write_text(f"#!/bin/sh\n{script}\n")
    (programs / name).chmod(0o755)
