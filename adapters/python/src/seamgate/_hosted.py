"""Hosted tools that are switched on in a model's settings. The provider runs them, so the gate never could."""

from collections.abc import Mapping
from typing import Any

from ._errors import Ungovernable

_SWITCHES = (
    "connectors",
    "mcp_servers",
    "openai_builtin_tools",
    "openai_native_tools",
    "search_parameters",
    "web_search_options",
)
# Settings that hold more settings, which go to the provider as they are.
_NESTED = ("extra_args", "extra_body", "model_kwargs")
# How providers spell a tool that the application runs, when it has no `type`.
_FUNCTION_KEYS = {"function_declarations", "functionDeclarations", "input_schema", "parameters", "toolSpec"}


def refuse_hosted_tools(settings: Mapping[str, Any]) -> None:
    for name in _SWITCHES:
        # An empty object of options still switches a search on.
        if settings.get(name) not in (None, [], ()):
            raise Ungovernable.tool(name)
    tools = settings.get("tools")
    for tool in tools if isinstance(tools, list | tuple) else ():
        if isinstance(tool, Mapping) and not _is_function(tool):
            raise Ungovernable.tool(tool.get("type") or next(iter(tool), None))
    for name in _NESTED:
        if isinstance(settings.get(name), Mapping):
            refuse_hosted_tools(settings[name])


def _is_function(tool: Mapping[str, Any]) -> bool:
    return tool["type"] in ("function", "custom") if "type" in tool else bool(tool.keys() & _FUNCTION_KEYS)
