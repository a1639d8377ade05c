"""A loopback stand-in for Slack. It refuses what Slack's documentation says that Slack refuses."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from slack_sdk.errors import SlackObjectFormationError
from slack_sdk.models.blocks import Block

TOKEN = "xoxb-test"
CHANNELS = {"C1", "C2"}


def texts(value):
    """Every text object within a message."""
    if isinstance(value, dict):
        if value.get("type") in ("plain_text", "mrkdwn"):
            yield value
        value = list(value.values())
    if isinstance(value, list):
        for part in value:
            yield from texts(part)


def refusal(message):
    blocks = message.get("blocks", [])
    if not message.get("text"):
        return "no_text"
    if len(blocks) > 50 or not all(
        1 <= len(text["text"]) <= 3000 for text in texts(blocks)
    ):
        return "invalid_blocks"
    try:
        for block in blocks:
            parsed = Block.parse(block)
            if parsed is None:
                return "invalid_blocks"
            parsed.to_dict()
    except SlackObjectFormationError:
        return "invalid_blocks"
    return None


class StandIn(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.messages = {}
        self.ephemeral = []
        self.webhook_messages = []
        # Any other post, as its headers and its body.
        self.posts = []
        self.refused = []
        self.failures_to_come = 0
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def call(self, method, message):
        if message.get("channel") not in CHANNELS:
            return {"error": "channel_not_found"}
        if error := refusal(message):
            return {"error": error}
        if method == "chat.postEphemeral":
            self.ephemeral.append(message)
            return {}
        if method == "chat.postMessage":
            message["ts"] = f"1700000000.{len(self.messages):06}"
        elif method != "chat.update":
            return {"error": "unknown_method"}
        elif (
            self.messages.get(message.get("ts"), {}).get("channel")
            != message["channel"]
        ):
            return {"error": "message_not_found"}
        self.messages[message["ts"]] = message
        return {"channel": message["channel"], "ts": message["ts"]}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        slack = self.server
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        if not self.path.startswith(("/api/", "/services/")):
            slack.posts.append((dict(self.headers), body))
        if slack.failures_to_come:
            slack.failures_to_come -= 1
            return self.answer(429, "rate_limited")
        if self.path.startswith("/services/"):
            error = refusal(json.loads(body))
            (slack.refused if error else slack.webhook_messages).append(
                json.loads(body)
            )
            return self.answer(400 if error else 200, error or "ok")
        if not self.path.startswith("/api/"):
            return self.answer(200, "")
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            reply = {"error": "invalid_auth"}
        elif self.headers.get_all("Content-Type") != [
            "application/json; charset=utf-8"
        ]:
            reply = {"error": "invalid_post_type"}
        else:
            reply = slack.call(self.path.removeprefix("/api/"), json.loads(body))
        if "error" in reply:
            slack.refused.append(reply)
        return self.answer(200, json.dumps({"ok": "error" not in reply, **reply}))

    def answer(self, status, text):
        self.send_response(status)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass
