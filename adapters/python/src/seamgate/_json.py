"""Python values as the JSON that policies read. Libraries are known by their protocols, and not imported."""

import dataclasses
import json
import math
from collections import deque
from collections.abc import Callable, Mapping, ValuesView
from collections.abc import Set as AbstractSet
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from types import SimpleNamespace
from typing import Any
from uuid import UUID

# Types from these modules are written as their text: addresses, URLs, and secrets, which print as stars.
_TEXT_MODULES = ("ipaddress", "pydantic.networks", "pydantic.types", "pydantic_core")


class _Printed(str):
    """The text of a value that has no JSON form."""


def as_text(value: object) -> str:
    """A result as the model would read it. Data becomes JSON, so that policies get `result.json`."""
    if isinstance(value, str):
        text = value
    else:
        try:
            data = _result(value)
            # Unquoted, so that the gate can tell a repr from JSON.
            text = data if isinstance(data, _Printed) else json.dumps(data, ensure_ascii=False)
        except Exception as error:  # noqa: BLE001
            # The tool has run, so it must be settled. A repr would carry every field past the rules.
            text = f"[{type(value).__name__} withheld: writing it as JSON raised {type(error).__name__}]"
    # A lone surrogate, as in a file name that is not UTF-8, is not valid in a request.
    return text.encode(errors="replace").decode()


def as_arguments(args: Mapping[str, Any]) -> dict[str, Any]:
    """A call's arguments as JSON values. Raises `TypeError` for one that policies could not read."""
    converted = {}
    for name, value in args.items():
        try:
            converted[name] = as_argument(value)
        except (TypeError, RecursionError) as error:
            cause = error if isinstance(error, TypeError) else "it contains itself"
            raise TypeError(
                f"the argument `{name}` cannot be shown to policies: {cause}. Pass data instead or, "
                f'if the model does not choose it, write @gate.tool(context=["{name}"])'
            ) from None
    return converted


def as_argument(value: Any) -> Any:
    if isinstance(value, Decimal):
        return _exact_number(value)
    if hasattr(type(value), "__pydantic_root_model__") and value.__pydantic_root_model__:
        return as_argument(value.root)
    return _convert(value, as_argument, _refuse)


def fields_of(value: Any) -> dict[Any, Any] | None:
    """The fields of a record, such as a dataclass or a database row. `None` for any other value."""
    kind = type(value)
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(kind, "model_fields"):
        named = {field.alias or name: getattr(value, name) for name, field in kind.model_fields.items()}
        return named | (value.model_extra or {})
    if hasattr(kind, "_asdict"):  # Named tuples, and SQLAlchemy's rows.
        return dict(value._asdict())
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind)]
    elif hasattr(kind, "__attrs_attrs__"):
        names = [field.name for field in kind.__attrs_attrs__]
    elif hasattr(kind, "__mapper__"):  # SQLAlchemy's mapped objects.
        names = kind.__mapper__.column_attrs.keys()
    elif isinstance(value, SimpleNamespace):
        names = list(vars(value))
    elif hasattr(kind, "to_dict"):
        return dict(value.to_dict())
    elif hasattr(kind, "keys") and hasattr(kind, "__getitem__"):  # The rows of sqlite3 and asyncpg.
        return dict(value)
    else:
        return None
    return {name: getattr(value, name) for name in names}


def _result(value: Any) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        # JSON has no NaN, and one would make the whole result unreadable.
        return str(value)
    if hasattr(type(value), "model_dump"):
        # The model's own serializers apply, and what it excludes stays out.
        try:
            return _result(value.model_dump(mode="json"))
        except ValueError:
            return _result(value.model_dump())
    return _convert(value, _result, _Printed)


def _convert(value: Any, inner: Callable[[Any], Any], otherwise: Callable[[Any], Any]) -> Any:
    """One level of `value`. `inner` converts its parts, and `otherwise` a type that is not known."""
    if isinstance(value, Enum):
        return inner(value.value)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        seconds = f"{abs(value).total_seconds():f}".rstrip("0").rstrip(".")
        return f"{'-' if value < timedelta() else ''}PT{seconds}S"
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value).decode(errors="backslashreplace")
    if (fields := fields_of(value)) is not None:
        return {_key(inner(name)): inner(each) for name, each in fields.items()}
    if isinstance(value, AbstractSet):
        # In a fixed order, or the same call would not match its approval in another process.
        return sorted(map(inner, value), key=json.dumps)
    if isinstance(value, list | tuple | deque | range | ValuesView):
        return [inner(each) for each in value]
    if isinstance(value, Decimal | UUID | PurePath) or type(value).__module__.startswith(_TEXT_MODULES):
        return str(value)
    if hasattr(type(value), "tolist"):  # Arrays, and NumPy's numbers.
        return inner(value.tolist())
    return otherwise(value)


def _key(name: object) -> str:
    return name if isinstance(name, str) else json.dumps(name)


def _exact_number(value: Decimal) -> int | float | str:
    """A number, which rules can compare, cap and charge. Text, if a JSON number would round it."""
    if not value.is_finite() or Decimal(repr(float(value))) != value:
        return str(value)
    return int(value) if value == value.to_integral_value() else float(value)


def _refuse(value: object) -> Any:
    raise TypeError(f"{type(value).__name__} has no JSON form")
