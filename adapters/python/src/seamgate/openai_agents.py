"""Seamgate for the OpenAI Agents SDK."""

import asyncio
import copy
import dataclasses
import inspect
import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from agents import Agent, FunctionTool, Model, ModelProvider, RunConfig, RunContextWrapper, Tool
from agents.exceptions import AgentsException, ModelBehaviorError
from agents.result import RunResultBase
from agents.run_internal.turn_preparation import _model_settings_for_resolved_name
from agents.tool import ToolOutputFileContent, ToolOutputImage, ToolOutputText
from agents.tool import set_function_tool_failure_error_function as set_failure_handler
from agents.tool_context import ToolContext

from ._arguments import Arguments
from ._errors import Denied, DidNotHappen, GateError, Paused, Ungovernable, Unreachable
from ._gate import Args, AsyncGate, Errors, Gate, execute_async
from ._json import as_text
from ._models import ModelSeams, withheld
from ._openai_model import GovernedModel
from ._results import Permit, Result

__all__ = ["govern", "pauses"]

A = TypeVar("A", bound=Agent[Any])

_MEDIA = {"image_url", "file_id", "file_data", "file_url"}
_OF_THE_SDK: dict[type[Exception], type[Exception]] = {
    kind: type(kind.__name__, (kind, AgentsException), {"__module__": __name__})
    for kind in (Denied, GateError, Paused, Ungovernable, Unreachable)
}
_PAUSES: WeakKeyDictionary[RunContextWrapper[Any], dict[str, Result]] = WeakKeyDictionary()


def govern(agent: A, gate: Gate, *, provider: ModelProvider | None = None, did_not_happen: Errors = ()) -> A:
    """Governs `agent` in place, with every agent that it hands off to or uses as a tool.

    `provider` looks up models that are given by name.
    """
    seams, seen, waiting = ModelSeams(gate), set(), list[Agent[Any]]([agent])
    while waiting:
        each = waiting.pop()
        if id(each) not in seen:
            seen.add(id(each))
            waiting += _delegates(each)
            _govern_tools(each, gate, did_not_happen)
            inner = _model(each, provider)
            given = each.model.given if isinstance(each.model, GovernedModel) else each.model
            _keep_default_settings(each, given, inner)
            each.model = GovernedModel(inner, seams, _is_governed, given)
    return agent


def pauses(result: RunResultBase) -> dict[str, Result]:
    """The gate's answer for each of the run's `interruptions` that it caused, by call id."""
    known = _PAUSES.get(result.context_wrapper, {})
    waiting = {item.call_id for item in getattr(result, "interruptions", [])}
    return {call: pause for call, pause in known.items() if call in waiting}


def _delegates(agent: Agent[Any]) -> list[Agent[Any]]:
    found = [tool._agent_instance for tool in agent.tools if isinstance(tool, FunctionTool)]
    for handoff in agent.handoffs:
        target = handoff if isinstance(handoff, Agent) else handoff._agent_ref and handoff._agent_ref()
        if target is None:
            raise Ungovernable(f"a handoff of {agent.name} does not say to whom; make it with handoff()")
        found.append(target)
    return [each for each in found if isinstance(each, Agent)]


def _model(agent: Agent[Any], provider: ModelProvider | None) -> Model:
    if isinstance(agent.model, Model):
        return agent.model.inner if isinstance(agent.model, GovernedModel) else agent.model
    # The run's own provider is out of our sight, and a guess could send prompts to the wrong company.
    if provider is None:
        raise Ungovernable(
            f"{agent.name} names its model, so govern() needs provider=, such as OpenAIProvider()"
        )
    return provider.get_model(agent.model)


def _keep_default_settings(agent: Agent[Any], given: str | Model | None, model: Model) -> None:
    """The SDK has default settings for a model that is named, and none for an object such as our wrapper."""
    vars(agent).pop("_uses_implicit_model_settings", None)
    if isinstance(given, Model) or not agent._uses_implicit_model_settings():
        return
    agent.model = given
    defaults = _model_settings_for_resolved_name(agent, RunConfig(), model)
    # They stay marked as defaults, since a model drops those that do not suit a request.
    vars(defaults)["_agent_assigned_fields"] = frozenset()
    agent.model_settings, agent._implicit_model_settings = defaults, (defaults, copy.deepcopy(defaults))
    vars(agent)["_uses_implicit_model_settings"] = lambda: False


def _govern_tools(agent: Agent[Any], gate: Gate, harmless: Errors) -> None:
    # The SDK asks for the tools on every turn, and this is the only list that has those of MCP servers.
    async def get_all_tools(run_context: RunContextWrapper[Any]) -> list[Tool]:
        governed: list[Tool] = []
        for tool in await type(agent).get_all_tools(agent, run_context):
            if not isinstance(tool, FunctionTool):
                raise Ungovernable.tool(tool.name)
            governed.append(_Governed(tool, gate, harmless).as_tool())
        return governed

    agent.get_all_tools = get_all_tools  # type: ignore[method-assign]


