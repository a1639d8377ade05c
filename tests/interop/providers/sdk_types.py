"""Checks JSON against the SDKs' types, strictly.

Pydantic would not do: it checks an `Iterable` only as it is consumed, and the SDKs' response
models accept any extra key.
"""

import collections.abc
import functools
import types
import typing

import pydantic
import typing_extensions as extensions

SEQUENCES = (list, collections.abc.Iterable, collections.abc.Sequence)
WRAPPERS = (typing.Annotated, extensions.Required, extensions.NotRequired)


class Mismatch(Exception):
    def __init__(self, path, problem):
        super().__init__(f"{'.'.join(map(str, path))}: {problem}")
        # Of a union's members, the one whose tag fits and that got furthest is reported.
        self.rank = len(path) - (1.5 if path[-1:] in [("type",), ("role",)] else 0)


@functools.cache
def members(kind):
    """The type of each key, and the keys that are required."""
    if extensions.is_typeddict(kind):
        hints = extensions.get_type_hints(kind, include_extras=True)
        # With postponed annotations, `__required_keys__` misses `Required`.
        marked = {
            key
            for key, hint in hints.items()
            if typing.get_origin(hint) is extensions.Required
        }
        return hints, marked | kind.__required_keys__
    kind.model_rebuild()
    fields = {field.alias or key: field for key, field in kind.model_fields.items()}
    required = {key for key, field in fields.items() if field.is_required()}
    return {key: field.annotation for key, field in fields.items()}, required


def check(kind, value, path=()):
    """Raises `Mismatch` unless `value` is a `kind`, with no key that it does not declare."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)

    def require(holds, expected):
        if not holds:
            raise Mismatch(path, f"expected {expected}, got {value!r:.80}")

    if kind in (object, typing.Any):
        return
    if isinstance(kind, extensions.TypeAliasType):
        check(kind.__value__, value, path)
    elif origin in WRAPPERS:
        check(arguments[0], value, path)
    elif origin in (typing.Union, types.UnionType):
        check_union(arguments, value, path)
    elif origin is typing.Literal:
        typed = [(type(choice), choice) for choice in arguments]
        require((type(value), value) in typed, f"one of {arguments}")
    elif origin in SEQUENCES or getattr(origin, "__name__", "") == "SequenceNotStr":
        require(isinstance(value, list), "a list")
        for index, item in enumerate(value):
            check(arguments[0], item, (*path, index))
    elif origin is dict:
        require(isinstance(value, dict), "an object")
        for key, item in value.items():
            check(arguments[1], item, (*path, key))
    elif kind is float:
        require(type(value) in (int, float), "a number")
    elif kind in (str, int, bool, types.NoneType):
        require(type(value) is kind, kind.__name__)
    elif extensions.is_typeddict(kind) or issubclass(kind, pydantic.BaseModel):
        require(isinstance(value, dict), "an object")
        check_object(kind, value, path)
    else:
        raise TypeError(f"no rule for {kind!r}")


def check_union(kinds, value, path):
    mismatches = []
    for kind in kinds:
        try:
            return check(kind, value, path)
        except Mismatch as mismatch:
            mismatches.append(mismatch)
    raise max(mismatches, key=lambda mismatch: mismatch.rank)


def check_object(kind, value, path):
    hints, required = members(kind)
    for key in sorted(value, key=lambda key: key not in ("type", "role")):
        if key not in hints:
            raise Mismatch((*path, key), "Extra inputs are not permitted")
        check(hints[key], value[key], (*path, key))
    if missing := required - value.keys():
        raise Mismatch((*path, min(missing)), "Field required")
