"""The tools that MCP's conformance scenarios call, by the names that they call them."""

from collections.abc import Awaitable, Callable
from typing import Any

import anyio
import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.server.subscriptions import InMemorySubscriptionBus
from mcp.shared.exceptions import MCPError
from mcp.shared.subscriptions import PromptsListChanged, ToolsListChanged

Json = dict[str, Any]
Context = ServerRequestContext[Any, Any]
Call = types.CallToolRequestParams
Handler = Callable[[Context, Call], Awaitable[Json]]

# One red pixel, and a sound with no samples.
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"
WAV = "UklGRiQAAABXQVZFZm10IBAAAAABAAEAQB8AAIA+AAACABAAZGF0YQAAAAA="
IMAGE = {"type": "image", "data": PNG, "mimeType": "image/png"}
STRING = {"type": "string"}

TOOLS: dict[str, tuple[Json, Handler]] = {}
CHANGES = InMemorySubscriptionBus()


def text(words: str) -> Json:
    return {"type": "text", "text": words}


def embedded(uri: str, words: str) -> Json:
    return {
        "type": "resource",
        "resource": {"uri": uri, "mimeType": "text/plain", "text": words},
    }


def says(words: str) -> Json:
    return {"content": [text(words)]}


def fields(**properties: Json) -> Json:
    return {"type": "object", "properties": properties, "required": list(properties)}


def form(**properties: Json) -> Json:
    params = {"message": "Fill this in", "requestedSchema": fields(**properties)}
    return {"method": "elicitation/create", "params": params}


def needs(state: str | None = None, **requests: Json) -> Json:
    return {
        "resultType": "input_required",
        "inputRequests": requests,
        "requestState": state,
    }


SAMPLE = {
    "method": "sampling/createMessage",
    "params": {
        "messages": [{"role": "user", "content": text("Say hello")}],
        "maxTokens": 50,
    },
}
ROOTS = {"method": "roots/list", "params": {}}


def tool(name: str, schema: Json | None = None) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        TOOLS[name] = (schema or {"type": "object", "properties": {}}, handler)
        return handler

    return register


def fixed(name: str, result: Json, schema: Json | None = None) -> None:
    @tool(name, schema)
    async def answer(context: Context, call: Call) -> Json:
        return result


def asks(name: str, state: str | None = None, **requests: Json) -> None:
    """A tool that ends once a retry brings an answer to each request."""

    @tool(name)
    async def answer(context: Context, call: Call) -> Json:
        answers = call.input_responses or {}
        if call.request_state != state or not answers.keys() >= requests.keys():
            return needs(state, **requests)
        return says(
            f"state-ok: {[answers[key].model_dump(mode='json') for key in requests]}"
        )


def elicits(name: str, requested: Json, schema: Json | None = None) -> None:
    """A tool that sends its own request for a form, as servers did before 2026-07-28."""

    @tool(name, schema)
    async def answer(context: Context, call: Call) -> Json:
        message = (call.arguments or {}).get("message", "Fill this in")
        filled = await context.session.elicit_form(
            message, requested, context.request_id
        )
        return says(
            f"Elicitation completed: action={filled.action}, content={filled.content}"
        )


fixed("test_simple_text", says("This is a simple text response for testing."))
fixed("test_reconnection", says("The stream was kept open."))
fixed("test_image_content", {"content": [IMAGE]})
fixed(
    "test_audio_content",
    {"content": [{"type": "audio", "data": WAV, "mimeType": "audio/wav"}]},
)
fixed(
    "test_embedded_resource",
    {"content": [embedded("test://embedded-resource", "Embedded.")]},
)
fixed(
    "test_multiple_content_types",
    {
        "content": [
            text("Three kinds:"),
            IMAGE,
            embedded("test://mixed-content-resource", "Mixed."),
        ]
    },
)
fixed("test_error_handling", {"isError": True, **says("This tool always fails.")})
fixed(
    "test_header",
    says("The header matched."),
    fields(region={**STRING, "x-mcp-header": "Region"}),
)
fixed(
    "json_schema_2020_12_tool",
    says("The schema was met."),
    {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "$defs": {
            "address": {"$anchor": "addressDef", **fields(street=STRING, city=STRING)}
        },
        "properties": {
            "name": STRING,
            "address": {"$ref": "#/$defs/address"},
            "contactMethod": {**STRING, "enum": ["phone", "email"]},
            "phone": STRING,
            "email": STRING,
        },
        "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
        "if": {
            "properties": {"contactMethod": {"const": "phone"}},
            "required": ["contactMethod"],
        },
        "then": {"required": ["phone"]},
        "else": {"required": ["email"]},
        "additionalProperties": False,
    },
)

