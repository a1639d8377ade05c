"""Reaching a gate: over HTTP, and if need be by starting one."""

import http.client
import json
import logging
import os
import shutil
import subprocess
import threading
import time
import weakref
from collections import deque
from contextlib import closing, suppress
from typing import IO, Any
from urllib.parse import urlsplit

from ._errors import GateError, Unreachable

log = logging.getLogger("seamgate")


class Remote:
    """Uses no proxy, follows no redirect and repeats only what the gate turned away with 429."""

    def __init__(self, url: str, token: str, timeout: float) -> None:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.netloc:
            raise ValueError("the gate's URL must look like http://HOST:PORT or https://HOST")
        if not (token and token.isascii() and token.isprintable()):
            raise ValueError("a gate at a URL needs a token of one line: pass token= or set SEAMGATE_TOKEN")
        self._url, self._token, self._timeout = parts, token, timeout

    def _send(self, method: str, path: str, body: bytes | None) -> tuple[int, str, bytes]:
        connect = http.client.HTTPSConnection if self._url.scheme == "https" else http.client.HTTPConnection
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        try:
            with closing(connect(self._url.netloc, timeout=self._timeout)) as connection:
                connection.connect()
                # The gate may refuse a large body unread, and its answer says why.
                with suppress(BrokenPipeError, ConnectionResetError):
                    connection.request(method, self._url.path.rstrip("/") + path, body, headers)
                response = connection.getresponse()
                return response.status, response.getheader("Retry-After", ""), response.read()
        except (OSError, http.client.HTTPException) as error:
            raise Unreachable(f"the gate at {self._url.netloc} did not answer: {error}") from error

    def request(self, method: str, path: str, body: bytes | None) -> dict[str, Any]:
        deadline = time.monotonic() + self._timeout
        while True:
            status, after, raw = self._send(method, path, body)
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
        failure = Unreachable if status >= 500 else GateError
        raise failure(f"{self._url.netloc} answered {path} with {status}: {detail}")

    def close(self) -> None:
        pass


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
            self._remote = Remote(ready["url"], ready["token"], self._timeout)
        except (ValueError, KeyError, TypeError):
            stop()
            relay.join(1)
            raise Unreachable("\n".join(["seamgate did not start:", *said])) from None
        finally:
            watchdog.cancel()
        self._process, self._stop = process, stop

    def request(self, method: str, path: str, body: bytes | None) -> dict[str, Any]:
        with self._lock:
            if self._closed:
                raise Unreachable("the gate has been closed")
            if self._process.poll() is not None:
                self._stop()
                self._start()
            remote = self._remote
        return remote.request(method, path, body)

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
