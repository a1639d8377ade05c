"""The events of a reply that policy changed. The provider's own would repeat what was masked."""

from collections.abc import Iterator
from typing import Any

from agents.items import TResponseStreamEvent
from openai.types import responses


def replay(
    end: responses.ResponseCompletedEvent | responses.ResponseIncompleteEvent,
) -> list[TResponseStreamEvent]:
    """The stream that would have led to `end`, with each text as one delta."""
    start = end.response.model_copy(update={"output": [], "status": "in_progress", "usage": None})
    events: list[Any] = [
        responses.ResponseCreatedEvent(type="response.created", response=start, sequence_number=0)
    ]
    for index, item in enumerate(end.response.output):
        events += _item_events(item, index)
    return [event.model_copy(update={"sequence_number": at}) for at, event in enumerate([*events, end])]


def _item_events(item: responses.ResponseOutputItem, index: int) -> Iterator[Any]:
    place: dict[str, Any] = {"output_index": index, "sequence_number": 0}
    empty: dict[str, dict[str, Any]] = {"message": {"content": []}, "function_call": {"arguments": ""}}
    opened = item.model_copy(update=empty.get(item.type))
    yield responses.ResponseOutputItemAddedEvent(type="response.output_item.added", item=opened, **place)
    if item.type == "message":
        for at, part in enumerate(item.content):
            if part.type == "output_text":
                yield from _text_events(part, place | {"item_id": item.id, "content_index": at})
    elif item.type == "function_call":
        yield responses.ResponseFunctionCallArgumentsDeltaEvent(
            type="response.function_call_arguments.delta",
            item_id=item.id or "",
            delta=item.arguments,
            **place,
        )
    yield responses.ResponseOutputItemDoneEvent(type="response.output_item.done", item=item, **place)


def _text_events(part: responses.ResponseOutputText, place: dict[str, Any]) -> Iterator[Any]:
    opened = part.model_copy(update={"text": ""})
    yield responses.ResponseContentPartAddedEvent(type="response.content_part.added", part=opened, **place)
    yield responses.ResponseTextDeltaEvent(
        type="response.output_text.delta", delta=part.text, logprobs=[], **place
    )
    yield responses.ResponseTextDoneEvent(
        type="response.output_text.done", text=part.text, logprobs=[], **place
    )
    yield responses.ResponseContentPartDoneEvent(type="response.content_part.done", part=part, **place)
