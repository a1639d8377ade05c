"""Between a Python function's parameters and a tool's JSON arguments."""

import inspect
from collections.abc import Callable, Iterable
from typing import Annotated, Any, get_args, get_origin

from ._restore import restore_arguments, type_hints

FRAMEWORK_PACKAGES = {
    "agent_framework",
    "agents",
    "fastmcp",
    "langchain",
    "langchain_core",
    "langgraph",
    "mcp",
    "pydantic_ai",
}
# What those frameworks pass to a tool themselves. The model does not choose these.
_CONTEXT_TYPES = {
    "Context",
    "FunctionInvocationContext",
    "InjectedState",
    "InjectedStore",
    "RunContext",
    "RunContextWrapper",
    "RunnableConfig",
    "ToolRuntime",
}


class Parameters:
    def __init__(self, function: Callable[..., Any], context: Iterable[str] = ()) -> None:
        self._function = function
        self._signature = inspect.signature(function)
        self.hints = type_hints(function)
        parameters = list(self._signature.parameters.values())
        if any(each.kind in (each.POSITIONAL_ONLY, each.VAR_POSITIONAL) for each in parameters):
            raise TypeError(f"every parameter of {function.__name__} needs a name that policies can see")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"{function.__name__} is a generator, so it would run after it was settled")
        self._context = {context} if isinstance(context, str) else set(context)
        if unknown := self._context - self._signature.parameters.keys():
            raise TypeError(f"context names `{min(unknown)}`, which is no parameter of {function.__name__}")
        self._context |= {each.name for each in parameters[:1] if each.name in ("self", "cls")}
        self._context |= {each.name for each in parameters if _is_context(self.hints.get(each.name))}
        self._rest = [each.name for each in parameters if each.kind is each.VAR_KEYWORD]
        self.judged = [each for each in parameters if each.name not in self._context]

    def bind(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[dict[str, Any], Callable[[dict[str, Any]], Any]]:
        """The arguments to judge, defaults included, and a way to call the function with the judged ones."""
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        named = dict(bound.arguments)
        context = {
            name: named.pop(name)
            for name, value in bound.arguments.items()
            if name in self._context or _is_context(type(value))
        }
        for name in self._rest:
            named.update(named.pop(name, {}))
        return named, lambda judged: self._function(**restore_arguments(judged, named, self.hints) | context)


def _is_context(hint: Any) -> bool:
    if get_origin(hint) is Annotated:
        return any(_is_context(each) or _is_context(type(each)) for each in get_args(hint))
    kind = get_origin(hint) or hint
    return isinstance(kind, type) and any(
        base.__name__ in _CONTEXT_TYPES and base.__module__.partition(".")[0] in FRAMEWORK_PACKAGES
        for base in kind.__mro__
    )
