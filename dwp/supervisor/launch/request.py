"""What a launch is for."""

from dataclasses import dataclass

from dwp.record.format.contract import Task
from dwp.record.vocabulary import NO_TASK, Role


@dataclass(frozen=True)
class RunRequest:
    task: Task | None  # A judge has none.
    role: Role = Role.DELEGATE
    prompt: str = ""  # What a person has asked for, beyond what the plan says.
    is_retry: bool = False  # It spends one of the retries that the contract allows.

    @property
    def task_id(self) -> str:
        return self.task.id if self.task else NO_TASK
