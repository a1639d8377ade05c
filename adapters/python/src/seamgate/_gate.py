import asyncio
import functools
import inspect
import json
import math
import os
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, ParamSpec, Self, TypeVar, overload
from urllib.parse import quote

from ._caller import KEY, Caller, current, holding
from ._decorator import Parameters
from ._errors import DidNotHappen, GateError, SeamgateError
from ._json import as_arguments, as_text
from ._restore import restore_arguments
from ._results import Outcome, Permit, Result, field, result_of
from ._settlements import Settlements
from ._transport import DECLARING, Child, Message, Nodes, Offline, bundled_binary, log

P = ParamSpec("P")
T = TypeVar("T")
Errors = tuple[type[BaseException], ...]
Args = dict[str, Any]

# Seconds between the first tries of a settlement.
SETTLE_DELAYS = (0.1, 0.2, 0.5)
# Seconds that one request waits for an approval. Proxies cut off a request that is silent for long.
LONGEST_POLL = 15


class Gate:
    """The gate at `url`, or else a `seamgate` of its own for `config`. Threads may share it.

    `url` may list several nodes, and `token` may be a function that fetches one.
    """

    def __init__(
        self,
        url: str | Sequence[str] | None = None,
        *,
        token: str | Callable[[], str] | None = None,
        config: str | os.PathLike[str] | None = None,
        principal: str | None = None,
        timeout: float = 30,
    ) -> None:
        if url is not None and config is not None:
            raise ValueError("give either url or config: a gate at a URL has its own configuration")
        if url is None and config is None and "SEAMGATE_URL" in os.environ:
            url = os.environ["SEAMGATE_URL"].split(",")
        self._principal = principal
        self._timeout = timeout
        self._settlements = Settlements()
        self._transport: Nodes | Child | Offline
        if DECLARING.get():
            self._transport = Offline()
        elif url is None:
            binary = os.environ.get("SEAMGATE_BIN") or bundled_binary() or "seamgate"
            self._transport = Child(binary, None if config is None else os.fspath(config), timeout)
        else:
            urls = [url] if isinstance(url, str) else url
            self._transport = Nodes(urls, token or os.environ.get("SEAMGATE_TOKEN", ""), timeout)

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
        return self._call(tool, args, _with_own_types(run, args), id, did_not_happen)

    def run(
        self, tool: str, args: Mapping[str, Any] | str, *, id: str | None = None, timeout: float | None = None
    ) -> Result:
        """Has the server run a tool of its own. `timeout` replaces the gate's, for a tool that is slow."""
        if timeout is not None and not 0 < timeout < math.inf:
            raise ValueError("timeout must be a positive number of seconds, or None for the gate's own")
        return result_of(self._ask_call(tool, args, {"id": id, "run": True}, timeout), self._caller())

    def admit(self, tool: str, args: Mapping[str, Any] | str, *, id: str | None = None) -> Permit | Result:
        """`args` may be the model's own JSON text. The same `id` and arguments are the same call."""
        answer, caller = self._ask_call(tool, args, {"id": id}), self._caller()
        if answer.get("status") != "permitted":
            return result_of(answer, caller)
        return Permit(
            call=field(answer, "call", str),
            args=field(answer, "args", dict),
            idempotency_key=field(answer, "idempotency_key", str),
            principal=caller.principal,
            attempt=None if answer.get("attempt") is None else field(answer, "attempt", int),
            session=caller.session,
        )

    def settle(self, permit: Permit, outcome: Outcome, result: object = "") -> Result:
        """Reports what became of a permitted call, and returns what may be released.

        If the gate stays away for `timeout` seconds this raises, and the report is sent once it is back.
        """
        return self._settle(permit, outcome, result, self._timeout)

    def before_model(self, model: str, messages: list[Args], **request: Any) -> Args:
        """`POST /v1/before-model`, and its answer."""
        return self._ask("/v1/before-model", {"model": model, "messages": messages, **request})

    def after_model(self, model: str, text: str, **response: Any) -> Args:
        """`POST /v1/after-model`, and its answer."""
        return self._ask("/v1/after-model", {"model": model, "text": text, **response})

    def approval(self, id: str) -> Args:
        """`GET /v1/approvals/{id}`, and its answer."""
        return self._get(f"/v1/approvals/{quote(id, safe='')}")

    def wait_for_approval(self, id: str, timeout: float | None = None) -> Args:
        """The request once it is no longer pending, or as it stands after `timeout` seconds."""
        deadline = deadline_after(timeout)
        while (answer := self._poll_approval(id, deadline)) is None:
            pass
        return answer

    def tool(
        self, name: str | None = None, *, did_not_happen: Errors = (), context: Iterable[str] = ()
    ) -> "Decorator":
        """Decorates a function, sync or async, so that it runs only as a permitted call.

        `context` names the parameters that are passed on unjudged, such as a database connection.
        """
        if callable(name):
            raise TypeError("write @gate.tool() with its parentheses")
        return Decorator(self, name, did_not_happen, context)

    def close(self) -> None:
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _call(
        self,
        tool: str,
        args: Mapping[str, Any],
        run: Callable[[Args], object],
        id: str | None,
        harmless: Errors,
    ) -> Result:
        admitted = self.admit(tool, args, id=id)
        return admitted if isinstance(admitted, Result) else execute(self, admitted, run, harmless)

    def _ask_call(
        self, tool: str, args: Mapping[str, Any] | str, options: Args, timeout: float | None = None
    ) -> Args:
        # As text, even NaN gets a verdict that the model can read.
        text = args if isinstance(args, str) else json.dumps(as_arguments(args))
        # This may repeat a call whose settlement is late, and the gate would take that call for lost.
        self._settlements.flush()
        return self._ask("/v1/calls", {"tool": tool, "args": text, **options}, timeout)

    def _settle(self, permit: Permit, outcome: Outcome, result: object, patience: float) -> Result:
        body = {
            "outcome": outcome,
            "result": as_text(result),
            "principal": permit.principal,
            "attempt": permit.attempt,
        }
        path = f"/v1/calls/{quote(permit.call, safe='')}/settle"
        send = functools.partial(
            self._transport.request, Message("POST", path, _encode(body), repeatable=True)
        )
        answer = self._settlements.deliver(send, SETTLE_DELAYS, patience)
        return result_of(answer, Caller(permit.principal, permit.session))

    def _poll_approval(self, id: str, deadline: float) -> Args | None:
        """One long poll. `None` if the request is still pending and there is time for another."""
        # The server must answer well before our own timeout takes it for unreachable.
        seconds = min(deadline - time.monotonic(), LONGEST_POLL, self._timeout / 2)
        path = f"/v1/approvals/{quote(id, safe='')}?wait={max(math.ceil(seconds * 1000), 1)}ms"
        answer = self._get(path)
        if field(answer, "status", str) != "pending" or time.monotonic() >= deadline:
            return answer
        # A server that is stopping may answer at once.
        time.sleep(0.05)
        return None

    def _caller(self) -> Caller:
        principal, session = current()
        return Caller(self._principal if principal is None else principal, session)

    def _ask(self, path: str, body: Args, timeout: float | None = None) -> Args:
        encoded = _encode(body | self._caller()._asdict())
        return self._transport.request(Message("POST", path, encoded, timeout=timeout))

    def _get(self, path: str) -> Args:
        return self._transport.request(Message("GET", path, repeatable=True))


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
        return await self._call(tool, args, _with_own_types(run, args), id, did_not_happen)

    async def run(
        self, tool: str, args: Mapping[str, Any] | str, *, id: str | None = None, timeout: float | None = None
    ) -> Result:
        return await asyncio.to_thread(self._gate.run, tool, args, id=id, timeout=timeout)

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
        deadline = deadline_after(timeout)
        # A thread of its own: on asyncio's few shared ones, waits would hold up every other request.
        thread = ThreadPoolExecutor(1)
        try:
            while True:
                answer = await asyncio.wrap_future(thread.submit(self._gate._poll_approval, id, deadline))
                if answer is not None:
                    return answer
        finally:
            thread.shutdown(wait=False)

    async def _call(
        self,
        tool: str,
        args: Mapping[str, Any],
        run: Callable[[Args], Awaitable[object]],
        id: str | None,
        harmless: Errors,
    ) -> Result:
        admitted = await self.admit(tool, args, id=id)
        if isinstance(admitted, Result):
            return admitted
        return await execute_async(self._gate, admitted, run, harmless)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self._gate.close)


