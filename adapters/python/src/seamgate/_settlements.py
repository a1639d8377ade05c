"""Delivering settlements. The gate takes one twice without harm, and a lost one makes an outcome unknown."""

import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from ._errors import GateError, Unreachable
from ._transport import Busy, Closed, log

Send = Callable[[], dict[str, Any]]

LONGEST_DELAY = 1.0


class Settlements:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._undelivered: list[Send] = []
        self._has_thread = False

    def deliver(self, send: Send, delays: Sequence[float], patience: float) -> dict[str, Any]:
        """Tries for `patience` seconds. Then it raises, and goes on trying in the background."""
        deadline = time.monotonic() + patience
        waits = list(delays)
        while True:
            try:
                return send()
            except Closed:
                raise
            except (Unreachable, Busy):
                if time.monotonic() >= deadline:
                    self._keep(send)
                    raise
            wait = waits.pop(0) if waits else LONGEST_DELAY
            time.sleep(max(min(wait, deadline - time.monotonic()), 0))

    def flush(self) -> None:
        """Sends what is undelivered, until the gate fails to take one."""
        with self._lock:
            waiting = list(self._undelivered)
        for send in waiting:
            is_finished = _try(send)
            with self._lock:
                if send in self._undelivered:
                    self._undelivered.remove(send)
                    if not is_finished:
                        # To the back, so that one that always fails does not hold up the others.
                        self._undelivered.append(send)
            if not is_finished:
                return

    def _keep(self, send: Send) -> None:
        with self._lock:
            self._undelivered.append(send)
            if not self._has_thread:
                self._has_thread = True
                threading.Thread(target=self._retry, name="seamgate-settlements", daemon=True).start()

    def _retry(self) -> None:
        while True:
            time.sleep(LONGEST_DELAY)
            self.flush()
            with self._lock:
                if not self._undelivered:
                    self._has_thread = False
                    return


def _try(send: Send) -> bool:
    """False if it is worth trying again."""
    try:
        send()
    except GateError as error:
        if isinstance(error, Unreachable | Busy) and not isinstance(error, Closed):
            return False
        log.warning("a settlement was given up, so its call's outcome is not recorded: %s", error)
    return True
