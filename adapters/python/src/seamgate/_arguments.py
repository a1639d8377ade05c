"""A model's arguments as the function will get them, which the schema of a framework's tool tells."""

from collections.abc import Mapping
from decimal import Decimal, InvalidOperation
from typing import Any

from ._json import as_argument
from ._models import parsed

Schema = Mapping[str, Any]

# How pydantic writes a `SecretStr`.
_SECRET = "**********"


class Arguments:
    """`shown` is for the gate: it has the defaults, and its decimals are numbers."""

    def __init__(self, written: dict[str, Any] | str, schema: Schema) -> None:
        self._root = schema
        self._written = parsed(written) if isinstance(written, str) else written
        self._whole = self._complete(self._written, schema)
        # With nothing to add it is the model's own text, so that the gate sees any fault in that.
        self.shown: dict[str, Any] | str = written if self._whole == self._written else self._whole

    def to_run(self, judged: dict[str, Any]) -> dict[str, Any]:
        """What the gate left alone is as the model wrote it, so a tool can still tell what was left out."""
        arguments: dict[str, Any] = self._restore(judged, self._whole, self._written, self._root)
        return arguments

    def _complete(self, value: Any, schema: Any) -> Any:
        if isinstance(value, str):
            return _as_number(value) if self._is_decimal(schema) else value
        if isinstance(value, list):
            shape = self._shape(value, schema)
            return [self._complete(each, _part(shape, at)) for at, each in enumerate(value)]
        if isinstance(value, dict):
            shape = self._shape(value, schema)
            whole = value | {name: each for name, each in _defaults(shape).items() if name not in value}
            return {name: self._complete(each, _part(shape, name)) for name, each in whole.items()}
        return value

    def _restore(self, judged: Any, shown: Any, written: Any, schema: Any) -> Any:
        if isinstance(judged, list) and isinstance(written, list) and len(judged) == len(written):
            shape = self._shape(written, schema)
            return [
                self._restore(each, shown[at], written[at], _part(shape, at))
                for at, each in enumerate(judged)
            ]
        if not (isinstance(judged, dict) and isinstance(written, dict)):
            return written if _same(judged, shown) else judged
        shape = self._shape(written, schema)
        # A name that the schema lacks may be another spelling of a field, and would override its default.
        keeps_defaults = bool(written.keys() - _properties(shape).keys())
        restored = {}
        for name, each in judged.items():
            if name in written:
                restored[name] = self._restore(each, shown[name], written[name], _part(shape, name))
            elif keeps_defaults or name not in shown or not _same(each, shown[name]):
                restored[name] = each
        return restored

    def _options(self, schema: Any, followed: tuple[str, ...] = ()) -> list[Schema]:
        """The alternatives that `schema` allows, with references followed."""
        if not isinstance(schema, Mapping) or schema.get("$ref") in followed:
            return []
        if "$ref" in schema:
            return self._options(resolve(schema["$ref"], self._root), (*followed, schema["$ref"]))
        # Pydantic 1 writes a reference that has a description as an `allOf` of one.
        listed = schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf")
        if not listed or "properties" in schema:
            return [schema]
        return [option for each in listed for option in self._options(each, followed)]

    def _shape(self, value: list[Any] | dict[str, Any], schema: Any) -> Schema:
        """The alternative that `value` is. Empty if it could be several, since a guess would mislead rules."""
        kind = "array" if isinstance(value, list) else "object"
        options = [each for each in self._options(schema) if each.get("type", kind) in (kind, [kind, "null"])]
        if len(options) > 1 and isinstance(value, dict):
            options = [each for each in options if _could_be(value, each)]
        return options[0] if len(options) == 1 else {}

    def _is_decimal(self, schema: Any) -> bool:
        """Pydantic describes a `Decimal` as a number or a string, and gives no other sign of it."""
        kinds = [each.get("type") for each in self._options(schema)]
        return kinds in (["number", "string"], ["number", "string", "null"])


def resolve(reference: str, root: Schema) -> Any:
    found: Any = root
    for step in reference.split("/")[1:]:
        found = found.get(step) if isinstance(found, Mapping) else None
    return found


def _properties(shape: Schema) -> Schema:
    return shape.get("properties") or {}


def _defaults(shape: Schema) -> dict[str, Any]:
    """`None` stays out: a null would fail a schema or a rule that an absent argument passes.

    So does a secret, whose stars must never reach the function.
    """
    return {
        name: each["default"]
        for name, each in _properties(shape).items()
        if isinstance(each, Mapping) and each.get("default") not in (None, _SECRET)
    }


def _part(shape: Schema, place: int | str) -> Any:
    if isinstance(place, str):
        return _properties(shape).get(place, shape.get("additionalProperties"))
    first = shape.get("prefixItems", [])
    return first[place] if place < len(first) else shape.get("items")


def _could_be(value: dict[str, Any], shape: Schema) -> bool:
    tags = {
        name: [each["const"]] if "const" in each else each["enum"]
        for name, each in _properties(shape).items()
        if isinstance(each, Mapping) and ("const" in each or "enum" in each)
    }
    has_required = all(name in value for name in shape.get("required", []))
    return has_required and all(value[name] in tags[name] for name in tags.keys() & value.keys())


def _as_number(text: str) -> Any:
    try:
        number = as_argument(Decimal(text))
    except InvalidOperation:
        return text
    return text if isinstance(number, str) else number


def _same(one: Any, other: Any) -> bool:
    # To Python, `True` is 1.
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)
