"""A stand-in for a model, so that the example needs no key. It looks up order 1042, and refunds it."""

import json
from typing import Any, Self

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult


class ScriptedModel(BaseChatModel):
    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, *_: Any, **__: Any) -> Self:
        return self

    def _generate(self, messages: list[BaseMessage], *_: Any, **__: Any) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=reply_to(messages[-1]))])


def reply_to(message: BaseMessage) -> AIMessage:
    if not isinstance(message, ToolMessage):
        return call("get_order", order=1042)
    if message.status == "error":
        return AIMessage(f"I could not do that. {message.text}")
    # An approver's edit is announced on a line before the result.
    result = json.loads(message.text.splitlines()[-1])
    if message.name == "get_order":
        return call(
            "refund",
            order=result["id"],
            amount=float(result["total"]),
            reason="damaged",
        )
    return AIMessage(f"I have refunded ${float(result['amount']):.2f}.")


def call(name: str, **args: object) -> AIMessage:
    return AIMessage("", tool_calls=[{"name": name, "args": args, "id": name}])
