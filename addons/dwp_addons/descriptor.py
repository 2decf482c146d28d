"""An addon's `addon.json`: how to find its product, and what the product adds."""

from pathlib import Path
from typing import Annotated, Literal, Self, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from dwp_addons.errors import InvalidDescriptor
from dwp_addons.vocabulary import TAG_PATTERN, Ability, Grant

DESCRIPTORS = Path(__file__).parent

_Item = TypeVar("_Item")
_FIELD = "[A-Za-z_][A-Za-z0-9_]*"
_INTERFACE_SOURCE = f"^(json:{_FIELD}|regex:.+|file-json:~/[A-Za-z0-9._/-]+#{_FIELD})$"


def _unique(items: tuple[_Item, ...]) -> tuple[_Item, ...]:
    if len(set(items)) < len(items):
        raise ValueError("an item is repeated")
    return items


def _no_climbing(path: str) -> str:
    if ".." in path.split("/"):
        raise ValueError("a path may not hold a `..` segment")
    return path


Unique = Annotated[tuple[_Item, ...], AfterValidator(_unique), Field(json_schema_extra={"uniqueItems": True})]
DetectPath = Annotated[
    str, Field(pattern=r"^(~/)?[A-Za-z0-9._][A-Za-z0-9._/-]*$"), AfterValidator(_no_climbing)
]
Interface = Annotated[int, Field(ge=1)]


class _Closed(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, defer_build=True)


class Product(_Closed):
    repo: str = Field(pattern=r"^[A-Za-z0-9-]+/[A-Za-z0-9._-]+$")
    tag: str = Field(pattern=TAG_PATTERN)
    interface: Interface | Annotated[Unique[Interface], Field(min_length=1)] | None = None


class Detect(_Closed):
    command: str | None = Field(None, max_length=200, pattern=r"^[A-Za-z0-9][A-Za-z0-9._/ -]*$")
    paths: Unique[DetectPath] = Field((), min_length=1)
    legacy_paths: Unique[DetectPath] = Field((), min_length=1)
    interface_from: str | None = Field(None, pattern=_INTERFACE_SOURCE)

    @model_validator(mode="after")
    def _has_one_form(self) -> Self:
        if bool(self.command) == bool(self.paths):
            raise ValueError("exactly one of command and paths is needed")
        if self.legacy_paths and not self.paths:
            raise ValueError("legacy_paths is allowed only beside paths")
        return self


class Descriptor(_Closed):
    schema_url: Literal["https://deepworkplan.com/schema/addon-descriptor/v1.json"] = Field(alias="schema")
    key: str = Field(pattern=r"^[a-z][a-z0-9-]{0,63}$")
    product: Product | None = None
    detect: Detect
    provides_abilities: Unique[Ability]
    requires_grants: Unique[Grant]
    transport: Literal["headless", "interactive"] | None = None

    @model_validator(mode="after")
    def _transport_delegates(self) -> Self:
        delegates = "subagents" in self.provides_abilities and "agent_delegation" in self.requires_grants
        if self.transport and not delegates:
            raise ValueError("a transport must provide subagents and require agent_delegation")
        return self

    @property
    def interfaces(self) -> tuple[int, ...]:
        """The product's interface numbers that are accepted. Empty if none is pinned."""
        pinned = self.product.interface if self.product else None
        return (pinned,) if isinstance(pinned, int) else pinned or ()


def load_descriptor(key: str) -> Descriptor:
    try:
        descriptor = Descriptor.model_validate_json((DESCRIPTORS / key / "addon.json").read_bytes())
    except OSError as error:
        raise InvalidDescriptor([f"addon.json: {error.strerror}"]) from error
    except ValidationError as error:
        raise InvalidDescriptor(
            [
                f"{'.'.join(map(str, fault['loc'])) or 'addon.json'}: {fault['msg']}"
                for fault in error.errors()
            ]
        ) from error
    if descriptor.key != key:
        raise InvalidDescriptor([f"key: {descriptor.key!r} is not the name of its folder"])
    return descriptor
