"""Runs `dwpd doctor` in a project, and reads what it found."""

import json

WRITE = "echo ready > dwpd-rehearsal.txt"


def rehearsal(project, script):
    (project.signals / "rehearsal.sh").write_text(script)


def doctor(project, *arguments, expect):
    checks = json.loads(project.dwpd("doctor", *arguments, "--json", expect=expect).stdout)["checks"]
    assert all(each["remedy"] for each in checks if each["state"] == "failed")
    return checks


def of(checks, where):
    return {each["name"]: each for each in checks if each["where"] == where}