asks("test_streaming_elicitation", user_name=form(name=STRING))
asks("test_input_required_result_elicitation", user_name=form(name=STRING))
asks("test_input_required_result_sampling", capital_question=SAMPLE)
asks("test_input_required_result_list_roots", client_roots=ROOTS)
asks(
    "test_input_required_result_request_state",
    "asked",
    confirm=form(ok={"type": "boolean"}),
)
asks(
    "test_input_required_result_tampered_state",
    "asked",
    confirm=form(ok={"type": "boolean"}),
)
asks(
    "test_input_required_result_multiple_inputs",
    "asked",
    user_name=form(name=STRING),
    greeting=SAMPLE,
    client_roots=ROOTS,
)

OPTIONS = ["option1", "option2", "option3"]
TITLED = [{"const": option, "title": option.title()} for option in OPTIONS]
DEFAULTS = {
    "name": {**STRING, "default": "John Doe"},
    "age": {"type": "integer", "default": 30},
    "score": {"type": "number", "default": 95.5},
    "status": {
        **STRING,
        "enum": ["active", "inactive", "pending"],
        "default": "active",
    },
    "verified": {"type": "boolean", "default": True},
}
ENUMS = {
    "untitledSingle": {**STRING, "enum": OPTIONS},
    "titledSingle": {**STRING, "oneOf": TITLED},
    "legacyEnum": {**STRING, "enum": OPTIONS, "enumNames": ["One", "Two", "Three"]},
    "untitledMulti": {"type": "array", "items": {**STRING, "enum": OPTIONS}},
    "titledMulti": {"type": "array", "items": {"anyOf": TITLED}},
}
elicits(
    "test_elicitation", fields(username=STRING, email=STRING), fields(message=STRING)
)
elicits("test_elicitation_sep1034_defaults", {"type": "object", "properties": DEFAULTS})
elicits("test_elicitation_sep1330_enums", {"type": "object", "properties": ENUMS})


@tool("test_input_required_result_multi_round")
async def two_rounds(context: Context, call: Call) -> Json:
    answers = call.input_responses or {}
    if call.request_state == "second" and "step2" in answers:
        return says("Both questions were answered.")
    if call.request_state == "first" and "step1" in answers:
        return needs("second", step2=form(color=STRING))
    return needs("first", step1=form(name=STRING))


@tool("test_input_required_result_capabilities")
async def asks_what_the_client_offers(context: Context, call: Call) -> Json:
    offered = context.session.client_capabilities
    wishes = {"elicitation": form(name=STRING), "sampling": SAMPLE}
    requests = {
        name: wish
        for name, wish in wishes.items()
        if getattr(offered, name, None) is not None
    }
    return (
        needs(None, **requests)
        if requests and not call.input_responses
        else says("Nothing to ask.")
    )


@tool("test_missing_capability")
async def requires_sampling(context: Context, call: Call) -> Json:
    if getattr(context.session.client_capabilities, "sampling", None) is None:
        raise MCPError(
            -32021,
            "This tool needs sampling",
            {"requiredCapabilities": {"sampling": {}}},
        )
    return says("The client can sample.")


@tool("test_sampling", fields(prompt=STRING))
async def samples(context: Context, call: Call) -> Json:
    prompt = {"role": "user", "content": text((call.arguments or {})["prompt"])}
    reply = await context.session.create_message(
        [types.SamplingMessage.model_validate(prompt)],
        max_tokens=100,
        related_request_id=context.request_id,
    )
    return says(f"LLM response: {reply.content}")


@tool("test_logging_tool")
@tool("test_tool_with_logging")
async def logs(context: Context, call: Call) -> Json:
    for line in [
        "Tool execution started",
        "Tool processing data",
        "Tool execution completed",
    ]:
        await context.session.send_log_message(
            "info", line, related_request_id=context.request_id
        )
        await anyio.sleep(0.05)
    return says("Three lines were logged.")


@tool("test_tool_with_progress")
async def progresses(context: Context, call: Call) -> Json:
    for done in [0, 50, 100]:
        await context.session.report_progress(done, 100)
        await anyio.sleep(0.05)
    return says("All done.")


@tool("test_trigger_tool_change")
async def adds_a_tool(context: Context, call: Call) -> Json:
    fixed(f"test_added_{len(TOOLS)}", says("This tool was added."))
    await CHANGES.publish(ToolsListChanged())
    return says("Announced.")


@tool("test_trigger_prompt_change")
async def announces_prompts(context: Context, call: Call) -> Json:
    await CHANGES.publish(PromptsListChanged())
    return says("Announced.")
