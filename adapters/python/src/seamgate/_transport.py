"""Reaching a gate: over HTTP, and if need be by starting one."""

import http.client
import importlib.metadata
import json
import logging
import os
import shutil
import subprocess
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from contextvars import ContextVar
from typing import IO, Any, NamedTuple
from urllib.parse import urlsplit

from ._errors import GateError, Unreachable

log = logging.getLogger("seamgate")

# True while `declare` imports an agent's module, which may make a `Gate` before there is a project.
DECLARING: ContextVar[bool] = ContextVar("seamgate_declaring", default=False)


class Busy(GateError):
    """The gate kept answering 429, and did nothing."""


class Closed(Unreachable):
    """The application closed this gate, so trying again is of no use."""


class NotSent(Unreachable):
    """No connection was made, so the request certainly had no effect."""


class Message(NamedTuple):
    method: str
    path: str
    body: bytes | None = None
    repeatable: bool = False
    """Whether it is harmless for the gate to get this twice."""
    timeout: float | None = None


class Token:
    """A fixed token, or a function's, which is asked for another when the gate refuses the last."""

    def __init__(self, source: str | Callable[[], str]) -> None:
        self._fetch = source if callable(source) else None
        self._value = None if callable(source) else _checked(source)
        self._lock = threading.Lock()

    def get(self, refused: str | None = None) -> str:
        with self._lock:
            if self._fetch is not None and self._value in (None, refused):
                try:
                    self._value = _checked(self._fetch())
                except Exception as error:  # noqa: BLE001
                    # Its text may quote a credential.
                    cause = type(error).__name__
                    raise NotSent(f"the token= function gave no token of one line ({cause})") from None
            assert self._value is not None
            return self._value


def _checked(token: str) -> str:
    if not (isinstance(token, str) and token and token.isascii() and token.isprintable()):
        raise ValueError("a gate at a URL needs a token of one line: pass token= or set SEAMGATE_TOKEN")
    return token


class Remote:
    """One node. Uses no proxy, follows no redirect and repeats only what got 401 or 429."""

    def __init__(self, url: str, token: Token, timeout: float) -> None:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.netloc:
            raise ValueError("the gate's URL must look like http://HOST:PORT or https://HOST")
        self._url, self._tokens, self._timeout = parts, token, timeout

    @property
    def _token(self) -> str:
        return self._tokens.get()

    def _send(self, message: Message, token: str) -> tuple[int, str, bytes]:
        connect = http.client.HTTPSConnection if self._url.scheme == "https" else http.client.HTTPConnection
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        path = self._url.path.rstrip("/") + message.path
        failure: type[Unreachable] = NotSent
        try:
            with closing(connect(self._url.netloc, timeout=self._timeout)) as connection:
                connection.connect()
                failure = Unreachable
                connection.sock.settimeout(message.timeout or self._timeout)
                # The gate may refuse a large body unread, and its answer says why.
                with suppress(BrokenPipeError, ConnectionResetError):
                    connection.request(message.method, path, message.body, headers)
                response = connection.getresponse()
                return response.status, response.getheader("Retry-After", ""), response.read()
        except (OSError, http.client.HTTPException) as error:
            raise failure(f"the gate at {self._url.netloc} did not answer: {error}") from error

    def _send_with_token(self, message: Message) -> tuple[int, str, bytes]:
        token = self._token
        answer = self._send(message, token)
        if answer[0] == 401 and (fresh := self._tokens.get(refused=token)) != token:
            return self._send(message, fresh)
        return answer

    def request(self, message: Message) -> dict[str, Any]:
        deadline = time.monotonic() + self._timeout
        while True:
            status, after, raw = self._send_with_token(message)
            if status != 429 or not after.isdecimal() or time.monotonic() + float(after) > deadline:
                break
            time.sleep(max(float(after), 0.1))
        try:
            answer = json.loads(raw)
        except ValueError:
            answer = None
        if status == 200 and isinstance(answer, dict):
            return answer
        detail = answer.get("error", answer) if isinstance(answer, dict) else "its answer is not the gate's"
        if isinstance(detail, dict):
            detail = detail.get("message", detail)
        failure = Unreachable if status >= 500 else Busy if status == 429 else GateError
        raise failure(f"{self._url.netloc} answered {message.path} with {status}: {detail}")


