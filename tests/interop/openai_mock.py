"""OpenAI's Responses and Chat Completions APIs on loopback, for the frameworks' real provider clients.

`respond` is given each request's body, and returns (text, calls) or a `Cut`. A call is (tool, args), and
its args may be the text to send.
"""

import http.server
import json
import threading
import uuid
from typing import NamedTuple


class Cut(NamedTuple):
    """A reply that stops early: at the token limit, or with no reason, as when a stream is dropped."""

    calls: list
    reason: str | None = "length"


class Provider:
    def __init__(self, respond):
        self.requests = requests = []

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                requests.append(body)
                reply = respond(body)
                text, calls = ("", reply.calls) if isinstance(reply, Cut) else reply
                calls = [
                    (name, args if isinstance(args, str) else json.dumps(args))
                    for name, args in calls
                ]
                reason = reply.reason if isinstance(reply, Cut) else "stop"
                api = responses if self.path.endswith("/responses") else chat
                whole, events = api(text, calls, reason)
                streamed = body.get("stream")
                self.send_response(200)
                self.send_header(
                    "Content-Type",
                    "text/event-stream" if streamed else "application/json",
                )
                self.end_headers()
                stream = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
                self.wfile.write((stream if streamed else json.dumps(whole)).encode())

            def log_message(self, *_):
                pass

        server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.url = f"http://127.0.0.1:{server.server_port}/v1"

    def client(self):
        from openai import AsyncOpenAI

        return AsyncOpenAI(base_url=self.url, api_key="none", max_retries=0)


def halves(text):
    """Two deltas, so that a value to be masked can straddle them."""
    return [text[:-4], text[-4:]]


def responses(text, calls, reason):
    status = "completed" if reason == "stop" else "incomplete"
    output = [
        {
            "type": "function_call",
            "id": f"fc_{uuid.uuid4().hex}",
            "call_id": f"call_{at}",
            "name": name,
            "arguments": args,
            "status": status,
        }
        for at, (name, args) in enumerate(calls)
    ]
    if text:
        content = [{"type": "output_text", "text": text, "annotations": []}]
        output.append(
            {
                "type": "message",
                "id": "msg_1",
                "role": "assistant",
                "status": status,
                "content": content,
            }
        )
    whole = {
        "id": f"resp_{uuid.uuid4().hex}",
        "object": "response",
        "created_at": 1767614400,
        "model": "mock",
        "status": status,
        "incomplete_details": None
        if reason == "stop"
        else {"reason": "max_output_tokens"},
        "output": output,
        "usage": {
            "input_tokens": 7,
            "output_tokens": 3,
            "total_tokens": 10,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        },
    }
    start = whole | {
        "status": "in_progress",
        "output": [],
        "usage": None,
        "incomplete_details": None,
    }
    events = [{"type": "response.created", "response": start}]
    for at, item in enumerate(output):
        is_text = item["type"] == "message"
        empty = {"content": []} if is_text else {"arguments": ""}
        kind = "output_text" if is_text else "function_call_arguments"
        place = {
            "output_index": at,
            "item_id": item["id"],
            "content_index": 0,
            "logprobs": [],
        }
        events.append(
            {
                "type": "response.output_item.added",
                "output_index": at,
                "item": item | empty,
            }
        )
        for delta in halves(text if is_text else item["arguments"]):
            events.append({"type": f"response.{kind}.delta", "delta": delta, **place})
        events.append(
            {"type": "response.output_item.done", "output_index": at, "item": item}
        )
    events.append({"type": f"response.{status}", "response": whole})
    return whole, [event | {"sequence_number": at} for at, event in enumerate(events)]


def chat(text, calls, reason):
    def answer(kind, choice):
        choices = [{"index": 0, "finish_reason": None, **choice}]
        return {
            "id": "chat_1",
            "object": kind,
            "created": 1767614400,
            "model": "mock",
            "choices": choices,
        }

    made = [
        {
            "index": at,
            "id": f"call_{at}",
            "type": "function",
            "function": {"name": name, "arguments": args},
        }
        for at, (name, args) in enumerate(calls)
    ]
    message = {"role": "assistant", "content": text, "tool_calls": made or None}
    deltas = [{"role": "assistant", "content": part} for part in halves(text)]
    choices = [
        {"delta": delta}
        for delta in [*deltas, *({"tool_calls": [call]} for call in made)]
    ]
    if reason:
        choices.append({"delta": {}, "finish_reason": reason})
    whole = answer("chat.completion", {"message": message, "finish_reason": reason})
    return whole, [answer("chat.completion.chunk", choice) for choice in choices]