def _is_governed(tool: Tool) -> bool:
    return isinstance(tool, FunctionTool) and isinstance(tool.on_invoke_tool, _Governed)


class _Governed:
    """One tool, for one turn of one run. So call ids, which repeat between runs, are unique here."""

    def __init__(self, tool: FunctionTool, gate: Gate, harmless: Errors) -> None:
        # Without its handler a tool's exception reaches us, and is not mistaken for a result.
        self._tool = set_failure_handler(copy.copy(tool), None)
        self._gate, self._harmless = gate, harmless
        self._admitted: dict[str, Permit | Result] = {}

    def as_tool(self) -> FunctionTool:
        # A denial would not fit an output schema.
        return dataclasses.replace(
            self._tool,
            on_invoke_tool=self,
            needs_approval=self._needs_approval,
            output_json_schema=None,
            _output_type_adapter=None,
        )

    async def _admit(self, args: Args | str) -> Permit | Result:
        shown = Arguments(args, self._tool.params_json_schema).shown
        return await AsyncGate(self._gate).admit(self._tool.qualified_name, shown)

    async def _needs_approval(self, context: RunContextWrapper[Any], args: Args, call_id: str) -> bool:
        """The only moment at which the SDK can suspend, so the gate is asked here."""
        own: Any = self._tool.needs_approval
        own = own(context, args, call_id) if callable(own) else own
        if await own if inspect.isawaitable(own) else own:
            return True
        # A guardrail may yet stop the call, and a permit would then hold its budget for nothing.
        if self._tool.tool_input_guardrails or call_id in self._admitted:
            return False
        with _unwrapped():
            admitted = await self._admit(args)
        if isinstance(admitted, Result) and admitted.status == "paused":
            _PAUSES.setdefault(context, {})[call_id] = admitted
            return True
        self._admitted[call_id] = admitted
        return False

    async def __call__(self, context: ToolContext[Any], arguments: str) -> str:
        with _unwrapped():
            return await self._call(context, arguments)

    async def _call(self, context: ToolContext[Any], arguments: str) -> str:
        result = self._admitted.pop(context.tool_call_id, None)
        if result is None:
            result = await self._admit(arguments or "{}")
        if isinstance(result, Permit):
            if context.run_config and context.run_config.model is not None:
                await asyncio.to_thread(self._gate.settle, result, "did_not_happen")
                raise Ungovernable(
                    "RunConfig(model=) bypasses the model seams; set the agent's model instead"
                )
            written = Arguments(arguments, self._tool.params_json_schema)
            result = await execute_async(
                self._gate, result, lambda args: self._run(context, written.to_run(args)), self._harmless
            )
        if result.status == "paused":
            raise Paused(result.message, result.approval)
        return result.message

    async def _run(self, context: ToolContext[Any], args: Args) -> str:
        context.tool_arguments = json.dumps(args)
        try:
            output = await self._tool.on_invoke_tool(context, context.tool_arguments)
        except ModelBehaviorError as error:
            # Only its words tell the SDK's check of the arguments from a failure inside the tool.
            if str(error).startswith(f"Invalid JSON input for tool {self._tool.name}"):
                raise DidNotHappen(str(error)) from error
            raise
        parts = [_part(each) for each in (output if isinstance(output, list | tuple) else [output])]
        if parts and None not in parts:
            return "\n".join(filter(None, parts))
        # The SDK shows aliases only for a tool that has an output type.
        return as_text(output, by_alias=self._tool._output_type_adapter is not None)


@contextmanager
def _unwrapped() -> Iterator[None]:
    """The SDK hides any exception that is not one of its own inside a `UserError`."""
    try:
        yield
    except tuple(_OF_THE_SDK) as error:
        if isinstance(error, AgentsException):
            raise
        kind = next(each for each in type(error).__mro__ if each in _OF_THE_SDK)
        twin = _OF_THE_SDK[kind](*error.args)
        vars(twin).update(vars(error))
        raise twin from error.__cause__


def _part(output: object) -> str | None:
    """The text of one of the SDK's structured outputs, or None if this is plain data."""
    if isinstance(output, ToolOutputText | ToolOutputImage | ToolOutputFileContent):
        output = output.model_dump(exclude_none=True)
    if not isinstance(output, dict):
        return None
    if output.get("type") == "text" and output.keys() == {"type", "text"}:
        return str(output["text"])
    is_media = output.get("type") in ("image", "file") and output.keys() & _MEDIA
    return withheld(output["type"]) if is_media else None
