"""Seamgate as middleware for LangChain's `create_agent`, and for LangGraph's `ToolNode`."""

import asyncio
import hashlib
import json
import time
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace
from typing import Annotated, Any, NotRequired

from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse
from langchain.agents.middleware.types import ExtendedModelResponse, PrivateStateAttr
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.config import get_config
from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.pregel import Pregel
from langgraph.types import Command, Interrupt, StateSnapshot, interrupt
from pydantic import BaseModel, ValidationError

from ._arguments import Arguments
from ._caller import Caller, caller
from ._errors import DidNotHappen, GateError, Paused, Ungovernable
from ._gate import Args, AsyncGate, Errors, Gate, Reported, deadline_after, execute, execute_async
from ._json import as_text, unmarked
from ._langchain_caller import STATE_KEY, acting_for, read_pause, read_pause_async
from ._langchain_history import is_abandoned, is_new_turn, with_missing_results
from ._langchain_model import Watcher, is_truncated, refuse_hosted, watched, with_truncation
from ._langchain_tool import returning_json, schema_of
from ._models import CUT_OFF, ModelSeams, Reply, Request, Text, parsed, withheld
from ._results import Permit, Result

__all__ = ["SeamgateMiddleware", "ThreadFinished", "UnknownThread", "aresume", "resume"]

Output = ToolMessage | Command[Any]


class ThreadFinished(LookupError):
    """There is nothing to resume: the thread has run to its end, perhaps in another worker."""


class UnknownThread(LookupError):
    """The checkpointer has no such thread."""


class _State(AgentState[Any]):
    # Private, so that whoever writes the graph's input cannot name a principal.
    seamgate_caller: NotRequired[Annotated[dict[str, str | None] | None, PrivateStateAttr]]


class SeamgateMiddleware(AgentMiddleware[Any, Any]):
    """List it last, so that no other middleware stands between it and the tool or the model."""

    state_schema = _State

    def __init__(self, gate: Gate, *, did_not_happen: Errors = ()) -> None:
        super().__init__()
        self._gate, self._harmless, self._seams = gate, did_not_happen, ModelSeams(gate)
        # A resumed node starts again, and a new reply would not be the one that was approved.
        self._held: dict[str, tuple[list[AnyMessage], ModelResponse[Any]]] = {}

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Output]
    ) -> Output:
        if (refusal := _Call(request).refusal()) is not None:
            return refusal
        with acting_for(read_pause(), request.state):
            while True:
                call = _Call(request)
                try:
                    result = self._gate.admit(call.name, call.args, id=call.identity())
                    if isinstance(result, Permit):
                        result = execute(
                            self._gate, result, call.by(handler), self._harmless, (GraphBubbleUp,)
                        )
                except GateError as error:
                    self._suspend("unreachable", str(error))
                    continue
                if result.status != "paused":
                    return call.release(result)
                self._suspend("paused", result.message, result.approval)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Output]]
    ) -> Output:
        if (refusal := _Call(request).refusal()) is not None:
            return refusal
        with acting_for(await read_pause_async(), request.state):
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
                    self._suspend("unreachable", str(error))
                    continue
                if result.status != "paused":
                    return call.release(result)
                self._suspend("paused", result.message, result.approval)

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ExtendedModelResponse[Any]:
        with acting_for(read_pause(), _same_turn(request)):
            held = self._held.pop(_task(), None)
            if held is None:
                judged, masked = self._until_approved(lambda: self._before(request))
                with watched() as watcher:
                    held = masked, _noting_cuts(handler(judged), watcher)
            return self._release(request, *held)

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ExtendedModelResponse[Any]:
        with acting_for(await read_pause_async(), _same_turn(request)):
            held = self._held.pop(_task(), None)
            if held is None:
                judged, masked = await asyncio.to_thread(self._until_approved, lambda: self._before(request))
                with watched() as watcher:
                    held = masked, _noting_cuts(await handler(judged), watcher)
            return await asyncio.to_thread(self._release, request, *held)

    def _suspend(self, status: str, message: str, approval: str | None = None) -> None:
        """Returns once the graph is resumed. With what value does not matter: only the gate approves."""
        interrupt(
            {"seamgate": status, "message": message, "approval": approval} | self._gate._caller()._asdict()
        )

    def _until_approved(self, ask: Callable[[], Any]) -> Any:
        while True:
            try:
                return ask()
            except Paused as pause:
                self._suspend("paused", str(pause), pause.approval)

    def _before(self, request: ModelRequest[Any]) -> tuple[ModelRequest[Any], list[AnyMessage]]:
        refuse_hosted(request.model, request.model_settings)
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
        judged, changed = self._seams.before(
            _name(request),
            asked,
            list(_texts(request.messages)),
            new_turn=is_abandoned(request.state["messages"]),
        )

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
            messages=with_missing_results(messages),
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
                self._until_approved(lambda: self._after(_name(request), each))  # noqa: B023
                if isinstance(each, AIMessage)
                else each
                for each in response.result
            ]
        except GraphBubbleUp:
            self._held[_task()] = masked, response
            raise
        if response.structured_response is not None and result != response.result:
            raise Ungovernable("policy masked a reply whose structured response had already been parsed")
        update: Args = {"messages": masked} if masked else {}
        if (record := self._caller_record(result)) != request.state.get(STATE_KEY):
            update[STATE_KEY] = record
        return ExtendedModelResponse(
            replace(response, result=result), Command(update=update) if update else None
        )

    def _caller_record(self, result: list[Any]) -> Args | None:
        """Whom the rest of this turn is for. Nothing if the turn is over, or any worker would assume the same."""
        asking = self._gate._caller()
        thread = get_config()["configurable"].get("thread_id")
        goes_on = any(isinstance(each, AIMessage) and each.tool_calls for each in result)
        return asking._asdict() if goes_on and thread and asking != Caller(None, str(thread)) else None

    def _after(self, model: str, message: AIMessage) -> AIMessage:
        blocks = message.content_blocks
        thinking = "".join(block.get("reasoning", "") for block in blocks if block["type"] == "reasoning")
        asked = [(call["name"], parsed(json.dumps(call["args"]))) for call in message.tool_calls]
        said = Reply(str(message.text), thinking, asked)
        usage = message.usage_metadata
        tokens = (usage["input_tokens"], usage["output_tokens"]) if usage else (0, 0)
        judged = self._seams.after(model, said, tokens, truncated=is_truncated(message))
        if judged == said:
            return message
        calls = [
            {**call, "name": name, "args": json.loads(args) if isinstance(args, str) else args}
            for call, (name, args) in zip(message.tool_calls, judged.calls, strict=True)
        ]
        # The provider's own blocks and fields repeat what was masked.
        rebuilt = AIMessage(
            judged.text, tool_calls=calls, id=message.id, name=message.name, usage_metadata=usage
        )
        return with_truncation(rebuilt) if is_truncated(message) else rebuilt


