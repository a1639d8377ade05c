"""Seamgate as middleware for LangChain's `create_agent`, and for LangGraph's `ToolNode`."""

import asyncio
import hashlib
import json
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain.agents.middleware.types import ExtendedModelResponse
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.tools import BaseTool
from langgraph.config import get_config
from langgraph.constants import TAG_NOSTREAM
from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command, interrupt
from pydantic import BaseModel, ValidationError

from ._caller import default_session
from ._errors import DidNotHappen, GateError, Paused, Ungovernable
from ._gate import Args, AsyncGate, Errors, Gate, Reported, as_text, execute, execute_async
from ._models import ModelSeams, Reply, Request, Text, parsed, withheld
from ._results import Permit, Result

__all__ = ["SeamgateMiddleware"]

Output = ToolMessage | Command[Any]


class SeamgateMiddleware(AgentMiddleware[Any, Any]):
    """List it last, so that no other middleware stands between it and the tool or the model."""

    def __init__(self, gate: Gate, *, did_not_happen: Errors = ()) -> None:
        super().__init__()
        self._gate, self._harmless, self._seams = gate, did_not_happen, ModelSeams(gate)
        # A resumed node starts again, and a new reply would not be the one that was approved.
        self._held: dict[str, tuple[list[AnyMessage], ModelResponse[Any]]] = {}

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Output]
    ) -> Output:
        with default_session(_thread()):
            while True:
                call = _Call(request)
                try:
                    result = self._gate.admit(call.name, call.args, id=call.identity())
                    if isinstance(result, Permit):
                        result = execute(
                            self._gate, result, call.by(handler), self._harmless, (GraphBubbleUp,)
                        )
                except GateError as error:
                    _suspend("unreachable", str(error))
                    continue
                if result.status != "paused":
                    return call.release(result)
                _suspend("paused", result.message, result.approval)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Output]]
    ) -> Output:
        with default_session(_thread()):
            while True:
                call = _Call(request)
                try:
                    result = await AsyncGate(self._gate).admit(call.name, call.args, id=call.identity())
                    if isinstance(result, Permit):
                        run = call.by_async(handler)
                        result = await execute_async(
                            self._gate, result, run, self._harmless, (GraphBubbleUp,)
                        )
                except GateError as error:
                    _suspend("unreachable", str(error))
                    continue
                if result.status != "paused":
                    return call.release(result)
                _suspend("paused", result.message, result.approval)

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ExtendedModelResponse[Any]:
        held = self._held.pop(_task(), None)
        if held is None:
            judged, masked = _until_approved(lambda: self._before(request))
            held = masked, handler(judged)
        return self._release(request, *held)

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ExtendedModelResponse[Any]:
        held = self._held.pop(_task(), None)
        if held is None:
            judged, masked = await asyncio.to_thread(_until_approved, lambda: self._before(request))
            held = masked, await handler(judged)
        return await asyncio.to_thread(self._release, request, *held)

    def _before(self, request: ModelRequest[Any]) -> tuple[ModelRequest[Any], list[AnyMessage]]:
        tools = []
        for tool in request.tools:
            if not isinstance(tool, BaseTool):
                raise Ungovernable.tool(tool.get("name") or tool.get("type"))
            tools.append(tool)
        settings = dict(request.model_settings)
        temperature, most = (
            settings.get(name, getattr(request.model, name, None)) for name in ("temperature", "max_tokens")
        )
        asked = Request(request.system_prompt or "", [tool.name for tool in tools], temperature, most)
        judged, changed = self._seams.before(_name(request), asked, list(_texts(request.messages)))

        messages = list(request.messages)
        for text in changed:
            messages[text.place] = _with_text(messages[text.place], text.text)
        if judged.temperature != temperature:
            settings["temperature"] = judged.temperature
        if judged.max_output_tokens != most:
            settings["max_tokens"] = judged.max_output_tokens
        if judged.system != asked.system:
            request = request.override(system_message=SystemMessage(judged.system))
        request = request.override(
            # Tokens would otherwise reach the caller's stream before `after_model` has seen them.
            model=request.model.model_copy(update={"tags": [*(request.model.tags or []), TAG_NOSTREAM]}),
            messages=messages,
            tools=[tool for tool in tools if tool.name in judged.tools],
            model_settings=settings,
        )
        stored = {message.id for message in request.state["messages"]}
        return request, [messages[text.place] for text in changed if messages[text.place].id in stored]

    def _release(
        self, request: ModelRequest[Any], masked: list[AnyMessage], response: ModelResponse[Any]
    ) -> ExtendedModelResponse[Any]:
        try:
            result = [
                _until_approved(lambda: self._after(_name(request), each))  # noqa: B023
                if isinstance(each, AIMessage)
                else each
                for each in response.result
            ]
        except GraphBubbleUp:
            self._held[_task()] = masked, response
            raise
        if response.structured_response is not None and result != response.result:
            raise Ungovernable("policy masked a reply whose structured response had already been parsed")
        update: Command[Any] | None = Command(update={"messages": masked}) if masked else None
        return ExtendedModelResponse(replace(response, result=result), update)

    def _after(self, model: str, message: AIMessage) -> AIMessage:
        blocks = message.content_blocks
        thinking = "".join(block.get("reasoning", "") for block in blocks if block["type"] == "reasoning")
        asked = [(call["name"], parsed(json.dumps(call["args"]))) for call in message.tool_calls]
        said = Reply(str(message.text), thinking, asked)
        usage = message.usage_metadata
        tokens = (usage["input_tokens"], usage["output_tokens"]) if usage else (0, 0)
        judged = self._seams.after(model, said, tokens)
        if judged == said:
            return message
        calls = [
            {**call, "name": name, "args": json.loads(args) if isinstance(args, str) else args}
            for call, (name, args) in zip(message.tool_calls, judged.calls, strict=True)
        ]
        # The provider's own blocks and fields repeat what was masked.
        return AIMessage(
            judged.text, tool_calls=calls, id=message.id, name=message.name, usage_metadata=usage
        )


