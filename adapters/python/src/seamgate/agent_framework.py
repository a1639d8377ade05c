"""Seamgate as middleware for Microsoft Agent Framework."""

import asyncio
import inspect
import json
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from agent_framework import (
    AgentSession,
    ChatContext,
    ChatMiddleware,
    ChatResponse,
    ChatResponseUpdate,
    Content,
    FunctionInvocationContext,
    FunctionMiddleware,
    FunctionTool,
    Message,
    MiddlewareFailure,
    MiddlewareTermination,
    ResponseStream,
)

# The framework has no public way to tell that a tool did not start, to ask for approval twice, or to
# drop a raw result.
from agent_framework._tools import (
    _APPROVED_ARGUMENTS_CONTEXT_KEY,
    _FUNCTION_RESULT_CARRIER_CONTEXT_KEY,
    _FunctionArgumentsChangedAfterApproval,
    _FunctionArgumentValidationError,
    _replacement_approval_request,
)
from agent_framework.exceptions import UserInputRequiredException
from pydantic_core import to_jsonable_python

from ._caller import default_session, remembered
from ._errors import SeamgateError, Ungovernable
from ._gate import Args, AsyncGate, Errors, Gate, execute_async
from ._hosted import refuse_hosted_tools
from ._json import as_text, joined
from ._models import CUT_OFF, ModelSeams, Reply, Request, Text, is_cut, is_json, parsed, withheld
from ._results import Permit, Result

__all__ = ["middleware"]

Next = Callable[[], Awaitable[None]]

# In the session's state, from a pause to the end of its turn: whom the turn is for, and which calls wait.
_STATE_KEY = "seamgate"
# Starts the id of a call that was cut off. The id is all that goes with a call from the reply to the tool.
_CUT_PREFIX = "seamgate-cut-"

_NOT_STARTED = (_FunctionArgumentValidationError, _FunctionArgumentsChangedAfterApproval)
_SIGNALS = (
    MiddlewareFailure,
    MiddlewareTermination,
    UserInputRequiredException,
    _FunctionArgumentsChangedAfterApproval,
)


def middleware(gate: Gate, *, did_not_happen: Errors = ()) -> list[ChatMiddleware | FunctionMiddleware]:
    """List these last, so that no other middleware stands between them and the tool or the model."""
    return [_Model(gate), _Tools(gate, did_not_happen)]


class _Tools(FunctionMiddleware):
    def __init__(self, gate: Gate, did_not_happen: Errors) -> None:
        self._gate, self._harmless = gate, (*did_not_happen, *_NOT_STARTED)

    async def process(self, context: FunctionInvocationContext, call_next: Next) -> None:
        asked = to_jsonable_python(context.arguments)
        omitted = {name: each for name, each in _defaults(context.function).items() if name not in asked}
        # Unlike the provider's call id, this is unique, and is kept while the call waits for approval.
        identity = context.metadata.get("function_call_occurrence_id")
        if identity and identity.startswith(_CUT_PREFIX):
            context.result = CUT_OFF
            return

        # The framework's own parser gives the repr of a dataclass or a database row.
        if context.function.result_parser is None:
            context.function.result_parser = _parse_result

        async def run(args: Args) -> str:
            # A default that the gate left alone is the function's own object.
            args = {name: each for name, each in args.items() if name not in omitted or each != omitted[name]}
            if args != asked:
                context.arguments = args
                answer = context.metadata.get("approval_response")
                # Resuming our own pause is no one's consent to the original arguments.
                if answer and "seamgate" in answer.function_call.additional_properties:
                    context.metadata.pop(_APPROVED_ARGUMENTS_CONTEXT_KEY, None)
            try:
                await call_next()
                return _text(context.result)
            finally:
                context.result = None
                # An MCP server's raw answer, which the framework would store beside the result.
                context.metadata.pop(_FUNCTION_RESULT_CARRIER_CONTEXT_KEY, None)

        try:
            with _acting_for(context.session):
                result = await AsyncGate(self._gate).admit(
                    context.function.name, asked | omitted, id=identity
                )
                if isinstance(result, Permit):
                    result = await execute_async(self._gate, result, run, self._harmless, _SIGNALS)
        except SeamgateError as error:
            # Any other exception would become a tool error, and the agent would carry on.
            raise MiddlewareFailure(str(error)) from error
        if context.session is not None:
            _note_pause(context.session, identity or context.metadata["call_id"], result)
        if result.status == "paused":
            context.result = _approval_request(context, asked, identity, result)
            raise MiddlewareTermination(result.message)
        context.result = result.message


