"""What `dwpd doctor` reports about each thing that it tries."""

from dataclasses import dataclass, replace
from typing import Literal

from dwp.errors import DwpError
from dwp.record.format.encoding import MIB
from dwp.supervisor.git import Repository
from dwp.supervisor.jobs import describe
from dwp_transports.sandbox_settings import SandboxSettings


@dataclass(frozen=True)
class Diagnosis:
    name: str
    state: Literal["ok", "warning", "failed"]
    detail: str
    remedy: str | None = None


@dataclass(frozen=True)
class Place:
    """Where something was tried, as far as that decides a remedy."""

    repo: Repository
    is_local: bool = True
    is_sandboxed: bool = False


def ok(name: str, detail: str) -> Diagnosis:
    return Diagnosis(name, "ok", detail)


def warning(name: str, detail: str, remedy: str | None = None) -> Diagnosis:
    return Diagnosis(name, "warning", detail, remedy)


def failed(name: str, detail: str, remedy: str) -> Diagnosis:
    return Diagnosis(name, "failed", detail, remedy)


def failed_with(name: str, error: Exception, remedy: str) -> Diagnosis:
    """Report an error. If it has a remedy of its own, that is more exact than `remedy`."""
    if isinstance(error, DwpError) and error.remedy:
        return failed(name, error.message, error.remedy)
    return failed(name, describe(error), remedy)


def last_line(output: str) -> str:
    return output.strip().rpartition("\n")[2].strip()[:200]


def with_last_words(detail: str, words: str) -> str:
    return detail if words in detail else f"{detail} ({words})"


def with_sandbox_advice(diagnosis: Diagnosis, sandbox: SandboxSettings) -> Diagnosis:
    """A command that fails only in the sandbox works when its owner tries it, which would puzzle them."""
    has_advice = "sandbox" in (diagnosis.remedy or "")
    if diagnosis.state != "failed" or not sandbox.enabled or has_advice:
        return diagnosis
    advice = "if it fails only in the sandbox, add the folders that it needs to dwpd.sandbox.read or .write"
    if sandbox.network == "private":
        advice += ", and the hosts to dwpd.sandbox.allow_hosts"
    return replace(diagnosis, remedy=f"{diagnosis.remedy}; {advice}")


def of_disk(free_bytes: int, floor_mib: int) -> Diagnosis:
    free = f"{free_bytes / 2**30:,.1f} GiB free"
    if free_bytes >= floor_mib * MIB:
        return ok("disk", free)
    remedy = "run `dwpd gc`, free some space, or lower dwpd.min_free_mib"
    return failed("disk", f"{free}, and launches pause under {floor_mib} MiB", remedy)
