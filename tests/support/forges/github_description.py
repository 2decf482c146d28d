"""GitHub's published OpenAPI description, which judges all that the stand-in is asked and answers."""

import json
import re
from functools import cache
from urllib.parse import unquote

from jsonschema import Draft4Validator

from tests.support.tools import PROJECT, missing_peer

FILE = PROJECT / ".peers/github-openapi/api.github.com.json"
_BLANKS = {"string": "", "integer": 0, "number": 0, "boolean": False, "array": []}


@cache
def load():
    if not FILE.exists():
        missing_peer("GitHub's OpenAPI description is not in .peers; .ci/run installs it")
    return Description(json.loads(FILE.read_bytes(), object_hook=_with_null))


def _with_null(schema):
    """OpenAPI 3.0 says `nullable` where JSON Schema has a type."""
    if schema.get("nullable") is True:
        del schema["nullable"]
        return {"anyOf": [{"type": "null"}, schema]}
    return schema


def matches(template, path):
    """The values of the template's parameters in `path`, or None."""
    found = re.fullmatch(re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", template), path)
    return found and {name: unquote(value) for name, value in found.groupdict().items()}


class Description:
    def __init__(self, document):
        self._document = document
        self._validator = Draft4Validator(document)

    def check_request(self, method, template, arguments, body):
        """`arguments` are those of the path and of the query."""
        operation = self._document["paths"][template][method.lower()]
        known = {each["name"]: each for each in map(self._resolved, operation.get("parameters", ()))}
        for name, text in arguments.items():
            assert name in known, f"there is no parameter {name}"
            schema = self._resolved(known[name]["schema"])
            self._check(schema, int(text) if schema.get("type") == "integer" else text)
        if body is None:
            assert not operation.get("requestBody", {}).get("required"), "the body is missing"
            return
        schema = self._schema_of(operation["requestBody"])
        self._check(schema, body)
        fields = schema.get("anyOf", [schema])[-1]["properties"]
        assert body.keys() <= fields.keys(), f"unknown keys among {list(body)}"

    def answer(self, method, template, status, values):
        """`values`, with blanks for the required fields that they leave out, once that is found valid."""
        responses = self._document["paths"][template][method.lower()]["responses"]
        if status in (401, 404) and str(status) not in responses:  # Most operations leave these unsaid.
            schema = {"$ref": "#/components/schemas/basic-error"}
        else:
            schema = self._schema_of(responses[str(status)])
        whole = self._filled(schema, values)
        self._check(schema, whole)
        return whole

    def _check(self, schema, value):
        for error in self._validator.evolve(schema=schema).iter_errors(value):
            raise AssertionError(f"{error.json_path}: {error.message[-300:]}")

    def _schema_of(self, holder):
        return self._resolved(self._resolved(holder)["content"]["application/json"]["schema"])

    def _resolved(self, node):
        while "$ref" in node:
            reference, node = node["$ref"], self._document
            for key in reference.split("/")[1:]:
                node = node[key]
        return node

    def _filled(self, schema, value):
        schema = self._resolved(schema)
        if schema.get("anyOf", [None])[0] == {"type": "null"}:
            return None if value in (None, ...) else self._filled(schema["anyOf"][1], value)
        if isinstance(value, list):
            return [self._filled(schema["items"], each) for each in value]
        if "oneOf" in schema and value is not ...:  # The value is given whole, or fits the first choice.
            is_typed = isinstance(value, dict) and "type" in value
            return value if is_typed else self._filled(schema["oneOf"][0], value)
        if "properties" in schema and value is not None:
            fields = dict.fromkeys(schema.get("required", ()), ...) | ({} if value is ... else value)
            # A field that GitHub does not describe is a KeyError.
            return {name: self._filled(schema["properties"][name], each) for name, each in fields.items()}
        if value is ...:
            return schema["enum"][0] if "enum" in schema else _BLANKS.get(schema.get("type"), {})
        return value
