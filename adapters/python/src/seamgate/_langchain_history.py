"""Where a LangChain conversation stands: in a turn, at a new one, or past a call that was left waiting."""

from collections.abc import Sequence

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage

NO_RESULT = "NO RESULT: the user sent a new message before this call was answered."


def is_new_turn(messages: Sequence[AnyMessage]) -> bool:
    """Whether anything but tools' results has come since the model's last reply."""
    return not all(isinstance(each, ToolMessage) for each in messages[_last_reply(messages) + 1 :])


def is_abandoned(messages: Sequence[AnyMessage]) -> bool:
    """Whether the user has written again although a call of the last reply has no result."""
    last = _last_reply(messages)
    wrote = any(isinstance(each, HumanMessage) for each in messages[last + 1 :])
    return last >= 0 and wrote and bool(_missing_results(messages, last))


def with_missing_results(messages: Sequence[AnyMessage]) -> list[AnyMessage]:
    """Answers the calls that were abandoned, since providers refuse a call that has no result."""
    completed: list[AnyMessage] = []
    for at, message in enumerate(messages):
        completed += [message, *_missing_results(messages, at)]
    return completed


def _last_reply(messages: Sequence[AnyMessage]) -> int:
    return max((at for at, each in enumerate(messages) if isinstance(each, AIMessage)), default=-1)


def _missing_results(messages: Sequence[AnyMessage], at: int) -> list[ToolMessage]:
    reply = messages[at]
    if not isinstance(reply, AIMessage):
        return []
    waiting = {call["id"]: call["name"] for call in reply.tool_calls}
    for later in range(at + 1, len(messages)):
        message = messages[later]
        if isinstance(message, AIMessage):
            break
        if isinstance(message, ToolMessage):
            waiting.pop(message.tool_call_id, None)
    return [
        ToolMessage(NO_RESULT, tool_call_id=id, name=name, status="error") for id, name in waiting.items()
    ]
