"""Between a Python function's parameters and a tool's JSON arguments."""

import inspect
from collections.abc import Callable
from typing import Any


class Parameters:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._signature = inspect.signature(function)
        parameters = list(self._signature.parameters.values())
        if any(each.kind in (each.POSITIONAL_ONLY, each.VAR_POSITIONAL) for each in parameters):
            raise TypeError(f"every parameter of {function.__name__} needs a name that policies can see")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"{function.__name__} is a generator, so it would run after it was settled")
        self._receiver = [each.name for each in parameters[:1] if each.name in ("self", "cls")]
        self._rest = [each.name for each in parameters if each.kind is each.VAR_KEYWORD]

    def bind(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[dict[str, Any], Callable[[dict[str, Any]], Any]]:
        """The arguments to judge, defaults included, and a way to call the function with others."""
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        named = dict(bound.arguments)
        receiver = [named.pop(name) for name in self._receiver]
        for name in self._rest:
            named.update(named.pop(name))
        return named, lambda judged: self._function(*receiver, **judged)
