import asyncio
import functools
import inspect
import json
import math
import os
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, ParamSpec, Self, overload
from urllib.parse import quote

from ._caller import KEY, Caller, current, holding
from ._decorator import Parameters
from ._errors import DidNotHappen, GateError, SeamgateError, Unreachable
from ._results import Outcome, Permit, Result, field, result_of
from ._transport import Child, Remote, log

P = ParamSpec("P")
Errors = tuple[type[BaseException], ...]
Args = dict[str, Any]

# Settling twice is harmless, and a result that is not settled is lost.
SETTLE_DELAYS = (0.1, 0.5)
# Seconds that one request waits for an approval. Proxies cut off a request that is silent for long.
LONGEST_POLL = 15


class Gate:
    """The gate at `url`, or else a `seamgate` of its own for `config`. Threads may share it."""

    def __init__(
        self,
        url: str | None = None,
        *,
        token: str | None = None,
        config: str | os.PathLike[str] | None = None,
        principal: str | None = None,
        timeout: float = 30,
    ) -> None:
        if url is not None and config is not None:
            raise ValueError("give either url or config: a gate at a URL has its own configuration")
        if url is None and config is None:
            url = os.environ.get("SEAMGATE_URL")
        self._principal = principal
        self._timeout = timeout
        self._transport: Remote | Child
        if url is None:
            binary = os.environ.get("SEAMGATE_BIN", "seamgate")
            self._transport = Child(binary, None if config is None else os.fspath(config), timeout)
        else:
            self._transport = Remote(url, token or os.environ.get("SEAMGATE_TOKEN", ""), timeout)

    def call(
        self,
        tool: str,
        args: Mapping[str, Any],
        run: Callable[[Args], object],
        *,
        id: str | None = None,
        did_not_happen: Errors = (),
    ) -> Result:
        """Asks, calls `run` with the judged arguments if permitted, and settles."""
        admitted = self.admit(tool, args, id=id)
        return admitted if isinstance(admitted, Result) else execute(self, admitted, run, did_not_happen)

    def admit(self, tool: str, args: Mapping[str, Any] | str, *, id: str | None = None) -> Permit | Result:
        """`args` may be the model's own JSON text. The same `id` and arguments are the same call."""
        # As text, even NaN gets a verdict that the model can read.
        text = args if isinstance(args, str) else json.dumps(dict(args))
        answer = self._ask("/v1/calls", {"tool": tool, "args": text, "id": id})
        if answer.get("status") != "permitted":
            return result_of(answer)
        return Permit(
            call=field(answer, "call", str),
            args=field(answer, "args", dict),
            idempotency_key=field(answer, "idempotency_key", str),
            principal=self._caller().principal,
            attempt=None if answer.get("attempt") is None else field(answer, "attempt", int),
        )

    def settle(self, permit: Permit, outcome: Outcome, result: object = "") -> Result:
        """Reports what became of a permitted call, and returns what may be released."""
        path = f"/v1/calls/{quote(permit.call, safe='')}/settle"
        body = {
            "outcome": outcome,
            "result": as_text(result),
            "principal": permit.principal,
            "attempt": permit.attempt,
        }
        for delay in SETTLE_DELAYS:
            with suppress(Unreachable):
                return result_of(self._post(path, body))
            time.sleep(delay)
        return result_of(self._post(path, body))

    def before_model(self, model: str, messages: list[Args], **request: Any) -> Args:
        """`POST /v1/before-model`, and its answer."""
        return self._ask("/v1/before-model", {"model": model, "messages": messages, **request})

    def after_model(self, model: str, text: str, **response: Any) -> Args:
        """`POST /v1/after-model`, and its answer."""
        return self._ask("/v1/after-model", {"model": model, "text": text, **response})

    def approval(self, id: str) -> Args:
        """`GET /v1/approvals/{id}`, and its answer."""
        return self._transport.request("GET", f"/v1/approvals/{quote(id, safe='')}", None)

    def wait_for_approval(self, id: str, timeout: float | None = None) -> Args:
        """The request once it is no longer pending, or as it stands after `timeout` seconds."""
        deadline = _deadline(timeout)
        while (answer := self._poll_approval(id, deadline)) is None:
            pass
        return answer

    def tool(self, name: str | None = None, *, did_not_happen: Errors = ()) -> "Decorator":
        """Decorates a function, sync or async, so that it runs only as a permitted call."""
        if callable(name):
            raise TypeError("write @gate.tool() with its parentheses")
        return Decorator(self, name, did_not_happen)

    def close(self) -> None:
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _poll_approval(self, id: str, deadline: float) -> Args | None:
        """One long poll. `None` if the request is still pending and there is time for another."""
        # The server must answer well before our own timeout takes it for unreachable.
        seconds = min(deadline - time.monotonic(), LONGEST_POLL, self._timeout / 2)
        path = f"/v1/approvals/{quote(id, safe='')}?wait={max(math.ceil(seconds * 1000), 1)}ms"
        answer = self._transport.request("GET", path, None)
        if field(answer, "status", str) != "pending" or time.monotonic() >= deadline:
            return answer
        # A server that is stopping may answer at once.
        time.sleep(0.05)
        return None

    def _caller(self) -> Caller:
        principal, session = current()
        return Caller(self._principal if principal is None else principal, session)

    def _ask(self, path: str, body: Args) -> Args:
        return self._post(path, body | self._caller()._asdict())

    def _post(self, path: str, body: Args) -> Args:
        given = {name: value for name, value in body.items() if value is not None}
        return self._transport.request("POST", path, json.dumps(given, allow_nan=False).encode())


