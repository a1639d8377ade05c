"""Whom a LangGraph task is for, when the worker that resumes it does not say."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.config import get_config
from langgraph.constants import CONFIG_KEY_CHECKPOINTER
from langgraph.runtime import get_runtime

from ._caller import current, default_session, remembered

# In `create_agent`'s state while a turn lasts, for the steps that follow the one that paused.
STATE_KEY = "seamgate_caller"

Pause = dict[str, Any]


@contextmanager
def acting_for(pause: Pause | None, state: object) -> Iterator[None]:
    record = pause or (state.get(STATE_KEY) if isinstance(state, dict) else None)
    with remembered(record), default_session(get_config()["configurable"].get("thread_id")):
        yield


def read_pause() -> Pause | None:
    """The value of our interrupt, if this task raised one before. LangGraph hands a task only the answer."""
    found = _checkpoint()
    return _pause_in(found[0].get_tuple(found[1])) if found else None


async def read_pause_async() -> Pause | None:
    found = _checkpoint()
    return _pause_in(await found[0].aget_tuple(found[1])) if found else None


def _checkpoint() -> tuple[BaseCheckpointSaver[Any], RunnableConfig] | None:
    """Where this task's writes are kept, unless there is no need to look."""
    settings, info = get_config()["configurable"], get_runtime().execution_info
    saver = settings.get(CONFIG_KEY_CHECKPOINTER)
    if not isinstance(saver, BaseCheckpointSaver) or info is None or None not in current():
        return None
    if not settings.get("__pregel_resuming", True):
        return None
    namespace = info.checkpoint_ns.rpartition("|")[0]
    place = {"thread_id": info.thread_id, "checkpoint_ns": namespace, "checkpoint_id": info.checkpoint_id}
    return saver, {"configurable": place}


def _pause_in(saved: CheckpointTuple | None) -> Pause | None:
    info = get_runtime().execution_info
    for task, channel, written in (saved.pending_writes or []) if saved else []:
        if info and task == info.task_id and channel == "__interrupt__":
            for each in written:
                if isinstance(each.value, dict) and "seamgate" in each.value:
                    return each.value
    return None
