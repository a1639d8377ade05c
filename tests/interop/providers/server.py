"""A provider on the loopback interface, whose model follows a plan."""

import json
import re
import threading
import traceback
from collections import Counter, deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from apis import Refusal, Responses, Turn, require
from sdk_types import Mismatch

CONTEXT_TOKENS = 6000
BYTES_PER_TOKEN = 4
# A step of the plan at which the request gets no reply.
HANG = "hang"


class Provider(ThreadingHTTPServer):
    """Each step of `plan` is a list of calls: a tool's description, and its arguments.

    With no step left, or when asked for a summary, the model repeats the code words that it can see.
    """

    def __init__(self, api):
        super().__init__(("127.0.0.1", 0), Handler)
        self.api, self.plan = api, deque()
        self.accepted, self.refused, self.faults = [], Counter(), []
        self.hanging = threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def reply(self, body):
        self.api.check(body)
        text = json.dumps(body)
        tokens = len(text) // BYTES_PER_TOKEN
        if tokens > CONTEXT_TOKENS:
            raise self.api.overflow(tokens, CONTEXT_TOKENS)
        self.accepted.append(body)
        number = len(self.accepted)
        last = json.dumps(body[self.api.conversation][-1])
        if "Summarise the conversation" in last or not self.plan:
            words = " ".join(sorted(set(re.findall(r"CODE-[A-Z]+", text))))
            return Turn(number, f"I know {words}.", [], tokens)
        step = self.plan.popleft()
        if step == HANG:
            return None
        names = {tool["description"]: tool["name"] for tool in self.api.tools(body)}
        calls = [
            (f"call_{number}_{index}", names[tool], json.dumps(arguments))
            for index, (tool, arguments) in enumerate(step)
        ]
        return Turn(number, "One moment.", calls, tokens)


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        provider, api = self.server, self.server.api
        try:
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            require(self.path == api.path, f"Invalid URL (POST {self.path})")
            api.check_headers(self.headers)
            turn = provider.reply(body)
        except Mismatch as mismatch:
            self.refuse(Refusal(str(mismatch)))
        except Refusal as refusal:
            self.refuse(refusal)
        else:
            if turn:
                self.send(200, "text/event-stream", list(api.stream(body, turn)))
            else:
                provider.hanging.set()
                # This returns when the client has gone.
                self.rfile.read()

    def handle(self):
        try:
            super().handle()
        except ConnectionError:
            pass
        except Exception:
            self.server.faults.append(traceback.format_exc())
            raise

    def refuse(self, refusal):
        # The client may adapt and go on, so a mistake of its own has to be remembered here.
        if refusal.kind == "invalid":
            self.server.faults.append(str(refusal))
        self.server.refused[refusal.kind] += 1
        api, is_odd = self.server.api, self.server.refused["overflow"] % 2
        if refusal.kind == "overflow" and isinstance(api, Responses) and is_odd:
            # This API may also report an overflow after it has begun the stream.
            self.send(200, "text/event-stream", [api.frame(api.error_event(refusal))])
        else:
            self.send(400, "application/json", [json.dumps(api.error(refusal))])

    def send(self, status, kind, parts):
        self.send_response(status)
        self.send_header("content-type", kind)
        self.end_headers()
        for part in parts:
            self.wfile.write(part.encode())