def _defaults(tool: FunctionTool) -> Args:
    """The framework passes on only what the model wrote, so a function's own defaults outrank its schema's."""
    described = tool.parameters().get("properties") or {}
    defaults = {name: each.get("default") for name, each in described.items() if isinstance(each, dict)}
    for name, parameter in inspect.signature(tool.func).parameters.items() if tool.func else ():
        if name in described and parameter.default is not parameter.empty:
            defaults[name] = None
            with suppress(ValueError):  # It has no JSON form.
                defaults[name] = to_jsonable_python(parameter.default)
    # A null would fail a schema or a rule that an absent argument passes.
    return {name: each for name, each in defaults.items() if each is not None}


@contextmanager
def _acting_for(session: AgentSession | None) -> Iterator[None]:
    pause = None if session is None else session.state.get(_STATE_KEY)
    with remembered(pause), default_session(session and session.session_id):
        yield


def _note_pause(session: AgentSession, call: str, result: Result) -> None:
    record = session.state.get(_STATE_KEY, {})
    waiting = [each for each in record.get("waiting", []) if each != call]
    if result.status == "paused":
        whom = {"principal": result.principal, "session": result.session}
        session.state[_STATE_KEY] = whom | {"waiting": [*waiting, call]}
    elif record:
        session.state[_STATE_KEY] = record | {"waiting": waiting}


def _parse_result(result: Any) -> list[Content]:
    items = result if isinstance(result, list | tuple) else [result]
    if any(isinstance(item, Content) for item in items):
        return FunctionTool.parse_result(
            [each if isinstance(each, Content) else as_text(each) for each in items]
        )
    return FunctionTool.parse_result(None if result is None else as_text(result))


def _approval_request(
    context: FunctionInvocationContext, args: Args, id: str | None, pause: Result
) -> Content:
    about = {"seamgate": "paused", "message": pause.message, "approval": pause.approval}
    call = Content.from_function_call(
        context.metadata["call_id"],
        context.function.name,
        arguments=args,
        id=id,
        additional_properties={"seamgate": "paused"},
    )
    if "approval_response" in context.metadata:
        request = _replacement_approval_request(call, dict(context.arguments), context.function)
    else:
        request = Content.from_function_approval_request(id or context.metadata["call_id"], call)
    request.additional_properties.update(about)
    return request


def _text(result: object) -> str:
    items = [result] if isinstance(result, Content) else result
    if isinstance(items, list) and all(isinstance(item, Content) for item in items):
        return joined((item.text or "") if item.type == "text" else withheld(item.type) for item in items)
    return as_text(result)


