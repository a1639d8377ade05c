"""The model seams in the OpenAI Agents SDK, whose hooks have no vote: a model that wraps another."""

import asyncio
import copy
import dataclasses
import inspect
import json
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from agents import Model, ModelResponse, Tool
from agents.items import TResponseOutputItem, TResponseStreamEvent
from openai.types.responses import ResponseOutputMessage, ResponseOutputText

from ._errors import Ungovernable
from ._gate import Args
from ._hosted import refuse_hosted_tools
from ._models import ModelSeams, Reply, Request, Text, parsed
from ._openai_stream import replay

_SIGNATURE = inspect.signature(Model.get_response)


class GovernedModel(Model):
    def __init__(
        self, inner: Model, seams: ModelSeams, is_governed: Callable[[Tool], bool], given: str | Model | None
    ) -> None:
        # What the agent had as its model, which decides its default settings.
        self.given = given
        self.inner, self._seams, self._is_governed = inner, seams, is_governed
        self.model = str(getattr(inner, "model", None) or type(inner).__name__)
        # Settings, retries and cleaning up stay the wrapped model's business.
        for name, member in vars(Model).items():
            if inspect.isfunction(member) and name not in Model.__abstractmethods__:
                setattr(self, name, getattr(inner, name))

    async def get_response(self, *args: Any, **kwargs: Any) -> ModelResponse:
        response = await self.inner.get_response(**await asyncio.to_thread(self._before, args, kwargs))
        output = await asyncio.to_thread(self._after, response.output, response.usage, False)
        return response if output is None else dataclasses.replace(response, output=output)

    async def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[TResponseStreamEvent]:
        request = await asyncio.to_thread(self._before, args, kwargs)
        events = [event async for event in self.inner.stream_response(**request)]
        for end in events:
            if end.type == "response.completed" or end.type == "response.incomplete":
                cut = end.type == "response.incomplete"
                output = await asyncio.to_thread(self._after, end.response.output, end.response.usage, cut)
                if output is not None:
                    response = end.response.model_copy(update={"output": output})
                    events = replay(end.model_copy(update={"response": response}))
                break
        else:
            events = [event for event in events if event.type in ("error", "response.failed")]
        for event in events:
            yield event

    def _before(self, args: tuple[Any, ...], kwargs: Args) -> Args:
        request = dict(_SIGNATURE.bind(self, *args, **kwargs).arguments)
        del request["self"]
        tools, settings, given = request["tools"], request["model_settings"], request["input"]
        if not all(map(self._is_governed, tools)):
            raise Ungovernable("this agent is a clone of a governed one; call govern() on it too")
        if request.get("prompt"):
            raise Ungovernable("a stored prompt may hold hosted tools; give the agent instructions instead")
        refuse_hosted_tools(vars(settings))
        items = [{"role": "user", "content": given}] if isinstance(given, str) else copy.deepcopy(given)
        system, names = request["system_instructions"] or "", [tool.name for tool in tools]
        asked = Request(system, names, settings.temperature, settings.max_tokens)
        judged, changed = self._seams.before(
            self.model, asked, list(_texts(items)), new_turn=_is_abandoned(items)
        )
        for text in changed:
            holder, key = text.place
            holder[key] = text.text
        if (judged.temperature, judged.max_output_tokens) != (settings.temperature, settings.max_tokens):
            settings = dataclasses.replace(
                settings, temperature=judged.temperature, max_tokens=judged.max_output_tokens
            )
        return request | {
            "system_instructions": judged.system or None,
            "input": items if changed else given,
            "tools": [tool for tool in tools if tool.name in judged.tools],
            "model_settings": settings,
        }

    def _after(
        self, output: list[TResponseOutputItem], usage: Any, cut: bool
    ) -> list[TResponseOutputItem] | None:
        """The output to use instead, if policy changed it."""
        messages = [item for item in output if item.type == "message"]
        calls = [item for item in output if item.type == "function_call"]
        thoughts = [item for item in output if item.type == "reasoning"]
        truncated = cut or any(getattr(item, "status", None) == "incomplete" for item in output)
        for call in calls:
            if truncated and not call.arguments:
                # No text would be read as `{}`, and run. The gate denies this.
                call.arguments = "{"
        said = Reply(
            "".join(p.text if p.type == "output_text" else p.refusal for m in messages for p in m.content),
            "".join(
                part.text for item in thoughts for part in list[Any]([*item.summary, *(item.content or [])])
            ),
            [(call.name, parsed(call.arguments)) for call in calls],
        )
        tokens = (usage.input_tokens, usage.output_tokens) if usage else (0, 0)
        judged = self._seams.after(self.model, said, tokens, truncated=truncated)
        if judged == said:
            return None
        kept: list[TResponseOutputItem] = [
            item
            if judged.thinking == said.thinking
            else item.model_copy(update={"summary": [], "content": None})
            for item in thoughts
        ]
        if messages:
            text = ResponseOutputText(type="output_text", text=judged.text, annotations=[])
            message: ResponseOutputMessage = messages[0].model_copy(update={"content": [text]})
            kept.append(message)
        for call, (name, args) in zip(calls, judged.calls, strict=True):
            arguments = args if isinstance(args, str) else json.dumps(args)
            kept.append(call.model_copy(update={"name": name, "arguments": arguments}))
        return kept


def _is_abandoned(items: list[Any]) -> bool:
    """Whether the user has written again although a call of the last reply has no result."""
    waiting: set[str | None] = set()
    wrote = False
    for item in items:
        if item.get("role") == "assistant" or item.get("type") == "function_call":
            if wrote:
                waiting, wrote = set(), False
            if "call_id" in item:
                waiting.add(item["call_id"])
        elif item.get("role") == "user":
            wrote = True
        else:
            waiting.discard(item.get("call_id"))
    return wrote and bool(waiting)


def _texts(items: list[Any]) -> Iterator[Text]:
    def is_reply(item: Args) -> bool:
        return item.get("role") == "assistant" or item.get("type") == "function_call"

    last = max((at for at, item in enumerate(items) if is_reply(item)), default=-1)
    tools = {}
    for at, item in enumerate(items):
        if is_reply(item):
            tools[item.get("call_id")] = item.get("name")
            continue
        key = "content" if "role" in item else "output"
        value = item.get(key)
        parts = value if isinstance(value, list) else []
        places = [(item, key)] if isinstance(value, str) else [(p, "text") for p in parts if "text" in p]
        role = "user" if item.get("role") == "user" else "tool"
        for holder, name in places:
            yield Text(role, holder[name], (holder, name), tools.get(item.get("call_id")), at < last)