class _Call:
    """One attempt at a tool call."""

    def __init__(self, request: ToolCallRequest) -> None:
        self._request = request
        self.name, self.args = request.tool_call["name"], request.tool_call["args"]
        self._id = request.tool_call["id"]
        self._output: Output | None = None
        self._text = ""

    def identity(self) -> str:
        """The message that the model was answering, and the call's position in its answer.

        Providers reuse call ids. A task's id is lost with a checkpoint that was not yet written,
        and the model is then asked again, but about the same message.
        """
        state, info = self._request.state, self._request.runtime.execution_info
        assert info, "a tool call is always part of a task"
        messages = state.get("messages", []) if isinstance(state, dict) else getattr(state, "messages", state)
        place: list[object] = [info.task_id, self._id]
        if info.thread_id is not None and isinstance(messages, list):
            for answered, reply in zip(messages, messages[1:], strict=False):  # noqa: RUF007
                ids = [call["id"] for call in getattr(reply, "tool_calls", [])]
                if self._id in ids and getattr(answered, "id", None):
                    place = [info.checkpoint_ns.rpartition("|")[0], answered.id, ids.index(self._id)]
        return hashlib.sha256(json.dumps([str(info.thread_id), *place]).encode()).hexdigest()

    def by(self, handler: Callable[[ToolCallRequest], Output]) -> Callable[[Args], str]:
        return lambda args: self._read(args, handler(self._with(args)))

    def by_async(
        self, handler: Callable[[ToolCallRequest], Awaitable[Output]]
    ) -> Callable[[Args], Awaitable[str]]:
        async def run(args: Args) -> str:
            return self._read(args, await handler(self._with(args)))

        return run

    def _with(self, args: Args) -> ToolCallRequest:
        return self._request.override(tool_call={**self._request.tool_call, "args": args})

    def _read(self, args: Args, output: Output) -> str:
        if isinstance(output, list):
            raise Ungovernable(f"{self.name} returned a list of commands; return one Command")
        found = [output] if isinstance(output, ToolMessage) else filter(self._is_answer, _updates(output))
        message = next(iter(found), None)
        self._output, self._text = output, "" if message is None else as_text(_content(message))
        if message is not None and message.status == "error":
            raise Reported(self._text) if self._could_run(args) else DidNotHappen(self._text)
        return self._text

    def _could_run(self, args: Args) -> bool:
        if self._request.tool is None:
            return False
        schema = self._request.tool.tool_call_schema
        try:
            if isinstance(schema, type) and issubclass(schema, BaseModel):
                schema.model_validate(args)
        except ValidationError:
            return False
        return True

    def _is_answer(self, message: object) -> bool:
        return isinstance(message, ToolMessage) and message.tool_call_id == self._id

    def release(self, result: Result) -> Output:
        status = "success" if result else "error"
        message = ToolMessage(result.message, tool_call_id=self._id, name=self.name, status=status)
        output = self._output
        # An artifact or a state update may repeat whatever was masked or withheld.
        # A line that the gate puts before the text, about an edit, hides nothing.
        if output is None or not result or not f"\n{result.message}".endswith(f"\n{self._text}"):
            return message
        if isinstance(output, ToolMessage):
            return message.model_copy(update={"artifact": output.artifact})
        if not _updates(output):
            return output
        assert isinstance(output.update, dict)
        messages = [message if self._is_answer(each) else each for each in _updates(output)]
        return replace(output, update={**output.update, "messages": messages})


