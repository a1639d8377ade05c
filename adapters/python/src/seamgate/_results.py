from dataclasses import dataclass
from typing import Any, Literal, get_args

from ._caller import Caller
from ._errors import GateError
from ._json import unmarked

Status = Literal["done", "failed", "denied", "paused", "unknown"]
Outcome = Literal["done", "error", "did_not_happen", "unknown"]


@dataclass(frozen=True, kw_only=True)
class Result:
    """What became of a call. `message` is all that the model may be given. True only if done."""

    status: Status
    message: str
    approval: str | None = None
    principal: str | None = None
    """If paused, whom the call is for. With `session`, it is what `caller` needs to make the call again."""
    session: str | None = None

    def __str__(self) -> str:
        return self.message

    def __bool__(self) -> bool:
        return self.status == "done"


@dataclass(frozen=True, kw_only=True)
class Permit:
    """Leave to run a tool once, with exactly `args`. It must then be settled."""

    call: str
    args: dict[str, Any]
    idempotency_key: str
    principal: str | None = None
    attempt: int | None = None
    """Which attempt of the call this is. An older gate gives none, and would refuse one."""
    session: str | None = None


def field(answer: Any, name: str, kind: type) -> Any:
    """A part of the gate's answer. One that is missing must not pass for a verdict."""
    value = answer.get(name) if isinstance(answer, dict) else None
    if not isinstance(value, kind):
        raise GateError(f"the answer has no valid `{name}`; check that the URL is that of `seamgate serve`")
    return value


def result_of(answer: dict[str, Any], caller: Caller) -> Result:
    status = field(answer, "status", str)
    if status not in get_args(Status):
        raise GateError(f"the gate answered with the unknown status {status!r}; upgrade this package")
    principal, session = caller if status == "paused" else Caller()
    message = unmarked(field(answer, "message", str))
    return Result(
        status=status, message=message, approval=answer.get("approval"), principal=principal, session=session
    )
