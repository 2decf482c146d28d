"""`landing.json`: the proof that a candidate passed its checks. It is on disk before the branch moves."""

from typing import Literal, Self

from pydantic import BaseModel, ValidationError

from dwp.errors import DwpError
from dwp.record.evidence.control_pairs import PairRun
from dwp.record.evidence.gates import GateRun
from dwp.record.format.encoding import pretty, write_atomic
from dwp.supervisor.landing.candidates import Candidate
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp.supervisor.state import invariants

FILE = "landing.json"


class CheckBasis(BaseModel, frozen=True):
    """What decided which checks a candidate had to pass. If any of it changes, the result is out of date."""

    contract_id: str
    start_seq: int
    invariants: dict[str, str]

    @classmethod
    def current(cls, plan: PlanContext, task: str) -> Self:
        state = plan.state
        return cls(
            contract_id=state.contract.id,
            start_seq=state.start_seq(task),
            invariants=invariants.commands(state, plan.settings.invariants),
        )


class Proof(BaseModel, frozen=True):
    """The names of the fields are the keys of the file. After a crash, nothing else is trusted."""

    version: Literal[1] = 1
    candidate: Candidate
    terms: CheckBasis
    runs: dict[str, GateRun]  # by command
    pairs: dict[str, PairRun] = {}  # by criterion
    flaky: dict[str, GateRun] = {}
    """The earlier failure of each command that passed only when run again."""


class DamagedProof(DwpError):
    """A `landing.json` cannot be understood."""


def read_proof(plan: PlanContext, run_id: str) -> Proof | None:
    """Return None if no candidate of the run has passed. Blocks."""
    path = plan.results(run_id) / FILE
    try:
        return Proof.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return None
    except ValidationError as error:
        raise DamagedProof(
            f"{path} is not a landing record", remedy="remove it, to gate the work again"
        ) from error


def write_proof(plan: PlanContext, run_id: str, proof: Proof) -> None:
    """Its candidate must be on disk already, as `candidate_refs.hold` leaves it. Blocks."""
    write_atomic(plan.results(run_id) / FILE, pretty(proof.model_dump(mode="json")))
