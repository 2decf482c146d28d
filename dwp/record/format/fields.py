"""The value types that contracts and events share, and how a violation is put to a person."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    GetPydanticSchema,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)
from pydantic_core import ErrorDetails

from dwp.record.format.encoding import field_path

T = TypeVar("T")

MAX_PROBLEMS_SHOWN = 20


class Closed(BaseModel):
    """An object of the record: no unknown key, and no value converted to fit."""

    # Deferred, so that a command pays only for the models that it uses.
    model_config = ConfigDict(strict=True, extra="forbid", frozen=True, defer_build=True)


def repeated(values: Iterable[str]) -> list[str]:
    return [value for value, count in Counter(values).items() if count > 1]


def _distinct(values: list[str]) -> list[str]:
    if twice := repeated(values):
        raise ValueError(f"lists {twice[0]!r:.80} more than once; keep one")
    return values


def _not_blank(value: str) -> str:
    if not value.strip():
        raise ValueError("is blank; write some text")
    return value


def _as_written(value: object, validate: ValidatorFunctionWrapHandler) -> object:
    validate(value)
    return value


# May be left out, and then reads as None; but the format has no null, so an explicit one is refused.
Omittable = Annotated[T | None, GetPydanticSchema(lambda source, build: build(source)["schema"])]
NonEmpty = Annotated[list[T], Field(min_length=1)]
Distinct = Annotated[T, AfterValidator(_distinct), Field(json_schema_extra={"uniqueItems": True})]
NotBlank = Annotated[T, AfterValidator(_not_blank), Field(json_schema_extra={"pattern": r"\S"})]

Text = NotBlank[str]
Count = Annotated[int, Field(ge=0)]
Ordinal = Annotated[int, Field(ge=1)]
# An integer stays one: 4000 and 4000.0 are different bytes.
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False), WrapValidator(_as_written)]

_EXPECTED: dict[str, str] = {}


def shaped(pattern: str, expected: str) -> Any:
    """Constrain a string to `pattern`. `expected` says the same in words, for the error message."""
    _EXPECTED[pattern] = expected
    return Field(pattern=pattern)


def _prefixed(prefix: str, example: str) -> Any:
    return shaped(
        f"^{prefix}-[a-z0-9]+(-[a-z0-9]+)*$",
        f"{prefix}- and lowercase words joined by hyphens, such as {prefix}-{example}",
    )


PlanName = Annotated[
    str,
    shaped(
        "^PLAN_([0-9]{3,}_)?[a-z0-9]+(_[a-z0-9]+){1,4}$",
        "PLAN_ and 2 to 5 lowercase words joined by underscores, such as PLAN_001_add_search",
    ),
]
TaskId = Annotated[str, _prefixed("T", "add-search")]
CriterionId = Annotated[str, _prefixed("AC", "search-works")]
InvariantId = Annotated[str, _prefixed("INV", "no-secrets")]
LimitId = Annotated[str, shaped("^[a-z][a-z0-9_]*$", "a lowercase name, such as spend_usd")]
Hash = Annotated[str, shaped("^[0-9a-f]{64}$", "64 lowercase hex digits")]
Timestamp = Annotated[
    str,
    shaped(
        r"^\d{4}-\d{2}-\d{2}[Tt ]\d{2}:\d{2}:\d{2}(\.\d+)?([Zz]|[+-]\d{2}:\d{2})$",
        "a time with its zone, such as 2026-01-31T09:30:00Z",
    ),
]
Trust = Literal["observed", "imported", "asserted"]
Mechanism = Literal["plan_authorship", "pre_authorization"]

_TYPES = {
    "string_type": "a string",
    "int_type": "a whole number",
    "float_type": "a number",
    "bool_type": "true or false",
    "list_type": "a list",
    "dict_type": "an object",
    "model_type": "an object",
}


def problems_in(error: ValidationError) -> list[str]:
    """One line for each violation: the field, what is wrong, and what to write instead."""
    return [
        ": ".join(filter(None, [field_path(detail["loc"]), explain(detail)]))
        for detail in error.errors(include_url=False)
    ]


def explain(detail: ErrorDetails) -> str:
    context, found = detail.get("ctx", {}), detail["input"]
    match detail["type"]:
        case "missing":
            return "is missing; add it"
        case "extra_forbidden":
            return "is not a field here; correct its spelling or remove it"
        case "value_error":
            return str(context["error"])
        case "too_short" | "string_too_short":
            return "is empty; fill it in"
        case "string_too_long":
            return f"has {len(found)} characters; shorten it to {context['max_length']}"
        case "string_pattern_mismatch":
            return f"is {shown(found)}; write {_EXPECTED[context['pattern']]}"
        case "literal_error":
            return f"is {shown(found)}; write {context['expected']}"
        case kind if kind in _TYPES:
            return f"is {shown(found)}; write {_TYPES[kind]}"
        case _:
            return f"is {shown(found)}; {detail['msg'].replace('Input', 'it', 1)}"


def shown(value: object) -> str:
    """A JSON value, briefly, for a message."""
    match value:
        case None:
            return "null"
        case bool():
            return str(value).lower()
        case dict():
            return "an object"
        case list():
            return "a list"
        case _:
            text = repr(value)
            return text if len(text) <= 80 else f"{text[:77]}..."


def listed(problems: Sequence[str]) -> str:
    """The tail of an error message: one problem on the same line, or several on lines of their own."""
    if len(problems) == 1:
        return f" {problems[0]}"
    more = len(problems) - MAX_PROBLEMS_SHOWN
    lines = [*problems[:MAX_PROBLEMS_SHOWN], *([f"and {more} more"] if more > 0 else [])]
    return "".join(f"\n  {line}" for line in lines)
