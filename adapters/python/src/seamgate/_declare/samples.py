"""Arguments that fit a schema, for the starter policy's tests."""

import math
import re
from typing import Any

from .._arguments import resolve
from .schemas import Schema

_FORMATS = {
    "date": "2026-01-05",
    "date-time": "2026-01-05T12:00:00Z",
    "duration": "PT60S",
    "email": "someone@example.com",
    "time": "12:00:00Z",
    "uri": "https://example.com/",
    "uuid": "00000000-0000-4000-8000-000000000000",
}
# With one of these, a value that fits the other keywords may still be refused.
_UNSUPPORTED = {"allOf", "contains", "dependentRequired", "if", "minProperties", "not"}
_DEEPEST = 16


class NoSample(Exception):
    """The schema is one for which no value can be made with certainty."""


def sample(schema: Any, root: Schema, depth: int = 0) -> Any:
    if schema is True:
        return "text"
    if not isinstance(schema, dict) or depth > _DEEPEST or schema.keys() & _UNSUPPORTED:
        raise NoSample
    if "const" in schema:
        return schema["const"]
    for listed in ("examples", "enum"):
        if schema.get(listed):
            return schema[listed][0]
    if "$ref" in schema:
        return sample(resolve(schema["$ref"], root), root, depth + 1)
    if options := schema.get("anyOf") or schema.get("oneOf"):
        # Null ends a type that recurs.
        return None if {"type": "null"} in options else sample(options[0], root, depth + 1)
    kind = schema.get("type", "string")
    match kind[0] if isinstance(kind, list) else kind:
        case "object":
            properties = schema.get("properties", {})
            return {
                name: sample(properties.get(name, True), root, depth + 1)
                for name in schema.get("required", [])
            }
        case "array":
            return _array(schema, root, depth + 1)
        case "integer" | "number":
            return _number(schema)
        case "boolean":
            return False
        case "null":
            return None
        case _:
            return _string(schema)


def _array(schema: Schema, root: Schema, depth: int) -> list[Any]:
    items = list(schema.get("prefixItems", []))
    items += [schema.get("items", True)] * (schema.get("minItems", 0) - len(items))
    if len(items) > 1 and schema.get("uniqueItems"):
        raise NoSample
    return [sample(each, root, depth) for each in items]


def _number(schema: Schema) -> float:
    low, above = schema.get("minimum", -math.inf), schema.get("exclusiveMinimum", -math.inf)
    high, below = schema.get("maximum", math.inf), schema.get("exclusiveMaximum", math.inf)
    step = schema.get("multipleOf")
    middle = (max(low, above) + min(high, below)) / 2
    value: float
    for value in (1, step or 1, low, high, above + 1, below - 1, middle):
        fits = math.isfinite(value) and low <= value <= high and above < value < below
        is_whole_enough = fits and (schema["type"] == "number" or value % 1 == 0)
        if is_whole_enough and not (step and value / step % 1):
            return value
    raise NoSample


def _string(schema: Schema) -> str:
    shortest, longest = schema.get("minLength", 0), schema.get("maxLength", math.inf)
    padded = [letter * max(shortest, 1) for letter in "aA1"]
    for text in (_FORMATS.get(schema.get("format", ""), "text"), *padded):
        try:
            if shortest <= len(text) <= longest and re.search(schema.get("pattern", ""), text):
                return text
        except re.error:
            break
    raise NoSample
