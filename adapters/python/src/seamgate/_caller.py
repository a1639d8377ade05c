"""What follows a call through threads and tasks: whom it is for, and its idempotency key."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")


class Caller(NamedTuple):
    principal: str | None = None
    session: str | None = None


CALLER: ContextVar[Caller | None] = ContextVar("seamgate_caller", default=None)
KEY: ContextVar[str | None] = ContextVar("seamgate_idempotency_key", default=None)


@contextmanager
def holding(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def current() -> Caller:
    return CALLER.get() or Caller()


@contextmanager
def caller(principal: str | None = None, *, session: str | None = None) -> Iterator[None]:
    """Makes everything in the block ask for this principal, in this session."""
    outer = current()
    inner = Caller(
        outer.principal if principal is None else principal, outer.session if session is None else session
    )
    with holding(CALLER, inner):
        yield


@contextmanager
def default_session(session: object) -> Iterator[None]:
    """Uses a framework's own name for the conversation, unless the application gave one."""
    with caller(session=str(session) if session is not None and current().session is None else None):
        yield


@contextmanager
def remembered(pause: Mapping[str, Any] | None) -> Iterator[None]:
    """Goes on for the principal and session that a pause recorded, unless the application names others."""
    outer, recorded = current(), Caller(*((pause or {}).get(name) for name in Caller._fields))
    is_another = outer.principal not in (None, recorded.principal)
    with holding(CALLER, outer if is_another else recorded), caller(outer.principal, session=outer.session):
        yield


def idempotency_key() -> str:
    """The key of the tool call that is running. It is the same each time one effect is sent."""
    key = KEY.get()
    if key is None:
        raise LookupError("there is an idempotency key only inside a tool that the gate has permitted")
    return key