class Decorator:
    def __init__(self, gate: Gate, name: str | None, did_not_happen: Errors, context: Iterable[str]) -> None:
        self._gate, self._name, self._harmless, self._context = gate, name, did_not_happen, context

    @overload
    def __call__(  # type: ignore[overload-overlap]
        self, function: Callable[P, Coroutine[Any, Any, object]]
    ) -> Callable[P, Coroutine[Any, Any, Result]]: ...

    @overload
    def __call__(self, function: Callable[P, object]) -> Callable[P, Result]: ...

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        name, parameters = self._name or function.__name__, Parameters(function, self._context)

        def governed(*args: Any, **kwargs: Any) -> Result:
            return self._gate._call(name, *parameters.bind(args, kwargs), None, self._harmless)

        async def governed_async(*args: Any, **kwargs: Any) -> Result:
            gate = AsyncGate(self._gate)
            return await gate._call(name, *parameters.bind(args, kwargs), None, self._harmless)

        wrapper = governed_async if inspect.iscoroutinefunction(function) else governed
        # For `declare`, which must describe the tool as the gate will see it.
        vars(wrapper)["_seamgate_tool"] = name, parameters
        return functools.wraps(function)(wrapper)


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


def _with_own_types(run: Callable[[Args], T], given: Mapping[str, Any] | str) -> Callable[[Args], T]:
    if isinstance(given, str):
        return run
    return lambda judged: run(restore_arguments(judged, given, {}))


def _encode(body: Args) -> bytes:
    given = {name: value for name, value in body.items() if value is not None}
    return json.dumps(given, allow_nan=False).encode()


def deadline_after(timeout: float | None) -> float:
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
    # The process may be stopping, so this does not wait for a gate that is away.
    with suppress(GateError):
        gate._settle(permit, _outcome(error, harmless), f"stopped by {type(error).__name__}", patience=0)


def _outcome(error: BaseException, harmless: Errors) -> Outcome:
    return "did_not_happen" if isinstance(error, (DidNotHappen, *harmless)) else "unknown"
