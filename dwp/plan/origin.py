"""Telling a plan that `dwpd create` made from any other. A contract has no field for that."""

from dwp.record.format.contract import Contract

TASK_FILE_BOUNDARIES = "The files that the tasks name, in this repository."


def is_from_a_task_file(contract: Contract) -> bool:
    return contract.authorization.boundaries == TASK_FILE_BOUNDARIES