class AsyncGate:
    """A `Gate` for asyncio. Its requests are made on worker threads."""

    def __init__(self, gate: Gate | None = None) -> None:
        self._gate = gate or Gate()

    async def call(
        self,
        tool: str,
        args: Mapping[str, Any],
        run: Callable[[Args], Awaitable[object]],
        *,
        id: str | None = None,
        did_not_happen: Errors = (),
    ) -> Result:
        admitted = await self.admit(tool, args, id=id)
        if isinstance(admitted, Result):
            return admitted
        return await execute_async(self._gate, admitted, run, did_not_happen)

    async def admit(
        self, tool: str, args: Mapping[str, Any] | str, *, id: str | None = None
    ) -> Permit | Result:
        return await asyncio.to_thread(self._gate.admit, tool, args, id=id)

    async def settle(self, permit: Permit, outcome: Outcome, result: object = "") -> Result:
        return await asyncio.shield(asyncio.to_thread(self._gate.settle, permit, outcome, result))

    async def before_model(self, model: str, messages: list[Args], **request: Any) -> Args:
        return await asyncio.to_thread(self._gate.before_model, model, messages, **request)

    async def after_model(self, model: str, text: str, **response: Any) -> Args:
        return await asyncio.to_thread(self._gate.after_model, model, text, **response)

    async def approval(self, id: str) -> Args:
        return await asyncio.to_thread(self._gate.approval, id)

    async def wait_for_approval(self, id: str, timeout: float | None = None) -> Args:
        deadline = _deadline(timeout)
        # A thread of its own: on asyncio's few shared ones, waits would hold up every other request.
        thread = ThreadPoolExecutor(1)
        try:
            while True:
                answer = await asyncio.wrap_future(thread.submit(self._gate._poll_approval, id, deadline))
                if answer is not None:
                    return answer
        finally:
            thread.shutdown(wait=False)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self._gate.close)


