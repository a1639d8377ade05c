"""JSON Schemas from the annotations of plain functions. A framework's tool brings its own."""

import dataclasses
import json
import types
from collections.abc import Mapping, Sequence
from collections.abc import Set as AbstractSet
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from inspect import Parameter
from pathlib import PurePath
from typing import Annotated, Any, Literal, NotRequired, Required, Union, get_args, get_origin
from uuid import UUID

from .._decorator import FRAMEWORK_PACKAGES, Parameters
from .._json import as_argument
from .._restore import type_hints

Schema = dict[str, Any]

_DECIMAL = r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?$"

# A subclass comes before its base.
_SCALARS: list[tuple[type, Schema]] = [
    (type(None), {"type": "null"}),
    (bool, {"type": "boolean"}),
    (int, {"type": "integer"}),
    (float, {"type": "number"}),
    # As text it comes from a model, or from us when a number would round it.
    (Decimal, {"anyOf": [{"type": "number"}, {"type": "string", "pattern": _DECIMAL}]}),
    (datetime, {"type": "string", "format": "date-time"}),
    (date, {"type": "string", "format": "date"}),
    (time, {"type": "string", "format": "time"}),
    (timedelta, {"type": "string", "format": "duration"}),
    (UUID, {"type": "string", "format": "uuid"}),
    (str, {"type": "string"}),
    (bytes, {"type": "string"}),
    (PurePath, {"type": "string"}),
]


def parameters_schema(parameters: Parameters) -> Schema:
    named = [each for each in parameters.judged if each.kind is not each.VAR_KEYWORD]
    return {
        "type": "object",
        "properties": {
            each.name: _with_default(_schema(parameters.hints.get(each.name), ()), each.default)
            for each in named
        },
        "required": [each.name for each in named if each.default is each.empty],
        "additionalProperties": len(named) < len(parameters.judged),
    }


def takes_one_record(parameters: Parameters) -> bool:
    hints = [_bare(parameters.hints.get(each.name)) for each in parameters.judged]
    return len(hints) == 1 and _is_record(get_origin(hints[0]) or hints[0])


def result_schema(hint: Any) -> Schema | None:
    """Only the outermost type: Python does not hold a function to the rest of its annotation."""
    hint = _bare(hint)
    kind = get_origin(hint) or hint
    if not isinstance(kind, type):
        return None
    if issubclass(kind, Mapping) or _is_record(kind):
        return {"type": "object"}
    # A list of dicts, or of anything at all, may be a framework's blocks of text and images.
    if kind is list and any(_is_record(item) or item in (str, int, float) for item in get_args(hint)):
        return {"type": "array"}
    return None


def _with_default(schema: Schema, default: Any) -> Schema:
    if default is Parameter.empty or default is dataclasses.MISSING:
        return schema
    # As in `note: str = None`. The decorator sends that null.
    if default is None and schema and {"type": "null"} not in schema.get("anyOf", [schema]):
        schema = {"anyOf": [*schema.get("anyOf", [schema]), {"type": "null"}]}
    try:
        return schema | {"default": json.loads(json.dumps(as_argument(default), allow_nan=False))}
    except (TypeError, ValueError, RecursionError):
        return schema


def _bare(hint: Any) -> Any:
    return _bare(get_args(hint)[0]) if get_origin(hint) in (Annotated, NotRequired, Required) else hint


def _is_record(kind: Any) -> bool:
    if not isinstance(kind, type) or kind.__module__.partition(".")[0] in FRAMEWORK_PACKAGES:
        return False
    is_model = hasattr(kind, "model_fields") and not getattr(kind, "__pydantic_root_model__", False)
    return (
        is_model or dataclasses.is_dataclass(kind) or hasattr(kind, "_asdict") or hasattr(kind, "__total__")
    )


def _schema(hint: Any, within: tuple[type, ...]) -> Schema:
    """`within` holds the records around this one. A type that is not known, or that recurs, takes any value."""
    hint = _bare(hint)
    kind, args = get_origin(hint) or hint, get_args(hint)
    if kind in (Union, types.UnionType):
        return {"anyOf": [_schema(each, within) for each in args]}
    if kind is Literal:
        return {"enum": [as_argument(each) for each in args]}
    if not isinstance(kind, type) or kind in within:
        return {}
    if issubclass(kind, Enum):
        return {"enum": [as_argument(each) for each in kind]}
    for scalar, schema in _SCALARS:
        if issubclass(kind, scalar):
            return dict(schema)
    if _is_record(kind):
        return _record_schema(kind, (*within, kind))
    if issubclass(kind, Mapping):
        return {"type": "object"} | ({"additionalProperties": _schema(args[-1], within)} if args else {})
    if issubclass(kind, Sequence | AbstractSet):
        is_uniform = len(args) == 1 or args[1:] == (...,)
        return {"type": "array"} | ({"items": _schema(args[0], within)} if is_uniform else {})
    return {}


def _record_schema(kind: Any, within: tuple[type, ...]) -> Schema:
    hints = type_hints(kind)
    if hasattr(kind, "model_fields"):
        fields = {field.alias or name: field for name, field in kind.model_fields.items()}
        hints = {name: field.annotation for name, field in fields.items()}
        required = [name for name, field in fields.items() if field.is_required()]
        defaults = {
            name: field.default
            for name, field in fields.items()
            if not (name in required or field.default_factory)
        }
    elif dataclasses.is_dataclass(kind):
        hints = {field.name: hints.get(field.name) for field in dataclasses.fields(kind)}
        required = [
            field.name
            for field in dataclasses.fields(kind)
            if field.default is field.default_factory is dataclasses.MISSING
        ]
        defaults = {field.name: field.default for field in dataclasses.fields(kind)}
    elif hasattr(kind, "__required_keys__"):
        required, defaults = sorted(kind.__required_keys__), {}
    else:
        defaults = kind._field_defaults
        required = [name for name in kind._fields if name not in defaults]
    properties = {
        name: _with_default(_schema(hint, within), defaults.get(name, Parameter.empty))
        for name, hint in hints.items()
    }
    return {"type": "object", "properties": properties, "required": required}
