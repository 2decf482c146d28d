"""What the plans that land on the same branch have in common."""

from dataclasses import dataclass, field

from dwp.supervisor.gates.check_runner import CheckRunner
from dwp.supervisor.landing.merge_train import MergeTrain


@dataclass(frozen=True)
class SharedBranch:
    check_runner: CheckRunner
    train: MergeTrain = field(default_factory=MergeTrain)
