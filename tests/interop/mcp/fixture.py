"""A server for MCP's conformance scenarios, on the official SDK and in both protocol eras.

It speaks on stdio. With `--http` it listens on a free loopback port instead, and prints its URL.
"""

import re
import socket
import sys
import warnings
from typing import Any

import anyio
import mcp_types as types
import uvicorn
from fixture_tools import (
    CHANGES,
    IMAGE,
    PNG,
    STRING,
    TOOLS,
    Call,
    Context,
    embedded,
    form,
    needs,
    text,
)
from mcp.server.lowlevel import Server
from mcp.server.request_state import RequestStateBoundary, RequestStateSecurity
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import ListenHandler
from mcp.shared.exceptions import MCPDeprecationWarning, MCPError

RESOURCES = {
    "test://static-text": {"mimeType": "text/plain", "text": "Static text."},
    "test://static-binary": {"mimeType": "image/png", "blob": PNG},
    "test://watched-resource": {"mimeType": "text/plain", "text": "Watched."},
}
# Each prompt's arguments.
PROMPTS = {
    "test_simple_prompt": [],
    "test_prompt_with_arguments": ["arg1", "arg2"],
    "test_prompt_with_embedded_resource": ["resourceUri"],
    "test_prompt_with_image": [],
    "test_input_required_result_prompt": [],
}


async def list_tools(context: Context, params: object) -> types.ListToolsResult:
    tools = [
        types.Tool(name=name, description=name, input_schema=tool[0])
        for name, tool in TOOLS.items()
    ]
    return types.ListToolsResult(tools=tools)


async def call_tool(
    context: Context, call: Call
) -> types.CallToolResult | types.InputRequiredResult:
    if call.name not in TOOLS:
        raise MCPError(types.INVALID_PARAMS, f"Unknown tool: {call.name}")
    result = await TOOLS[call.name][1](context, call)
    if "inputRequests" in result:
        return types.InputRequiredResult.model_validate(result)
    return types.CallToolResult.model_validate(result)


async def list_resources(context: Context, params: object) -> types.ListResourcesResult:
    resources = [
        types.Resource(uri=uri, name=uri, description=uri) for uri in RESOURCES
    ]
    return types.ListResourcesResult(resources=resources)


async def list_templates(
    context: Context, params: object
) -> types.ListResourceTemplatesResult:
    template = types.ResourceTemplate(
        uri_template="test://template/{id}/data", name="template"
    )
    return types.ListResourceTemplatesResult(resource_templates=[template])


async def read_resource(
    context: Context, params: types.ReadResourceRequestParams
) -> types.ReadResourceResult:
    contents = RESOURCES.get(params.uri)
    if filled := re.fullmatch("test://template/(.+)/data", params.uri):
        contents = {"mimeType": "text/plain", "text": f"Data for ID: {filled[1]}"}
    if contents is None:
        raise MCPError(types.INVALID_PARAMS, "Resource not found", {"uri": params.uri})
    return types.ReadResourceResult.model_validate(
        {"contents": [{"uri": params.uri, **contents}]}
    )


async def list_prompts(context: Context, params: object) -> types.ListPromptsResult:
    prompts = [
        {
            "name": name,
            "description": name,
            "arguments": [{"name": key, "required": True} for key in keys],
        }
        for name, keys in PROMPTS.items()
    ]
    return types.ListPromptsResult.model_validate({"prompts": prompts})


async def get_prompt(
    context: Context, params: types.GetPromptRequestParams
) -> types.GetPromptResult | types.InputRequiredResult:
    arguments = params.arguments or {}
    contents = [text(f"A prompt with the arguments {arguments}.")]
    match params.name:
        case "test_prompt_with_embedded_resource":
            contents.insert(0, embedded(arguments["resourceUri"], "Embedded."))
        case "test_prompt_with_image":
            contents.insert(0, IMAGE)
        case "test_input_required_result_prompt" if not params.input_responses:
            return types.InputRequiredResult.model_validate(
                needs(user_context=form(context=STRING))
            )
        case name if name not in PROMPTS:
            raise MCPError(types.INVALID_PARAMS, f"Unknown prompt: {name}")
    messages = [{"role": "user", "content": content} for content in contents]
    return types.GetPromptResult.model_validate({"messages": messages})


async def complete(
    context: Context, params: types.CompleteRequestParams
) -> types.CompleteResult:
    values = [
        word
        for word in ["paris", "park", "test"]
        if word.startswith(params.argument.value)
    ]
    return types.CompleteResult(completion=types.Completion(values=values))


async def acknowledge(context: Context, params: object) -> types.EmptyResult:
    return types.EmptyResult()


async def serve_stdio(server: Server[Any]) -> None:
    async with stdio_server() as (reading, writing):
        await server.run(reading, writing, server.create_initialization_options())


def serve_http(server: Server[Any]) -> None:
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", flush=True)
    uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="error")).run(
        [listener]
    )


def main() -> None:
    # The older era still has logging and sampling.
    warnings.simplefilter("ignore", MCPDeprecationWarning)
    server: Server[Any] = Server(
        "fixture",
        version="1",
        on_list_tools=list_tools,
        on_call_tool=call_tool,
        on_list_resources=list_resources,
        on_list_resource_templates=list_templates,
        on_read_resource=read_resource,
        on_subscribe_resource=acknowledge,
        on_unsubscribe_resource=acknowledge,
        on_subscriptions_listen=ListenHandler(CHANGES),
        on_list_prompts=list_prompts,
        on_get_prompt=get_prompt,
        on_completion=complete,
        on_set_logging_level=acknowledge,
    )
    sealing = RequestStateBoundary(
        RequestStateSecurity.ephemeral(), default_audience="fixture"
    )
    server.middleware.append(sealing)
    if sys.argv[1:] == ["--http"]:
        serve_http(server)
    else:
        anyio.run(serve_stdio, server)


if __name__ == "__main__":
    main()
