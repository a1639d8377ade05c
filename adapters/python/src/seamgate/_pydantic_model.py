"""The model seams in Pydantic AI: a model that wraps whichever one serves a request."""

import asyncio
import json
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import AbstractContextManager, asynccontextmanager
from dataclasses import replace
from typing import Any, cast

from pydantic_ai import RunContext
from pydantic_ai.messages import (
    InstructionBaselinePart,
    InstructionDeltaPart,
    InstructionPart,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    ModelResponsePart,
    RetryFeedbackPart,
    SystemPromptPart,
    TextContent,
    TextPart,
    ThinkingPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models import CompletedStreamedResponse, Model, ModelRequestParameters, StreamedResponse
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings
from pydantic_ai.usage import RequestUsage

from ._errors import Ungovernable
from ._hosted import refuse_hosted_tools
from ._json import as_text
from ._models import ModelSeams, Reply, Request, Text, is_cut, parsed

Sent = tuple[list[ModelMessage], ModelSettings | None, ModelRequestParameters]

_SYSTEM_PARTS = (SystemPromptPart, InstructionDeltaPart, InstructionBaselinePart)


class GovernedModel(WrapperModel):
    def __init__(
        self, wrapped: Model, seams: ModelSeams, acting: Callable[[], AbstractContextManager[None]]
    ) -> None:
        super().__init__(wrapped)
        self._seams, self._acting = seams, acting

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        sent = await asyncio.to_thread(self._before, messages, model_settings, model_request_parameters)
        return await asyncio.to_thread(self._after, await self.wrapped.request(*sent))

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncGenerator[StreamedResponse]:
        sent = await asyncio.to_thread(self._before, messages, model_settings, model_request_parameters)
        async with self.wrapped.request_stream(*sent, run_context) as stream:
            # Nothing is passed on until the reply is whole and judged.
            async for _ in stream:
                pass
        judged = await asyncio.to_thread(self._after, stream.get())
        yield CompletedStreamedResponse(
            judged, model_request_parameters=stream.model_request_parameters, replay_events=True
        )

    async def count_tokens(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> RequestUsage:
        # Counting sends the provider the whole request too.
        sent = await asyncio.to_thread(self._before, messages, model_settings, model_request_parameters)
        return await self.wrapped.count_tokens(*sent)

    def _before(
        self, messages: list[ModelMessage], settings: ModelSettings | None, parameters: ModelRequestParameters
    ) -> Sent:
        effective: dict[str, Any] = {**(self.settings or {}), **(settings or {})}
        refuse_hosted_tools(effective)
        for native in parameters.native_tools:
            raise Ungovernable.tool(native.kind)
        for tool in parameters.function_tools:
            if tool.kind == "external":
                raise Ungovernable.tool(tool.name)
        names = [tool.name for tool in parameters.function_tools]
        asked = Request(
            _system(messages, parameters), names, effective.get("temperature"), effective.get("max_tokens")
        )
        with self._acting():
            judged, changed = self._seams.before(
                self.model_name, asked, list(_texts(messages)), new_turn=_is_abandoned(messages)
            )

        messages = list(messages)
        for text in changed:
            _set_text(messages, text)
        if judged.system != asked.system:
            messages = [_without_system(message) for message in messages]
            parameters = replace(parameters, instruction_parts=[InstructionPart(judged.system)])
        if judged.tools != names:
            kept = [tool for tool in parameters.function_tools if tool.name in judged.tools]
            parameters = replace(parameters, function_tools=kept)
        edits = {"temperature": judged.temperature, "max_tokens": judged.max_output_tokens}
        edits = {name: value for name, value in edits.items() if value != effective.get(name)}
        return messages, cast(ModelSettings, {**(settings or {}), **edits}) if edits else settings, parameters

    def _after(self, response: ModelResponse) -> ModelResponse:
        calls: list[Any] = response.tool_calls
        thoughts = [part for part in response.parts if isinstance(part, ThinkingPart)]
        said = Reply(
            "".join(part.content for part in response.parts if isinstance(part, TextPart)),
            "".join(part.content for part in thoughts),
            [(call.tool_name, parsed(arguments_text(call.args))) for call in calls],
        )
        tokens = response.usage.input_tokens, response.usage.output_tokens
        with self._acting():
            judged = self._seams.after(
                self.model_name, said, tokens, truncated=is_cut(response.finish_reason)
            )
        if judged == said:
            return response
        # Built afresh, since citations and the provider's details repeat what was masked.
        parts: list[ModelResponsePart] = list(thoughts) if judged.thinking == said.thinking else []
        if judged.text:
            parts.append(TextPart(judged.text))
        for call, (name, args) in zip(calls, judged.calls, strict=True):
            parts.append(replace(call, tool_name=name, args=args))
        return replace(response, parts=parts, provider_details=None)


def arguments_text(args: str | dict[str, Any] | None) -> str:
    return args if isinstance(args, str) and args else json.dumps(args or {})


def _system(messages: list[ModelMessage], parameters: ModelRequestParameters) -> str:
    parts = [p for m in messages for p in m.parts if isinstance(p, SystemPromptPart | InstructionDeltaPart)]
    texts = [part.content for part in parts] + [part.content for part in parameters.instruction_parts or []]
    return "\n\n".join(filter(None, texts))


def _without_system(message: ModelMessage) -> ModelMessage:
    if isinstance(message, ModelResponse):
        return message
    parts = [part for part in message.parts if not isinstance(part, _SYSTEM_PARTS)]
    return replace(message, parts=parts, instructions=None)


def _last_reply(messages: list[ModelMessage]) -> int:
    return max((at for at, each in enumerate(messages) if isinstance(each, ModelResponse)), default=-1)


def _is_abandoned(messages: list[ModelMessage]) -> bool:
    """Whether the user has written again, and a call of the last reply was closed without the gate's answer."""
    since = [part for message in messages[_last_reply(messages) + 1 :] for part in message.parts]
    return any(isinstance(part, UserPromptPart) for part in since) and any(
        isinstance(part, ToolReturnPart) and part.outcome in ("denied", "interrupted") for part in since
    )


def _texts(messages: list[ModelMessage]) -> Iterator[Text]:
    """Each text's place is its message, its part and, in a prompt that has several, its item."""
    last = _last_reply(messages)
    for at, message in enumerate(messages):
        for index, part in enumerate(message.parts):
            if isinstance(part, ToolReturnPart):
                yield Text("tool", as_text(part.content), (at, index, None), part.tool_name, at < last)
            elif isinstance(part, RetryFeedbackPart):
                yield Text("tool", as_text(part.content), (at, index, None), answered=at < last)
            elif isinstance(part, UserPromptPart) and isinstance(part.content, str):
                yield Text("user", part.content, (at, index, None), answered=at < last)
            elif isinstance(part, UserPromptPart):
                for item, each in enumerate(part.content):
                    if isinstance(text := getattr(each, "content", each), str):
                        yield Text("user", text, (at, index, item), answered=at < last)


def _set_text(messages: list[ModelMessage], text: Text) -> None:
    at, index, item = text.place
    message = cast(ModelRequest, messages[at])
    parts: list[Any] = list(message.parts)
    content: Any = text.text
    if item is not None:
        content = list(parts[index].content)
        content[item] = TextContent(text.text)
    parts[index] = replace(parts[index], content=content)
    messages[at] = replace(message, parts=parts)
