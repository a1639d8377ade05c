"""From the JSON that the gate judged back to a function's own types."""

import dataclasses
import re
import types
from collections.abc import Mapping, Sequence
from collections.abc import Set as AbstractSet
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from ._errors import DidNotHappen
from ._json import as_argument, fields_of

_DURATION = re.compile(r"(-?)P(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:([\d.]+)S)?)?")


def restore_arguments(
    judged: dict[str, Any], given: Mapping[str, Any], hints: Mapping[str, Any]
) -> dict[str, Any]:
    """What the gate left alone is the caller's own object. What it edited is built again, as that type."""
    restored = {}
    for name, value in judged.items():
        try:
            restored[name] = _restore(value, given.get(name), hints.get(name))
        except (ArithmeticError, AttributeError, TypeError, ValueError) as error:
            raise DidNotHappen(
                f"`{name}` was edited to a value that does not fit its type ({type(error).__name__})"
            ) from error
    return restored


def type_hints(annotated: Any) -> dict[str, Any]:
    """The annotations that can be resolved. One that is imported only for type checkers is left out."""
    try:
        return get_type_hints(annotated, include_extras=True)
    except (NameError, TypeError):
        written = getattr(annotated, "__annotations__", {})
        return {name: hint for name, hint in written.items() if not isinstance(hint, str)}


def _restore(value: Any, given: Any, hint: Any) -> Any:
    if value is None:
        return None
    if as_argument(given) == value:
        return given
    hint = _bare(hint)
    kind: Any = (get_origin(hint) or hint) if given is None else type(given)
    if not isinstance(kind, type) or kind in (str, int, float, bool, object, Any, types.UnionType):
        return value
    if getattr(kind, "__pydantic_root_model__", False):
        return kind(value)
    if isinstance(value, dict):
        return _record(value, given, kind, hint)
    if isinstance(value, list):
        return _collection(value, given, kind, hint)
    return _scalar(value, kind)


def _bare(hint: Any) -> Any:
    """`hint` without `Annotated` and `| None`."""
    if get_origin(hint) is Annotated:
        return _bare(get_args(hint)[0])
    if get_origin(hint) in (Union, types.UnionType):
        options = [each for each in get_args(hint) if each is not type(None)]
        return _bare(options[0]) if len(options) == 1 else None
    return hint


def _record(value: dict[str, Any], given: Any, kind: Any, hint: Any) -> Any:
    fields = fields_of(given) or {}
    keys = {str(as_argument(key)): key for key in fields}
    hints, item_hint = type_hints(kind), next(iter(get_args(hint)[1:]), None)
    restored = {}
    for name, each in value.items():
        key = keys.get(name, name)
        restored[key] = _restore(each, fields.get(key), hints.get(name, item_hint))
    if issubclass(kind, Mapping):
        return restored
    if dataclasses.is_dataclass(kind):
        for field in dataclasses.fields(kind):
            if not field.init:
                restored.pop(field.name, None)
    return kind(**restored)


def _collection(value: list[Any], given: Any, kind: Any, hint: Any) -> Any:
    if issubclass(kind, str | bytes) or not issubclass(kind, Sequence | AbstractSet):
        raise TypeError("it is not a collection")
    items, item_hint = list(given or ()), next(iter(get_args(hint)), None)
    # An item past the end is taken to be like the last.
    items += (items[-1:] or [None]) * (len(value) - len(items))
    restored = [_restore(each, like, item_hint) for each, like in zip(value, items, strict=False)]
    return kind(restored) if kind in (tuple, set, frozenset) else restored


def _scalar(value: Any, kind: Any) -> Any:
    if issubclass(kind, Decimal):
        return kind(str(value))
    if issubclass(kind, date | time):
        return kind.fromisoformat(value)
    if issubclass(kind, bytes | bytearray):
        return kind(value, "utf-8")
    if issubclass(kind, timedelta):
        if (match := _DURATION.fullmatch(value)) is None:
            raise ValueError("it is not an ISO 8601 duration")
        days, hours, minutes, seconds = (float(part or 0) for part in match.groups()[1:])
        return timedelta(days=days, hours=hours, minutes=minutes, seconds=seconds) * (-1 if match[1] else 1)
    if kind in (dict, list, tuple, set, frozenset):
        # As when a policy masks the whole of it.
        return value
    return kind(value)
