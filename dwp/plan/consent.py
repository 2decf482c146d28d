"""A contract's consent checkpoints, and the operator's go-ahead for each."""

from dwp.record.format.events import Actor
from dwp.record.ledger import Ledger
from dwp.record.notes import Consent
from dwp.record.state import PlanState


def awaited(state: PlanState) -> list[str]:
    """One that an amendment adds or rewords needs a go-ahead of its own."""
    return [each for each in state.contract.authorization.consent_checkpoints if each not in state.consents]


def give(ledger: Ledger, checkpoints: list[str], *, authority: str, marker: str | None) -> None:
    person = Actor("human", authority)
    for checkpoint in checkpoints:
        statement = {"statement": str(Consent(checkpoint))}
        ledger.append("observation", statement, actor=person, trust="asserted", marker=marker)
