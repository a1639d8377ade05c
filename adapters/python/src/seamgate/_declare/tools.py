"""Finding an agent's tools, and describing each as the gate will see it."""

import functools
import importlib
import inspect
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from .._caller import holding
from .._decorator import Parameters
from .._restore import type_hints
from .._transport import DECLARING
from .schemas import Schema, parameters_schema, result_schema, takes_one_record

_NAME = re.compile(r"[A-Za-z0-9_.-]{1,128}")

# The module of each framework, and the name in it that makes a tool of a function.
FRAMEWORKS = {
    "langchain": ("langchain_core.tools", "tool"),
    "pydantic-ai": ("pydantic_ai", "Tool"),
    "agent-framework": ("agent_framework", "tool"),
    "openai-agents": ("agents", "function_tool"),
}


class DeclareError(Exception):
    """Something that the user must mend. Its text says what, and how."""


@dataclass(frozen=True)
class Tool:
    name: str
    parameters: Schema
    returns: Schema | None
    """Only if every result is sure to be a JSON object, or sure to be an array."""
    returns_text: bool = False


def load_tools(targets: list[str], framework: str | None = None) -> list[Tool]:
    tools: dict[str, Tool] = {}
    for target in targets:
        found = [_describe(_as_tool(each, framework), target) for each in _flatten(_load(target))]
        if not found:
            raise DeclareError(f"{target} holds no tools; name the list that the agent is given")
        for tool in found:
            if not _NAME.fullmatch(tool.name):
                raise DeclareError(
                    f"rename the tool {tool.name!r}: use up to 128 letters, digits, _, - and ."
                )
            if tools.setdefault(tool.name, tool) != tool:
                raise DeclareError(f"two different tools are named {tool.name}; rename one")
    return sorted(tools.values(), key=lambda tool: tool.name)


def _load(target: str) -> Any:
    module_name, _, attribute = target.partition(":")
    if not module_name or not attribute:
        raise DeclareError(f"{target!r} must be MODULE:NAME, such as shop.tools:TOOLS")
    try:
        with holding(DECLARING, True):
            module = importlib.import_module(module_name)
    except (Exception, SystemExit) as error:
        # Other errors may quote the module's settings, and with them a credential.
        cause = str(error) if isinstance(error, ImportError) else type(error).__name__
        raise DeclareError(
            f"{module_name} could not be imported ({cause}). "
            f"Run this where `python -c 'import {module_name}'` works, and the import calls no tool"
        ) from error
    try:
        return functools.reduce(getattr, attribute.split("."), module)
    except AttributeError:
        raise DeclareError(f"{module_name} has no `{attribute}`; name its list of tools") from None


def _flatten(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple | set):
        for each in value:
            yield from _flatten(each)
    elif _is(value, "pydantic_ai", "FunctionToolset"):
        yield from value.tools.values()
    else:
        yield value


def _is(value: object, package: str, name: str) -> bool:
    """`isinstance`, for a framework that may not be installed."""
    return any(
        kind.__name__ == name and kind.__module__.partition(".")[0] == package for kind in type(value).__mro__
    )


def _as_tool(value: Any, framework: str | None) -> Any:
    """An undecorated function as `framework` will take it, since each has its own way to make a schema."""
    is_function = inspect.isfunction(value) or inspect.ismethod(value)
    if not is_function or hasattr(value, "_seamgate_tool") or framework == "none":
        return value
    try:
        if framework is not None:
            module, name = FRAMEWORKS[framework]
            return getattr(importlib.import_module(module), name)(value)
        is_ambiguous = takes_one_record(Parameters(value))
    except Exception as error:
        raise DeclareError(f"{value.__name__} cannot be declared: {error}") from error
    if is_ambiguous:
        raise DeclareError(
            f"{value.__name__} takes one record, whose fields Pydantic AI would make the arguments; "
            f"say what runs it, with --framework {'|'.join(FRAMEWORKS)}|none"
        )
    return value


def _describe(tool: Any, target: str) -> Tool:
    if _is(tool, "langchain_core", "BaseTool"):
        from .._langchain_tool import schema_of  # It imports LangChain, which is optional.

        function = getattr(tool, "func", None) or getattr(tool, "coroutine", None) or tool._run
        return _tool(tool.name, schema_of(tool), function if tool.response_format == "content" else None)
    if _is(tool, "pydantic_ai", "Tool"):
        return _tool(tool.name, tool.tool_def.parameters_json_schema, tool.function)
    if _is(tool, "agent_framework", "FunctionTool"):
        schema = tool.parameters()
        if tool.input_model is not None and not tool._schema_supplied:
            # The framework validates before the gate is asked, and that turns aliases into field names.
            schema = tool.input_model.model_json_schema(by_alias=False)
        return _tool(tool.name, schema, tool.func if tool.result_parser is None else None)
    if _is(tool, "agents", "FunctionTool"):
        return _tool(tool.qualified_name, tool.params_json_schema, None)
    if not inspect.isroutine(tool):
        raise DeclareError(
            f"{target} holds a {type(tool).__name__}, which is neither a function nor a function tool; "
            "name the list of tools that the agent is given"
        )
    try:
        name, parameters = getattr(tool, "_seamgate_tool", None) or (tool.__name__, Parameters(tool))
        return _tool(name, parameters_schema(parameters), tool)
    except TypeError as error:
        raise DeclareError(f"{tool.__name__} cannot be declared: {error}") from error


def _tool(name: str, parameters: Mapping[str, Any], function: Any) -> Tool:
    # A reworded docstring is no drift, and would close the tool's requests for approval.
    schema = {key: value for key, value in parameters.items() if key not in ("description", "title")}
    # An argument that the tool does not name is one that no rule would read.
    schema.setdefault("additionalProperties", False)
    hint = type_hints(function).get("return") if function else None
    return Tool(name, schema, result_schema(hint), returns_text=hint is str)
