"""Python values as the JSON that policies read. Libraries are known by their protocols, and not imported."""

import dataclasses
import functools
import json
import math
import re
from collections import deque
from collections.abc import Callable, Iterable, Mapping, ValuesView
from collections.abc import Set as AbstractSet
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from numbers import Number
from pathlib import PurePath
from types import MemberDescriptorType, SimpleNamespace
from typing import Any
from uuid import UUID

# Types from these modules are written as their text: addresses, URLs, and secrets, which print as stars.
_TEXT_MODULES = ("ipaddress", "pydantic.networks", "pydantic.types", "pydantic_core")


# Put before a result that holds a printed object. It starts like an object and is not JSON, which is what
# the gate withholds from a tool whose fields a rule reads. It is taken off whatever the gate releases.
_UNREADABLE = "{'seamgate': 'this result holds an object that has no JSON form'}\n"


class _Printed(str):
    """The text of a value that has no JSON form."""


def as_text(value: object, *, by_alias: bool = False) -> str:
    """A result for the gate. Data becomes JSON, so that policies get `result.json`.

    `by_alias` is for a framework that shows the fields of pydantic's models under their aliases.
    """
    if isinstance(value, str):
        text = value
    else:
        try:
            try:
                text = _Writer(by_alias, opens_objects=True).text(value)
            except RecursionError:
                # Plain objects that point at each other can still be printed.
                text = _Writer(by_alias, opens_objects=False).text(value)
        except Exception as error:  # noqa: BLE001
            # The tool has run, so it must be settled. A repr would carry every field past the rules.
            text = f"[{type(value).__name__} withheld: writing it as JSON raised {type(error).__name__}]"
    # A lone surrogate, as in a file name that is not UTF-8, is not valid in a request.
    return text.encode(errors="replace").decode()


def unmarked(text: str) -> str:
    """A result as the model reads it, without what `as_text` put there for the gate."""
    return text.replace(_UNREADABLE, "")


def joined(parts: Iterable[str]) -> str:
    """The parts of one result. The gate looks for the mark only at the start."""
    text = "\n".join(parts)
    return _UNREADABLE + unmarked(text) if _UNREADABLE in text else text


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


class _Writer:
    """Writes one result, and notes whether any of it had to be printed."""

    def __init__(self, by_alias: bool, opens_objects: bool) -> None:
        # Without the option, a model's own `serialize_by_alias` decides.
        self._naming = {"by_alias": True} if by_alias else {}
        self._opens_objects, self._has_printed = opens_objects, False

    def text(self, value: object) -> str:
        data = self._data(value)
        text = data if isinstance(data, _Printed) else json.dumps(data, ensure_ascii=False)
        return _UNREADABLE + text if self._has_printed else text

    def _data(self, value: Any) -> Any:
        if isinstance(value, float) and not math.isfinite(value):
            # JSON has no NaN, and one would make the whole result unreadable.
            return str(value)
        if hasattr(type(value), "model_dump"):
            dump = value.model_dump
        elif self._naming and hasattr(type(value), "__pydantic_serializer__"):  # Pydantic's dataclasses.
            dump = functools.partial(value.__pydantic_serializer__.to_python, value)
        else:
            return _convert(value, self._data, self._unknown)
        # The model's own serializers apply, and what it excludes stays out.
        try:
            return self._data(dump(mode="json", **self._naming))
        except ValueError:
            return self._data(dump(**self._naming))

    def _unknown(self, value: object) -> Any:
        if isinstance(value, Number):  # Such as a fraction, which has no fields to hide.
            return _Printed(value)
        if self._opens_objects and (attributes := _attributes(value)):
            return self._data(attributes)
        self._has_printed = True
        return _Printed(value)


def _attributes(value: object) -> dict[str, Any] | None:
    """The attributes of a plain object, if they are the whole of it and its class means them to be seen."""
    kind: Any = type(value)
    # A class that is written in C keeps state that no attribute shows.
    is_plain = kind.__new__ is object.__new__ and not callable(value)
    if not is_plain or kind.__str__ is not object.__str__:
        return None
    slots = [
        name
        for base in kind.__mro__
        for name, member in vars(base).items()
        if isinstance(member, MemberDescriptorType) and hasattr(value, name)
    ]
    names = [*getattr(value, "__dict__", ()), *slots]
    if any(name.startswith("_") for name in names):
        return None
    # A repr may leave an attribute out because it is a secret.
    if kind.__repr__ is not object.__repr__ and not set(names) <= set(re.findall(r"\w+", repr(value))):
        return None
    return {name: getattr(value, name) for name in names}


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