class _Model(ChatMiddleware):
    def __init__(self, gate: Gate) -> None:
        self._seams = ModelSeams(gate)

    async def process(self, context: ChatContext, call_next: Next) -> None:
        options = dict(context.options or {})
        client = context.client
        model = str(options.get("model") or getattr(client, "model", None) or type(client).__name__)
        texts = list(_texts(context.messages))
        abandoned = False
        if context.session is not None and any(text.role == "user" and not text.answered for text in texts):
            # A new message is for whoever sent it.
            abandoned = bool(context.session.state.pop(_STATE_KEY, {}).get("waiting"))
        with _acting_for(context.session):
            context.options = await asyncio.to_thread(self._before, model, options, texts, abandoned)
            await call_next()
            response = context.result
            if isinstance(response, ResponseStream):
                response = await response.get_final_response()
            if response is None:
                return
            judged = await asyncio.to_thread(self._after, model, response, options.get("response_format"))

        async def updates() -> AsyncIterator[ChatResponseUpdate]:
            for update in judged.to_updates():
                yield update

        context.result = ResponseStream(updates(), finalizer=lambda _: judged) if context.stream else judged

    def _before(self, model: str, options: Args, texts: list[Text], abandoned: bool) -> Args:
        tools = options.get("tools") or []
        for tool in tools:
            if not isinstance(tool, FunctionTool) or tool.declaration_only:
                name = tool.get("type") if isinstance(tool, dict) else getattr(tool, "name", None)
                raise Ungovernable.tool(name or type(tool).__name__)
        refuse_hosted_tools(options)
        system, names = options.get("instructions") or "", [tool.name for tool in tools]
        asked = Request(system, names, options.get("temperature"), options.get("max_tokens"))
        judged, changed = self._seams.before(model, asked, texts, new_turn=abandoned)
        # In place, because the session's history is made of these same objects.
        for text in changed:
            if text.place.type == "text":
                text.place.text = text.text
            else:
                text.place.result, text.place.items = text.text, [Content.from_text(text.text)]
        for name, before, after in [
            ("instructions", asked.system, judged.system),
            ("temperature", asked.temperature, judged.temperature),
            ("max_tokens", asked.max_output_tokens, judged.max_output_tokens),
            ("tools", list(tools), [tool for tool in tools if tool.name in judged.tools]),
        ]:
            if before != after:
                options[name] = after
        return options

    def _after(self, model: str, response: ChatResponse[Any], response_format: Any) -> ChatResponse[Any]:
        contents = [content for message in response.messages for content in message.contents]
        calls = [content for content in contents if content.type == "function_call"]
        truncated = is_cut(response.finish_reason)
        for call in calls:
            # The framework would run it with no arguments, or with its text as one named `raw`.
            if truncated or (isinstance(call.arguments, str) and not is_json(call.arguments or "{}")):
                call.id = f"{_CUT_PREFIX}{uuid.uuid4().hex}"
        said = Reply(
            "".join(content.text or "" for content in contents if content.type == "text"),
            "".join(content.text or "" for content in contents if content.type == "text_reasoning"),
            [(call.name or "", _arguments(call)) for call in calls],
        )
        usage = response.usage_details or {}
        judged = self._seams.after(
            model,
            said,
            (usage.get("input_token_count"), usage.get("output_token_count")),
            truncated=truncated,
        )
        if judged == said:
            return response
        # Built afresh, since the provider's raw response repeats what was masked.
        kept = [Content.from_text(judged.text)] if judged.text else []
        for call, (name, args) in zip(calls, judged.calls, strict=True):
            kept.append(Content.from_function_call(call.call_id or "", name, arguments=args, id=call.id))
        return ChatResponse(
            messages=[Message("assistant", kept)],
            response_id=response.response_id,
            conversation_id=response.conversation_id,
            model=response.model,
            finish_reason=response.finish_reason,
            usage_details=response.usage_details,
            response_format=response_format,
        )


def _arguments(call: Content) -> Any:
    given = call.arguments or {}
    return parsed(given if isinstance(given, str) else json.dumps(to_jsonable_python(given)))


def _texts(messages: Sequence[Message]) -> Iterator[Text]:
    last = max((at for at, message in enumerate(messages) if message.role == "assistant"), default=-1)
    tools: dict[str | None, str | None] = {}
    for at, message in enumerate(messages):
        for content in message.contents:
            if content.type == "function_call":
                tools[content.call_id] = content.name
            elif content.type == "function_result":
                yield Text("tool", as_text(content.result), content, tools.get(content.call_id), at < last)
            elif content.type == "text" and message.role != "assistant":
                role = "user" if message.role == "user" else "tool"
                yield Text(role, content.text or "", content, answered=at < last)
