"""A LangChain tool's schema, and getting its result before LangChain does, which falls back to its repr."""

import functools
from collections.abc import Mapping
from typing import Any

from langchain_core.messages.tool import ToolOutputMixin
from langchain_core.tools import BaseTool
from langchain_core.tools.base import TOOL_MESSAGE_BLOCK_TYPES
from pydantic.json_schema import GenerateJsonSchema

from ._json import as_text


class _Lenient(GenerateJsonSchema):
    """A `ToolNode` can run a tool that has a parameter which no schema describes."""

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> dict[str, Any]:
        return {}


def schema_of(tool: BaseTool) -> Mapping[str, Any]:
    """The JSON Schema of the arguments that the model chooses."""
    schema: Any = tool.tool_call_schema
    if hasattr(schema, "model_json_schema"):
        schema = schema.model_json_schema(schema_generator=_Lenient)
    elif not isinstance(schema, Mapping):
        schema = schema.schema()
    return dict(schema)


def returning_json(tool: BaseTool) -> BaseTool:
    """A stand-in for `tool`, for one call. The original still does the work, and keeps its own state."""

    def convert(output: Any) -> Any:
        if tool.response_format == "content_and_artifact" and isinstance(output, tuple) and len(output) == 2:
            return _content(output[0]), output[1]
        return _content(output)

    # LangChain reads these signatures to decide what to pass.
    @functools.wraps(tool._run)
    def run(*args: Any, **kwargs: Any) -> Any:
        return convert(tool._run(*args, **kwargs))

    @functools.wraps(tool._arun)
    async def run_async(*args: Any, **kwargs: Any) -> Any:
        return convert(await tool._arun(*args, **kwargs))

    stand_in = tool.model_copy()
    vars(stand_in).update(_run=run, _arun=run_async)
    return stand_in


def _content(output: Any) -> Any:
    items = output if isinstance(output, list | tuple) else []
    if any(isinstance(each, ToolOutputMixin) for each in [output, *items]):
        return output
    blocks = [each for each in items if not isinstance(each, str)]
    if blocks and all(
        isinstance(each, dict) and each.get("type") in TOOL_MESSAGE_BLOCK_TYPES for each in blocks
    ):
        return output
    return as_text(output)
