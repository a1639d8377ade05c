"""What LangChain's models do out of the middleware's sight: hosted tools, streaming and repairing calls."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import LLMResult
from langchain_core.runnables import Runnable
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.config import get_config
from langgraph.constants import TAG_NOSTREAM

from ._caller import holding
from ._hosted import refuse_hosted_tools
from ._models import is_cut, is_json

# Where each provider's integration puts the reason that a reply ended.
_FINISH_KEYS = ("finish_reason", "stop_reason", "stopReason", "done_reason", "status")
_TRUNCATED = "seamgate_truncated"


def refuse_hosted(model: object, settings: Mapping[str, Any]) -> None:
    """Looks through `.bind()`, `.with_fallbacks()` and their like, to every model that could answer."""
    refuse_hosted_tools(settings)
    # Not getattr, which a wrapper passes on to its first model only.
    fields = getattr(model, "__dict__", {})
    for own in (fields, fields.get("kwargs"), fields.get("_default_config")):
        if isinstance(own, Mapping):
            refuse_hosted_tools(own)
    if not isinstance(model, BaseChatModel):
        wrapped = [fields.get("bound"), fields.get("runnable"), fields.get("default")]
        for inner in [*wrapped, *fields.get("fallbacks", ()), *fields.get("alternatives", {}).values()]:
            if isinstance(inner, Runnable):
                refuse_hosted(inner, {})


def is_truncated(message: AIMessage) -> bool:
    about = message.response_metadata
    return bool(about.get(_TRUNCATED)) or any(is_cut(about.get(key)) for key in _FINISH_KEYS)


def with_truncation(message: AIMessage) -> AIMessage:
    return message.model_copy(update={"response_metadata": message.response_metadata | {_TRUNCATED: True}})


class Watcher(BaseCallbackHandler):
    """Keeps streamed arguments as the model wrote them. LangChain reads `{"amount": 12` as a whole call."""

    run_inline = True

    def __init__(self) -> None:
        self._streams: defaultdict[UUID, defaultdict[object, str]] = defaultdict(lambda: defaultdict(str))
        self._arguments: list[str] = []

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, run_id: UUID, **_: Any) -> None:
        calls = self._streams[run_id]
        for piece in getattr(getattr(chunk, "message", None), "tool_call_chunks", ()):
            # A piece with no index is a call of its own.
            calls[object() if piece.get("index") is None else piece["index"]] += piece.get("args") or ""

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        # Only the run that succeeded counts, and not one that a fallback replaced.
        self._arguments = list(self._streams.pop(run_id, {}).values())

    def saw_cut(self, message: AIMessage) -> bool:
        has_ended = any(message.response_metadata.get(key) for key in _FINISH_KEYS)
        return any(not is_json(text) if text.strip() else not has_ended for text in self._arguments)


@contextmanager
def watched() -> Iterator[Watcher]:
    """Keeps the tokens of any model in the block out of the caller's stream, since they are not yet judged.

    This is set on the run and not on the model, so it holds however the model is wrapped.
    """
    config, watcher = get_config().copy(), Watcher()
    callbacks = config.get("callbacks")
    if isinstance(callbacks, BaseCallbackManager):
        config["callbacks"] = callbacks = callbacks.copy()
        callbacks.add_handler(watcher)
        callbacks.add_tags([TAG_NOSTREAM])
    else:
        config["callbacks"] = [*(callbacks or []), watcher]
    config["tags"] = [*config.get("tags", []), TAG_NOSTREAM]
    with holding(var_child_runnable_config, config):
        yield watcher