class Nodes:
    """Servers that share a store. Requests go to one until it fails, and then to the next."""

    def __init__(self, urls: Sequence[str], token: str | Callable[[], str], timeout: float) -> None:
        if not urls:
            raise ValueError("the list of the gate's URLs is empty; give at least one")
        shared = Token(token)
        self._nodes = [Remote(url.strip(), shared, timeout) for url in urls]
        self._current = 0

    def request(self, message: Message) -> dict[str, Any]:
        first, count = self._current, len(self._nodes)
        failures: list[Unreachable] = []
        for at in range(first, first + count):
            try:
                return self._nodes[at % count].request(message)
            except Unreachable as error:
                self._current = (at + 1) % count
                failures.append(error)
                # A node that got the request may have charged for the call, or run it.
                if not (message.repeatable or isinstance(error, NotSent)):
                    break
        raise Unreachable("; ".join(map(str, failures))) from failures[-1].__cause__

    def close(self) -> None:
        pass


class Offline:
    """The gate of a module that is imported only to read its tools."""

    def request(self, message: Message) -> dict[str, Any]:
        raise Closed('the module uses the gate on import; put that under `if __name__ == "__main__":`')

    def close(self) -> None:
        pass


def bundled_binary() -> str | None:
    """The `seamgate` that came in our wheel. It is not on PATH unless its environment is activated."""
    with suppress(importlib.metadata.PackageNotFoundError):
        for file in importlib.metadata.files("seamgate") or []:
            if file.name == "seamgate":
                return str(file.locate())
    return None


class Child:
    """A `seamgate serve` of our own. It exits when its stdin closes, so it cannot outlive us."""

    def __init__(self, binary: str, config: str | None, timeout: float) -> None:
        found = shutil.which(binary)
        if found is None:
            raise Unreachable(f"{binary} was not found: put it on PATH, set SEAMGATE_BIN, or give a URL")
        named = ["--config", os.path.abspath(config)] if config else []
        self._command = [os.path.abspath(found), *named, "serve", "--child"]
        # A restart must find the same policies, wherever the application has gone since.
        self._folder = os.getcwd()
        self._timeout = timeout
        self._lock = threading.Lock()
        self._closed = False
        self._start()

    def _start(self) -> None:
        pipe = subprocess.PIPE
        try:
            # In a session of its own it survives Ctrl-C, and can record the call that was interrupted.
            process = subprocess.Popen(
                self._command, stdin=pipe, stdout=pipe, stderr=pipe, cwd=self._folder, start_new_session=True
            )
        except OSError as error:
            raise Unreachable(f"{self._command[0]} could not be started: {error}") from error
        assert process.stdout and process.stderr
        stop = weakref.finalize(self, _stop, process)
        said: deque[str] = deque(maxlen=100)
        relay = threading.Thread(target=_relay, args=(process.stderr, said), daemon=True)
        relay.start()
        watchdog = threading.Timer(self._timeout, process.kill)
        watchdog.start()
        try:
            with process.stdout:
                ready = json.loads(process.stdout.readline())
            self._remote = Remote(ready["url"], Token(ready["token"]), self._timeout)
        except (ValueError, KeyError, TypeError):
            stop()
            relay.join(1)
            raise Unreachable("\n".join(["seamgate did not start:", *said])) from None
        finally:
            watchdog.cancel()
        self._process, self._stop = process, stop

    def request(self, message: Message) -> dict[str, Any]:
        with self._lock:
            if self._closed:
                raise Closed("the gate has been closed")
            if self._process.poll() is not None:
                self._stop()
                self._start()
            remote = self._remote
        return remote.request(message)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._stop()


def _relay(stderr: IO[bytes], said: deque[str]) -> None:
    with stderr:
        for line in stderr:
            said.append(line.decode(errors="replace").rstrip())
            log.warning("%s", said[-1])


def _stop(process: "subprocess.Popen[bytes]") -> None:
    assert process.stdin
    process.stdin.close()
    try:
        process.wait(5)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
