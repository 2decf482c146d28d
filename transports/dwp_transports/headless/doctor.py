"""Reading the answer of `ak doctor --json`."""

from pydantic import BaseModel, ValidationError

DOCTOR = ("ak", "doctor", "--json")


class Kind(BaseModel):
    installed: bool
    logged_in: bool | None = None  # of the default profile; None if the launcher cannot tell


class Inventory(BaseModel):
    kinds: dict[str, Kind] = {}

    def has(self, kind: str) -> bool:
        return kind in self.kinds and self.kinds[kind].installed


def read_inventory(stdout: str | None) -> Inventory:
    try:
        return Inventory.model_validate_json(stdout or "")
    except ValidationError:
        return Inventory()
