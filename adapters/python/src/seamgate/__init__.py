"""The Python client of Seamgate. Every decision is the gate's: this package only asks and obeys."""

from ._caller import caller, idempotency_key
from ._errors import Denied, DidNotHappen, GateError, Paused, SeamgateError, Ungovernable, Unreachable
from ._gate import AsyncGate, Gate
from ._results import Permit, Result

__all__ = [
    "AsyncGate",
    "Denied",
    "DidNotHappen",
    "Gate",
    "GateError",
    "Paused",
    "Permit",
    "Result",
    "SeamgateError",
    "Ungovernable",
    "Unreachable",
    "caller",
    "idempotency_key",
]