def resume(
    graph: Pregel[Any, Any, Any, Any], config: RunnableConfig, gate: Gate, *, timeout: float | None = None
) -> Any:
    """Waits until the thread's requests are answered, and resumes it for whom it was paused.

    Returns what `invoke` does. That has an `__interrupt__` if the thread pauses again, or if a request is
    still pending after `timeout` seconds. Raises a `LookupError` if the gate has not paused the thread.
    """
    deadline = deadline_after(timeout)
    pauses = _pauses(graph.get_state(config))
    for pause in pauses:
        if pause.value["approval"]:
            gate.wait_for_approval(pause.value["approval"], max(deadline - time.monotonic(), 0))
    with caller(pauses[0].value.get("principal"), session=pauses[0].value.get("session")):
        return graph.invoke(Command(resume={pause.id: True for pause in pauses}), config)


async def aresume(
    graph: Pregel[Any, Any, Any, Any], config: RunnableConfig, gate: Gate, *, timeout: float | None = None
) -> Any:
    """`resume` for asyncio."""
    deadline = deadline_after(timeout)
    pauses = _pauses(await graph.aget_state(config))
    for pause in pauses:
        if pause.value["approval"]:
            await AsyncGate(gate).wait_for_approval(
                pause.value["approval"], max(deadline - time.monotonic(), 0)
            )
    with caller(pauses[0].value.get("principal"), session=pauses[0].value.get("session")):
        return await graph.ainvoke(Command(resume={pause.id: True for pause in pauses}), config)


def _pauses(state: StateSnapshot) -> list[Interrupt]:
    """The gate's interrupts. The application's own are not ours to answer."""
    if state.created_at is None:
        raise UnknownThread("there is no such thread; check its thread_id and the checkpointer")
    if not state.tasks:
        raise ThreadFinished("this thread has finished; its result is in graph.get_state(config).values")
    ours = [each for each in state.interrupts if isinstance(each.value, dict) and "seamgate" in each.value]
    if not ours:
        raise LookupError(
            "the gate has not paused this thread; it is running, was stopped, or has an interrupt of your own"
        )
    return ours


class _Call:
    """One attempt at a tool call."""

    def __init__(self, request: ToolCallRequest) -> None:
        self._request = request
        schema = {} if request.tool is None else schema_of(request.tool)
        self._arguments = Arguments(request.tool_call["args"], schema)
        self.name, self.args = request.tool_call["name"], self._arguments.shown
        self._id = request.tool_call["id"]
        self._output: Output | None = None
        self._text = ""

    def refusal(self) -> ToolMessage | None:
        """The answer to a call from a reply that was cut off, whose arguments LangChain has guessed at."""
        for message in reversed(self._messages()):
            if isinstance(message, AIMessage) and any(call["id"] == self._id for call in message.tool_calls):
                if not is_truncated(message):
                    break
                return ToolMessage(CUT_OFF, tool_call_id=self._id, name=self.name, status="error")
        return None

    def _messages(self) -> list[Any]:
        state = self._request.state
        messages = state.get("messages", []) if isinstance(state, dict) else getattr(state, "messages", state)
        return messages if isinstance(messages, list) else []

    def identity(self) -> str:
        """The message that the model was answering, and the call's position in its answer.

        Providers reuse call ids. A task's id is lost with a checkpoint that was not yet written,
        and the model is then asked again, but about the same message.
        """
        messages, info = self._messages(), self._request.runtime.execution_info
        assert info, "a tool call is always part of a task"
        place: list[object] = [info.task_id, self._id]
        if info.thread_id is not None:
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
        request = self._request.override(
            tool_call={**self._request.tool_call, "args": self._arguments.to_run(args)}
        )
        return request if request.tool is None else request.override(tool=returning_json(request.tool))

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
                schema.model_validate(self._arguments.to_run(args))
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
        if output is None or not result or not f"\n{result.message}".endswith(f"\n{unmarked(self._text)}"):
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


def _same_turn(request: ModelRequest[Any]) -> object:
    """The state, unless a new message has come: that is for whoever sent it."""
    return None if is_new_turn(request.state["messages"]) else request.state


def _noting_cuts(response: ModelResponse[Any], watcher: Watcher) -> ModelResponse[Any]:
    result = [
        with_truncation(each) if isinstance(each, AIMessage) and watcher.saw_cut(each) else each
        for each in response.result
    ]
    return replace(response, result=result)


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