class Decorator:
    def __init__(self, gate: Gate, name: str | None, did_not_happen: Errors) -> None:
        self._gate, self._name, self._harmless = gate, name, did_not_happen

    @overload
    def __call__(  # type: ignore[overload-overlap]
        self, function: Callable[P, Coroutine[Any, Any, object]]
    ) -> Callable[P, Coroutine[Any, Any, Result]]: ...

    @overload
    def __call__(self, function: Callable[P, object]) -> Callable[P, Result]: ...

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        name, parameters = self._name or function.__name__, Parameters(function)

        def governed(*args: Any, **kwargs: Any) -> Result:
            return self._gate.call(name, *parameters.bind(args, kwargs), did_not_happen=self._harmless)

        async def governed_async(*args: Any, **kwargs: Any) -> Result:
            gate = AsyncGate(self._gate)
            return await gate.call(name, *parameters.bind(args, kwargs), did_not_happen=self._harmless)

        if inspect.iscoroutinefunction(function):
            return functools.wraps(function)(governed_async)
        return functools.wraps(function)(governed)


class Reported(Exception):
    """A failure that a framework has already caught and put into words."""


def execute(
    gate: Gate, permit: Permit, run: Callable[[Args], object], harmless: Errors, signals: Errors = ()
) -> Result:
    """Runs a permitted call. `signals` are a framework's control flow, which must go on upwards."""
    try:
        with holding(KEY, permit.idempotency_key):
            value = run(permit.args)
        if inspect.iscoroutine(value):
            value.close()
            raise DidNotHappen("the tool is asynchronous, so it must be called through AsyncGate")
    except BaseException as error:  # noqa: BLE001
        return _failed(gate, permit, error, harmless, signals)
    return gate.settle(permit, "done", value)


async def execute_async(
    gate: Gate,
    permit: Permit,
    run: Callable[[Args], Awaitable[object]],
    harmless: Errors,
    signals: Errors = (),
) -> Result:
    try:
        with holding(KEY, permit.idempotency_key):
            value = await run(permit.args)
    except BaseException as error:
        if _must_propagate(error, signals):
            await asyncio.shield(asyncio.to_thread(_record, gate, permit, error, harmless))
            raise
        return await asyncio.shield(asyncio.to_thread(_failed, gate, permit, error, harmless, signals))
    return await AsyncGate(gate).settle(permit, "done", value)


def _deadline(timeout: float | None) -> float:
    if timeout is None:
        return math.inf
    if not timeout >= 0:
        raise ValueError("timeout must be zero or more seconds, or None to wait for as long as it takes")
    return time.monotonic() + timeout


def _must_propagate(error: BaseException, signals: Errors) -> bool:
    return not isinstance(error, Exception) or isinstance(error, (SeamgateError, *signals))


def _failed(gate: Gate, permit: Permit, error: BaseException, harmless: Errors, signals: Errors) -> Result:
    if _must_propagate(error, signals):
        _record(gate, permit, error, harmless)
        raise error
    log.debug("%s raised", permit.call, exc_info=error)
    worded = isinstance(error, DidNotHappen | Reported)
    cause = str(error) if worded else f"{type(error).__name__}: {error}"
    return gate.settle(permit, _outcome(error, harmless), cause)


def _record(gate: Gate, permit: Permit, error: BaseException, harmless: Errors) -> None:
    # If the gate cannot be told, the call's lease runs out.
    with suppress(GateError):
        gate.settle(permit, _outcome(error, harmless), f"stopped by {type(error).__name__}")


def _outcome(error: BaseException, harmless: Errors) -> Outcome:
    return "did_not_happen" if isinstance(error, (DidNotHappen, *harmless)) else "unknown"


def as_text(value: object) -> str:
    """A result as the model would read it. Data becomes JSON, so that policies get `result.json`."""
    if not isinstance(value, str):
        try:
            value = json.dumps(value, ensure_ascii=False, default=_plain)
        except (TypeError, ValueError):
            value = str(value)
    # A lone surrogate, as in a file name that is not UTF-8, is not valid in a request.
    return value.encode(errors="replace").decode()


def _plain(value: Any) -> object:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if hasattr(value, "__dataclass_fields__"):
        return {name: getattr(value, name) for name in value.__dataclass_fields__}
    return str(value)
