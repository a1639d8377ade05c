"""Each API's rules for a request, its errors, and the events of its reply."""

import hashlib
import json
import re
from dataclasses import dataclass

from anthropic import types as claude
from anthropic.types.message_create_params import MessageCreateParamsStreaming
from openai.types.chat import ChatCompletionChunk
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses import ResponseStreamEvent
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming
from openai.types.shared import ErrorObject
from sdk_types import check

KEY = "not-a-real-key"
THOUGHT = "Let me see."


class Refusal(Exception):
    """A 400. Its `kind` is "invalid" unless a correct client may meet it too."""

    def __init__(self, message, kind="invalid", code=None):
        super().__init__(message)
        self.kind, self.code = kind, code


@dataclass
class Turn:
    """One reply. `calls` holds an id, a name and arguments as JSON, for each call."""

    number: int
    text: str
    calls: list
    tokens: int


def require(holds, message):
    if not holds:
        raise Refusal(message)


def digest(*values):
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]]


class Api:
    longest_name = 64

    def check(self, body):
        check(self.request, body)
        tools = self.tools(body)
        require(
            len({tool["name"] for tool in tools}) == len(tools),
            "Tool names must be unique.",
        )
        for tool in tools:
            self.check_name(tool["name"])
            schema = tool[self.schema]
            require(
                schema.get("type") == "object",
                "A tool's schema must be of type 'object'.",
            )
            require(
                not schema.keys() & {"oneOf", "allOf", "anyOf"},
                "A tool's schema does not support oneOf, allOf, or anyOf at the top level.",
            )
        self.check_conversation(body)

    def check_name(self, name):
        pattern = f"[a-zA-Z0-9_-]{{1,{self.longest_name}}}"
        require(
            re.fullmatch(pattern, name),
            f"The name {name} does not match pattern {pattern}.",
        )

    def tools(self, body):
        return body.get("tools", [])

    def stream(self, body, turn):
        return map(self.frame, self.events(body, turn))

    def frame(self, event):
        check(self.event, event)
        name = f"event: {event['type']}\n" if "type" in event else ""
        return f"{name}data: {json.dumps(event)}\n\n"


class OpenAi(Api):
    schema = "parameters"

    def check_headers(self, headers):
        require(
            headers["authorization"] == f"Bearer {KEY}", "Incorrect API key provided."
        )

    def error(self, refusal):
        error = {
            "message": str(refusal),
            "type": "invalid_request_error",
            "param": None,
            "code": refusal.code,
        }
        check(ErrorObject, error)
        return {"error": error}


class Chat(OpenAi):
    path, conversation = "/v1/chat/completions", "messages"
    request, event = CompletionCreateParamsStreaming, ChatCompletionChunk

    def tools(self, body):
        return [tool["function"] for tool in body.get("tools", [])]

    def overflow(self, tokens, limit):
        message = (
            f"This model's maximum context length is {limit} tokens. However, your messages "
            f"resulted in {tokens} tokens. Please reduce the length of the messages."
        )
        return Refusal(message, "overflow", "context_length_exceeded")

    def check_conversation(self, body):
        unanswered = (
            "An assistant message with 'tool_calls' must be followed by tool messages."
        )
        waiting = set()
        for message in body["messages"]:
            if message["role"] == "tool":
                require(
                    message["tool_call_id"] in waiting,
                    "Messages with role 'tool' must be a response to a message with 'tool_calls'.",
                )
                waiting.remove(message["tool_call_id"])
                continue
            require(not waiting, unanswered)
            for call in message.get("tool_calls", []):
                self.check_name(call["function"]["name"])
                waiting.add(call["id"])
            require(
                waiting or message.get("content") is not None,
                "'content' must be a string.",
            )
        require(not waiting, unanswered)

    def stream(self, body, turn):
        yield from super().stream(body, turn)
        yield "data: [DONE]\n\n"

    def events(self, body, turn):
        head = {
            "id": f"chatcmpl-{turn.number}",
            "object": "chat.completion.chunk",
            "created": 1,
            "model": body["model"],
        }

        def chunk(finish=None, **delta):
            return head | {
                "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]
            }

        yield chunk(role="assistant", content="")
        for part in halves(turn.text):
            yield chunk(content=part)
        for index, (call, name, arguments) in enumerate(turn.calls):
            function = {"name": name, "arguments": ""}
            yield chunk(
                tool_calls=[
                    {
                        "index": index,
                        "id": call,
                        "type": "function",
                        "function": function,
                    }
                ]
            )
            for part in halves(arguments):
                yield chunk(
                    tool_calls=[{"index": index, "function": {"arguments": part}}]
                )
        yield chunk("tool_calls" if turn.calls else "stop")
        if body.get("stream_options", {}).get("include_usage"):
            usage = {
                "prompt_tokens": turn.tokens,
                "completion_tokens": 9,
                "total_tokens": turn.tokens + 9,
            }
            yield head | {"choices": [], "usage": usage}


