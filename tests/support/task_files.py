"""Plans made from task files, for the agents of `Project`."""

import json


def entry(name, **keys):
    """The table of a task that the default agent gets right. A key that is None is left out."""
    keys = {"title": f"Do {name}", "files": f"{name}.txt", "check": f"grep right {name}.txt"} | keys
    return f"[tasks.{name}]\n" + "".join(
        f"{key} = {json.dumps(value)}\n" for key, value in keys.items() if value
    )


def create(project, text, *flags, expect=0):
    (project.repo / "tasks.toml").write_bytes(text.encode())
    made = json.loads(project.dwpd("create", "tasks.toml", "--json", *flags, expect=expect).stdout)
    project.folder = made["folder"] and project.repo / made["folder"]
    return made


def plan_from(project, *parts):
    """Approve a plan that has no final review. Its task file is outside the repository."""
    (project.signals / "tasks.toml").write_text("\n".join(parts))
    made = project.dwpd("create", project.signals / "tasks.toml", "--json", "--yes", "--no-review")
    project.folder = project.repo / json.loads(made.stdout)["folder"]


def amend_from(project, *parts):
    (file := project.signals / "tasks.toml").write_text("\n".join(parts))
    project.dwpd("create", file, "--amend", project.folder, "--human-note", file)
