"""Tells apart the reasons why a worktree cannot be made ready: a git filter, a trust tool or the set-up."""

from dwp.supervisor.doctor.diagnosis import Diagnosis, Place, failed
from dwp.supervisor.doctor.filters import diagnose_filter
from dwp.supervisor.doctor.trust import diagnose_refusal
from dwp_transports.runner.worktree.setup import is_about_the_set_up


def diagnose_unprepared(place: Place, reason: str) -> Diagnosis:
    """`reason` is the host's. Blocks."""
    if is_about_the_set_up(reason):
        remedy = "see that dwpd.setup works in a fresh clone" + ("" if place.is_local else " on that host")
        return diagnose_refusal(place, reason, "the set-up") or failed("set-up", reason, remedy)
    return diagnose_filter(place, reason) or failed(
        "set-up", reason, "see that a fresh clone, with its submodules, can be checked out there"
    )
