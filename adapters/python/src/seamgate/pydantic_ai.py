"""Seamgate as a capability for Pydantic AI."""

import copy
import hashlib
import inspect
import json
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

from pydantic import ValidationError
from pydantic_ai import (
    ApprovalRequired,
    CallDeferred,
    DeferredToolRequests,
    DeferredToolResults,
    ModelRetry,
    RunContext,
    ToolReturn,
)
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.messages import ModelResponse, ToolCallPart, is_multi_modal_content
from pydantic_ai.models import Model
from pydantic_ai.tools import ToolDefinition
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset

from ._arguments import Arguments
from ._caller import default_session, remembered
from ._errors import DidNotHappen, Ungovernable
from ._gate import Args, AsyncGate, Errors, Gate, deadline_after, execute_async
from ._json import as_arguments, as_text, joined, unmarked
from ._models import CUT_OFF, ModelSeams, is_cut, parsed, withheld
from ._pydantic_model import GovernedModel, arguments_text
from ._results import Permit

__all__ = ["Seamgate", "wait_for_approvals"]


@dataclass
class _Asked:
    """A call's arguments as the model wrote them, and what Pydantic made of them."""

    text: str
    validated: Args
    error: ValidationError | None = None


class Seamgate(AbstractCapability[Any]):
    """Governs every function tool and model request of the agent that has it among its `capabilities`."""

    def __init__(self, gate: Gate, *, did_not_happen: Errors = ()) -> None:
        # A tool that asks for Pydantic AI's own approval does so before it acts.
        self._gate, self._harmless = gate, (*did_not_happen, ApprovalRequired)
        self._seams = ModelSeams(gate)
        self._conversation: str | None = None
        self._pause: Args | None = None
        self._asked: dict[str | None, _Asked] = {}

    @classmethod
    def get_serialization_name(cls) -> None:
        """It holds a live gate, so an agent's spec cannot describe it."""

    def get_ordering(self) -> CapabilityOrdering:
        # No other capability's wrapper may change a call or a request that was already judged.
        return CapabilityOrdering(position="innermost")

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        own = copy.copy(self)
        own._conversation, own._pause, own._asked = ctx.conversation_id, None, {}
        return own

    def get_wrapper_model(self, model: Model) -> Model:
        return GovernedModel(model, self._seams, self._acting)

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return _GovernedToolset(toolset, self)

    async def wrap_tool_validate(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: str | Args,
        handler: Callable[[str | Args], Awaitable[Args]],
    ) -> Args:
        text = arguments_text(args)
        try:
            validated = await handler(args)
        except ValidationError as error:
            if tool_def.kind != "function":
                raise
            # The call goes on to the gate, which logs it and answers as at any other door. It cannot run.
            self._asked[call.tool_call_id] = _Asked(text, {}, error)
            return {}
        self._asked[call.tool_call_id] = _Asked(text, dict(validated))
        return validated

    @contextmanager
    def _acting(self) -> Iterator[None]:
        with remembered(self._pause), default_session(self._conversation):
            yield


async def wait_for_approvals(
    requests: DeferredToolRequests, gate: Gate, *, timeout: float | None = None
) -> DeferredToolResults:
    """Waits until the gate's pauses among `requests` are answered, or for `timeout` seconds.

    Give the result to the next run as `deferred_tool_results`. It approves nothing: it has the gate asked
    again, for whom the call was paused.
    """
    deadline = deadline_after(timeout)
    pauses = {call: about for call, about in requests.metadata.items() if "seamgate" in about}
    for pause in pauses.values():
        await AsyncGate(gate).wait_for_approval(pause["approval"], max(deadline - time.monotonic(), 0))
    return requests.build_results(approvals=dict.fromkeys(pauses, True), metadata=pauses)