class Responses(OpenAi):
    path, conversation = "/v1/responses", "input"
    request, event = ResponseCreateParamsStreaming, ResponseStreamEvent

    def __init__(self):
        # For each call that was made, the id of the reasoning that led to it.
        self.reasoning = {}

    def overflow(self, tokens, limit):
        message = "Your input exceeds the context window of this model. Please adjust your input and try again."
        return Refusal(message, "overflow", "context_length_exceeded")

    def check_conversation(self, body):
        require(
            body.get("store") is False, "Nothing may be stored: set `store` to false."
        )
        require("previous_response_id" not in body, "Previous response not found.")
        waiting, seen, items = set(), set(), body["input"]
        for item, following in zip(items, [*items[1:], {"role": "user"}]):
            if item.get("type") == "reasoning":
                require(
                    item.get("encrypted_content") == digest(item["id"]),
                    f"The encrypted content for item {item['id']} could not be verified.",
                )
                require(
                    following.get("type") == "function_call"
                    or following.get("role") == "assistant",
                    f"Item '{item['id']}' of type 'reasoning' was provided without its required following item.",
                )
                require(
                    item["id"] not in seen,
                    f"Duplicate item found with id {item['id']}.",
                )
                seen.add(item["id"])
            elif item.get("type") == "function_call":
                self.check_name(item["name"])
                require(
                    self.reasoning.get(item["call_id"]) in seen,
                    f"Item '{item['call_id']}' was provided without its required 'reasoning' item.",
                )
                waiting.add(item["call_id"])
            elif item.get("type") == "function_call_output":
                require(
                    item["call_id"] in waiting,
                    "No tool call found for function call output.",
                )
                waiting.remove(item["call_id"])
        require(not waiting, f"No tool output found for function call {waiting}.")

    def events(self, body, turn):
        for number, (kind, fields) in enumerate(self.unnumbered(body, turn)):
            yield {"type": f"response.{kind}", "sequence_number": number} | fields

    def error_event(self, refusal):
        return {
            "type": "error",
            "sequence_number": 0,
            "code": refusal.code,
            "message": str(refusal),
            "param": "input",
        }

    def unnumbered(self, body, turn):
        response = {
            "id": f"resp_{turn.number}",
            "object": "response",
            "created_at": 1,
            "model": body["model"],
            "status": "in_progress",
            "output": [],
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": body.get("tools", []),
        }
        yield "created", {"response": response}
        output = self.output(body, turn)
        for index, item in enumerate(output):
            yield from self.item_events(index, item)
        usage = {
            "input_tokens": turn.tokens,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": 9,
            "output_tokens_details": {"reasoning_tokens": 4},
            "total_tokens": turn.tokens + 9,
        }
        yield (
            "completed",
            {
                "response": response
                | {"status": "completed", "output": output, "usage": usage}
            },
        )

    def output(self, body, turn):
        summary = [{"type": "summary_text", "text": THOUGHT}]
        reasoning = {"type": "reasoning", "id": f"rs_{turn.number}", "summary": summary}
        if "reasoning.encrypted_content" in body.get("include", []):
            reasoning["encrypted_content"] = digest(reasoning["id"])
        message = {
            "type": "message",
            "id": f"msg_{turn.number}",
            "role": "assistant",
            "status": "completed",
            "phase": "commentary" if turn.calls else "final_answer",
            "content": [{"type": "output_text", "text": turn.text, "annotations": []}],
        }
        output = [reasoning, message]
        for call, name, arguments in turn.calls:
            self.reasoning[call] = reasoning["id"]
            output.append(
                {
                    "type": "function_call",
                    "id": f"fc_{call}",
                    "call_id": call,
                    "name": name,
                    "arguments": arguments,
                    "status": "completed",
                }
            )
        return output

    def item_events(self, index, item):
        place = {"item_id": item["id"], "output_index": index}

        def added(**empty):
            return "output_item.added", {"output_index": index, "item": item | empty}

        if item["type"] == "reasoning":
            yield added(summary=[], encrypted_content=None)
            yield (
                "reasoning_summary_text.delta",
                place | {"summary_index": 0, "delta": THOUGHT},
            )
        elif item["type"] == "message":
            part, place = item["content"][0], place | {"content_index": 0}
            yield added(content=[], status="in_progress")
            yield "content_part.added", place | {"part": part | {"text": ""}}
            for text in halves(part["text"]):
                yield "output_text.delta", place | {"delta": text, "logprobs": []}
            yield "output_text.done", place | {"text": part["text"], "logprobs": []}
            yield "content_part.done", place | {"part": part}
        else:
            yield added(arguments="", status="in_progress")
            for text in halves(item["arguments"]):
                yield "function_call_arguments.delta", place | {"delta": text}
            yield (
                "function_call_arguments.done",
                place | {"arguments": item["arguments"]},
            )
        yield "output_item.done", {"output_index": index, "item": item}


