"""Reading the answer of `ak doctor --json`."""

from pydantic import BaseModel, ValidationError

DOCTOR = ("ak", "doctor", "--json")


class Kind(BaseModel):
    installed: bool
    cli: str | None = None  # the program behind a provider's kind, whose profiles it shares


class Inventory(BaseModel):
    kinds: dict[str, Kind] = {}
    profiles: dict[str, list[str]] = {}  # by CLI, without the `@` and without the default one

    def has(self, kind: str) -> bool:
        return kind in self.kinds and self.kinds[kind].installed

    def profiles_of(self, kind: str) -> list[str]:
        return self.profiles.get(self.kinds[kind].cli or kind, [])


def read_inventory(stdout: str | None) -> Inventory:
    try:
        return Inventory.model_validate_json(stdout or "")
    except ValidationError:
        return Inventory()