def _updates(command: Command[Any]) -> list[Any]:
    if command.update is None:
        return []
    if not isinstance(command.update, dict):
        raise Ungovernable("a tool's Command must give its update as a dict")
    return list(command.update.get("messages", []))


def _suspend(status: str, message: str, approval: str | None = None) -> None:
    """Returns once the graph is resumed. With what value does not matter: only the gate approves."""
    interrupt({"seamgate": status, "message": message, "approval": approval})


def _until_approved(ask: Callable[[], Any]) -> Any:
    with default_session(_thread()):
        while True:
            try:
                return ask()
            except Paused as pause:
                _suspend("paused", str(pause), pause.approval)


def _thread() -> object:
    return get_config()["configurable"].get("thread_id")


def _task() -> str:
    return str(get_config()["configurable"]["checkpoint_ns"])


def _name(request: ModelRequest[Any]) -> str:
    model = request.model
    return str(getattr(model, "model_name", None) or getattr(model, "model", None) or type(model).__name__)


def _is_text(block: str | dict[Any, Any]) -> bool:
    return isinstance(block, str) or block.get("type") == "text"


def _content(message: ToolMessage) -> str:
    blocks = [message.content] if isinstance(message.content, str) else message.content
    return "\n".join(
        each if isinstance(each, str) else each["text"] if _is_text(each) else withheld(each.get("type"))
        for each in blocks
    )


def _texts(messages: list[AnyMessage]) -> Iterator[Text]:
    last = max((at for at, message in enumerate(messages) if isinstance(message, AIMessage)), default=-1)
    for at, message in enumerate(messages):
        if not isinstance(message, AIMessage):
            # A summary poses as the user, but may quote any tool.
            is_users = isinstance(message, HumanMessage) and "lc_source" not in message.additional_kwargs
            tool = message.name if isinstance(message, ToolMessage) else None
            yield Text("user" if is_users else "tool", str(message.text), at, tool, answered=at < last)


def _with_text(message: AnyMessage, text: str) -> AnyMessage:
    rest = [] if isinstance(message.content, str) else [b for b in message.content if not _is_text(b)]
    return message.model_copy(update={"content": [{"type": "text", "text": text}, *rest] if rest else text})
