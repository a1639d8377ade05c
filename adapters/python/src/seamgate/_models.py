"""The two model seams, in terms that every framework's messages are translated to."""

import hashlib
import json
import threading
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ._caller import KEY
from ._errors import Denied, GateError, Paused
from ._gate import Args, Gate
from ._results import field

TEXTS_REMEMBERED = 50_000

CUT_OFF = "NOT RUN: the reply was cut off, so this call may be incomplete. Make it again."
# The finish reasons, in lower case, with which providers report a reply that they did not complete.
_CUT_REASONS = {
    "content_filter",
    "error",
    "incomplete",
    "length",
    "max_output_tokens",
    "max_tokens",
    "model_context_window_exceeded",
    "model_length",
}


@dataclass
class Text:
    """One piece of text that the model is to read, and `place` is where the framework keeps it."""

    role: str
    text: str
    place: Any
    tool: str | None = None
    answered: bool = False


@dataclass
class Request:
    system: str
    tools: list[str]
    temperature: float | None
    max_output_tokens: int | None


@dataclass
class Reply:
    text: str
    thinking: str
    calls: list[tuple[str, Any]]


class ModelSeams:
    """Sends the gate each text once, and remembers what it made of it.

    Frameworks hand the model the whole history each time, often from a copy that was never masked.
    History that this process has not seen judged is sent too, so it cannot slip past a mask.
    """

    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._lock = threading.Lock()
        # None stands for a text that was left as it is.
        self._judged: OrderedDict[bytes, str | None] = OrderedDict()

    def before(
        self, model: str, request: Request, texts: list[Text], *, new_turn: bool = False
    ) -> tuple[Request, list[Text]]:
        """The request to make, and those of `texts` that must change, with their new text.

        `new_turn` says that the user has written again instead of waiting for a paused call.
        """
        released = self._recall(texts)
        new = texts[len(released) :]
        messages = [{"role": t.role, "text": t.text} | ({"tool": t.tool} if t.tool else {}) for t in new]
        # Inside a tool, the "user" is the agent that called it, and its other calls still wait.
        turn = {"new_turn": True} if new_turn and KEY.get() is None else {}
        judged = _allowed(self._gate.before_model(model, messages, **vars(request), **turn), "request")
        fresh = [field(each, "text", str) for each in _parts(judged, "messages", len(new))]
        self._remember(zip(new, fresh, strict=True))
        changed = [
            Text(old.role, text, old.place)
            for old, text in zip(texts, released + fresh, strict=True)
            if text != old.text
        ]
        system, tools = field(judged, "system", str), field(judged, "tools", list)
        return Request(system, tools, judged.get("temperature"), judged.get("max_output_tokens")), changed

    def after(
        self, model: str, reply: Reply, tokens: tuple[int | None, int | None], *, truncated: bool
    ) -> Reply:
        answer = self._gate.after_model(
            model,
            reply.text,
            thinking=reply.thinking,
            tool_calls=[{"name": name, "args": args} for name, args in reply.calls],
            usage={"input_tokens": tokens[0] or 0, "output_tokens": tokens[1] or 0},
            truncated=truncated
            or any(isinstance(args, str) and not is_json(args) for _, args in reply.calls),
        )
        judged = _allowed(answer, "response")
        calls = [(each["name"], each["args"]) for each in _parts(judged, "tool_calls", len(reply.calls))]
        return Reply(field(judged, "text", str), field(judged, "thinking", str), calls)

    def _recall(self, texts: list[Text]) -> list[str]:
        """What became of the texts up to the first that is new, so that the gate gets them in order."""
        released = []
        with self._lock:
            for each in texts:
                key = self._key(each.role, each.text)
                if not each.answered or key not in self._judged:
                    break
                self._judged.move_to_end(key)
                masked = self._judged[key]
                released.append(each.text if masked is None else masked)
        return released

    def _remember(self, pairs: Iterable[tuple[Text, str]]) -> None:
        with self._lock:
            for old, text in pairs:
                self._judged.setdefault(self._key(old.role, text), None)
                if text != old.text:
                    self._judged[self._key(old.role, old.text)] = text
            while len(self._judged) > TEXTS_REMEMBERED:
                self._judged.popitem(last=False)

    def _key(self, role: str, text: str) -> bytes:
        return hashlib.sha256(json.dumps([self._gate._caller(), role, text]).encode()).digest()


def parsed(arguments: str) -> Any:
    """A model's arguments, or their text if they are not a JSON object."""
    try:
        value = json.loads(arguments or "{}")
        json.dumps(value, allow_nan=False)
    except (ValueError, RecursionError):
        return arguments
    return value if isinstance(value, dict) else arguments


def is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def is_cut(finish_reason: object) -> bool:
    return isinstance(finish_reason, str) and finish_reason.lower() in _CUT_REASONS


def withheld(kind: object) -> str:
    return f"[{kind} withheld: only text can be checked]"


def _allowed(answer: Args, part: str) -> Args:
    verdict = field(answer, "verdict", str)
    if verdict == "allow":
        return dict(field(answer, part, dict))
    message = field(answer, "message", str)
    raise Paused(message, answer.get("approval")) if verdict == "pause" else Denied(message)


def _parts(judged: Args, name: str, count: int) -> list[Args]:
    parts: list[Args] = field(judged, name, list)
    if len(parts) != count:
        raise GateError(f"a policy changed the number of `{name}`, which this framework cannot follow")
    return parts