class Messages(Api):
    path, conversation = "/v1/messages", "messages"
    request, event = MessageCreateParamsStreaming, claude.RawMessageStreamEvent
    schema, longest_name = "input_schema", 128

    def check_headers(self, headers):
        require(headers["x-api-key"] == KEY, "invalid x-api-key")
        require(headers["anthropic-version"], "anthropic-version: header is required")

    def error(self, refusal):
        error = {
            "type": "error",
            "error": {"type": "invalid_request_error", "message": str(refusal)},
        }
        check(claude.ErrorResponse, error)
        return error

    def overflow(self, tokens, limit):
        return Refusal(
            f"prompt is too long: {tokens} tokens > {limit} maximum", "overflow"
        )

    def signature(self, body, turns, thinking):
        """Binds thinking to the system prompt, the tools and the first `turns` messages."""
        before = [
            [
                {key: value for key, value in block.items() if key != "cache_control"}
                for block in message["content"]
            ]
            for message in body["messages"][:turns]
        ]
        prefix = digest(body.get("system"), body.get("tools"), before)
        return f"{digest(thinking, prefix)}.{prefix}"

    def check_conversation(self, body):
        waiting, used = [], set()
        for index, message in enumerate(body["messages"]):
            blocks = message["content"]
            require(
                message["role"] == ("user", "assistant")[index % 2],
                "roles must alternate",
            )
            require(
                blocks, f"messages.{index}: all messages must have non-empty content"
            )
            results = [block for block in blocks if block["type"] == "tool_result"]
            require(
                results == blocks[: len(results)]
                and sorted(block["tool_use_id"] for block in results)
                == sorted(waiting),
                f"messages.{index}: each `tool_use` must have a `tool_result` immediately after",
            )
            waiting = []
            for block in blocks:
                if block["type"] == "text":
                    require(block["text"].strip(), "text content must be non-empty")
                elif block["type"] == "tool_use":
                    self.check_name(block["name"])
                    require(block["id"] not in used, "`tool_use` ids must be unique")
                    used.add(block["id"])
                    waiting.append(block["id"])
        require(len(body["messages"]) % 2, "The last message must be the user's.")
        self.check_thinking(body)

    def check_thinking(self, body):
        for index, message in enumerate(body["messages"]):
            for place, block in enumerate(message["content"]):
                if block["type"] != "thinking":
                    continue
                invalid = f"messages.{index}.content.{place}: Invalid `signature` in `thinking` block"
                seal, _, prefix = block["signature"].partition(".")
                require(seal == digest(block["thinking"], prefix), invalid)
                if block["signature"] != self.signature(body, index, block["thinking"]):
                    raise Refusal(
                        f"{invalid}. The block is bound to a different conversation.",
                        "prefix",
                    )

    def events(self, body, turn):
        message = {
            "id": f"msg_{turn.number}",
            "type": "message",
            "role": "assistant",
            "model": body["model"],
            "content": [],
            "usage": {"input_tokens": turn.tokens, "output_tokens": 1},
        }
        yield {"type": "message_start", "message": message}
        for index, (block, deltas) in enumerate(self.blocks(body, turn)):
            yield {
                "type": "content_block_start",
                "index": index,
                "content_block": block,
            }
            for delta in deltas:
                yield {"type": "content_block_delta", "index": index, "delta": delta}
            yield {"type": "content_block_stop", "index": index}
        stop = {"stop_reason": "tool_use" if turn.calls else "end_turn"}
        yield {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 9}}
        yield {"type": "message_stop"}

    def blocks(self, body, turn):
        signature = self.signature(body, len(body["messages"]), THOUGHT)
        deltas = [
            {"type": "thinking_delta", "thinking": THOUGHT},
            {"type": "signature_delta", "signature": signature},
        ]
        yield {"type": "thinking", "thinking": "", "signature": ""}, deltas
        deltas = [{"type": "text_delta", "text": part} for part in halves(turn.text)]
        yield {"type": "text", "text": ""}, deltas
        for call, name, arguments in turn.calls:
            deltas = [
                {"type": "input_json_delta", "partial_json": part}
                for part in halves(arguments)
            ]
            yield {"type": "tool_use", "id": call, "name": name, "input": {}}, deltas


APIS = {"openai": Chat, "openai-responses": Responses, "anthropic": Messages}