@dataclass
class _GovernedToolset(WrapperToolset[Any]):
    capability: Seamgate

    async def call_tool(
        self, name: str, tool_args: Args, ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        owner, reply = self.capability, _reply_with(ctx)
        if reply is not None and is_cut(reply.finish_reason):
            return CUT_OFF
        asked = owner._asked.pop(ctx.tool_call_id, None)
        if asked is None or (asked.error is None and asked.validated != tool_args):
            # A hook has changed the arguments, and what is judged must be what runs.
            asked = _Asked(json.dumps(as_arguments(tool_args)), tool_args)
        if isinstance(ctx.tool_call_metadata, dict) and "seamgate" in ctx.tool_call_metadata:
            owner._pause = ctx.tool_call_metadata
            # Resuming our own pause is not the approval that the tool itself may ask for.
            ctx = replace(ctx, tool_call_approved=ctx.tool_call_metadata.get("tool_approved", False))
        schema = tool.tool_def.parameters_json_schema
        asked = _flattened(asked, schema)
        arguments = Arguments(asked.text, schema)
        output: Any = None

        async def run(args: Args) -> str:
            nonlocal output
            try:
                typed = await _typed(arguments.to_run(args), asked, ctx, tool)
                output = await self.wrapped.call_tool(name, typed, ctx, tool)
            except CallDeferred as error:
                raise Ungovernable.tool(name) from error
            return _text(output)

        with owner._acting():
            result = await AsyncGate(owner._gate).admit(name, arguments.shown, id=_identity(reply, ctx))
            if isinstance(result, Permit):
                result = await execute_async(owner._gate, result, run, owner._harmless, (ApprovalRequired,))
        if result.status == "paused":
            about = {"seamgate": "paused", "message": result.message, "approval": result.approval}
            whom = {"principal": result.principal, "session": result.session}
            raise ApprovalRequired(about | whom | {"tool_approved": ctx.tool_call_approved})
        # Metadata may repeat whatever was masked or withheld.
        if isinstance(output, ToolReturn) and result and result.message.endswith(unmarked(_text(output))):
            return replace(output, return_value=result.message, content=None)
        return result.message


def _flattened(asked: _Asked, schema: Args) -> _Asked:
    """Pydantic AI takes a lone record's fields as the arguments, but also under the parameter's name.

    Rules are written for the first form, so the second must not hide the fields from them.
    """
    written = parsed(asked.text)
    if not isinstance(written, dict) or len(written) != 1 or written.keys() != asked.validated.keys():
        return asked
    [(name, fields)] = written.items()
    is_record = isinstance(fields, dict) and not isinstance(asked.validated[name], dict)
    is_wrapper = is_record and name not in schema.get("properties", {})
    return replace(asked, text=json.dumps(fields)) if is_wrapper else asked


async def _typed(args: Args, asked: _Asked, ctx: RunContext[Any], tool: ToolsetTool[Any]) -> Args:
    """The judged arguments, in the tool's own types."""
    if asked.error is not None:
        raise DidNotHappen(_describe(asked.error))
    if args == parsed(asked.text):
        return asked.validated
    try:
        validated: Args = tool.args_validator.validate_json(json.dumps(args), context=ctx.validation_context)
        if tool.args_validator_func and inspect.isawaitable(
            check := tool.args_validator_func(ctx, **validated)
        ):
            await check
    except ValidationError as error:
        raise DidNotHappen(_describe(error)) from error
    except ModelRetry as error:
        raise DidNotHappen(error.message) from error
    return validated


def _describe(error: ValidationError) -> str:
    problems = (f"`{'.'.join(map(str, each['loc']))}`: {each['msg']}" for each in error.errors())
    return "invalid arguments: " + "; ".join(problems)


def _reply_with(ctx: RunContext[Any]) -> ModelResponse | None:
    """The reply that made this call."""
    replies = (message for message in reversed(ctx.messages) if isinstance(message, ModelResponse))
    return next((r for r in replies if any(c.tool_call_id == ctx.tool_call_id for c in r.tool_calls)), None)


def _identity(reply: ModelResponse | None, ctx: RunContext[Any]) -> str | None:
    """Providers reuse call ids, so the reply is part of it. It is the same when the history is resumed."""
    if reply is None:
        return None
    place = [reply.run_id, reply.timestamp.timestamp(), ctx.tool_call_id]
    return hashlib.sha256(json.dumps(place).encode()).hexdigest()


def _text(output: Any) -> str:
    if isinstance(output, ToolReturn):
        extra = [output.content] if isinstance(output.content, str) else output.content or []
        return joined(
            [_text(output.return_value), *(_text(getattr(each, "content", each)) for each in extra)]
        )
    return as_text(_without_media(output), by_alias=True)


def _without_media(value: Any) -> Any:
    if is_multi_modal_content(value):
        return withheld(value.kind)
    if type(value) in (list, tuple):
        return [_without_media(each) for each in value]
    return {key: _without_media(each) for key, each in value.items()} if isinstance(value, dict) else value
