"""Each real framework's agent, with a scripted model, behind one interface.

Pydantic AI reaches its script through its real OpenAI client, on loopback.

A script is a list of replies: a text, or a list of (tool, args). A tool is a function of its
arguments. `seen` has, for each request, the (role, text) of what the model was given.
"""

import asyncio
import json
import os
import uuid

from openai_mock import Cut, Provider

os.environ.update(
    LANGSMITH_TRACING="false",
    LANGCHAIN_TRACING_V2="false",
    OPENAI_AGENTS_DISABLE_TRACING="true",
    PYDANTIC_AI_NO_BANNER="1",
    PYDANTIC_AI_NO_VERSION_CHECK="1",
    ENABLE_INSTRUMENTATION="false",
    AGENT_FRAMEWORK_USER_AGENT_DISABLED="true",
)

ANY_ARGUMENTS = {"type": "object", "properties": {}, "additionalProperties": True}


class Door:
    def __init__(self, gate, script, tools, *, native=(), stream=False, **options):
        self.script, self.seen, self.limits, self.stream = list(script), [], [], stream
        self.streamed, self.pauses, self.answer = "", [], None
        self.build(gate, tools, list(native), options)

    def reply(self, given, most_tokens):
        self.seen.append(given)
        self.limits.append(most_tokens)
        reply = self.script.pop(0)
        if isinstance(reply, Cut):
            return reply
        return (reply, []) if isinstance(reply, str) else ("", reply)

    def results(self):
        return [text for role, text in self.seen[-1] if role == "tool"]


class LangChain(Door):
    def build(self, gate, tools, native, options):
        from langchain.agents import create_agent
        from langchain_core.language_models import BaseChatModel
        from langchain_core.messages import AIMessage
        from langchain_core.outputs import ChatGeneration, ChatResult
        from langchain_core.tools import StructuredTool
        from langgraph.checkpoint.memory import InMemorySaver
        from seamgate.langchain import SeamgateMiddleware

        door = self

        class Scripted(BaseChatModel):
            _llm_type = "scripted"

            def bind_tools(self, tools, **settings):
                return self.bind(**settings)

            def _generate(self, messages, stop=None, run_manager=None, **settings):
                given = [
                    ({"human": "user"}.get(m.type, m.type), str(m.text))
                    for m in messages
                ]
                text, calls = door.reply(given, settings.get("max_tokens"))
                # The same ids on every turn, as some providers give.
                calls = [
                    {"name": n, "args": a, "id": f"call_{at}"}
                    for at, (n, a) in enumerate(calls)
                ]
                return ChatResult(
                    generations=[
                        ChatGeneration(message=AIMessage(text, tool_calls=calls))
                    ]
                )

        made = [
            StructuredTool(
                name=name,
                description=name,
                args_schema=ANY_ARGUMENTS,
                func=by_name(run),
            )
            for name, run in tools.items()
        ]
        saver = options.pop("checkpointer", None) or InMemorySaver()
        self.config = {
            "configurable": {
                "thread_id": options.pop("thread", None) or uuid.uuid4().hex
            }
        }
        middleware = [SeamgateMiddleware(gate, **options)]
        self.agent = create_agent(
            Scripted(), made + native, middleware=middleware, checkpointer=saver
        )

    def run(self, prompt):
        return self.go({"messages": [("user", prompt)]})

    def resume(self):
        from langgraph.types import Command

        waiting = self.agent.get_state(self.config).interrupts
        return self.go(Command(resume={each.id: True for each in waiting}))

    def go(self, given, **options):
        async def stream():
            async for message, _ in self.agent.astream(
                given, self.config, stream_mode="messages"
            ):
                self.streamed += message.text

        if self.stream:
            asyncio.run(stream())
        else:
            self.agent.invoke(given, self.config, **options)
        state = self.agent.get_state(self.config)
        self.pauses = [
            (each.value["approval"], each.value["message"]) for each in state.interrupts
        ]
        self.answer, self.state = state.values["messages"][-1].text, repr(state.values)
        return self


class AgentFramework(Door):
    def build(self, gate, tools, native, options):
        import agent_framework as af
        from seamgate.agent_framework import middleware

        door = self

        class Scripted(
            af.FunctionInvocationLayer, af.ChatMiddlewareLayer, af.BaseChatClient
        ):
            def _inner_get_response(self, *, messages, stream, options, **_):
                given = [
                    (
                        message.role,
                        part.result if part.type == "function_result" else part.text,
                    )
                    for message in messages
                    for part in message.contents
                    if part.type in ("text", "function_result")
                ]
                reply = door.reply(given, options.get("max_tokens"))
                reason = reply.reason if isinstance(reply, Cut) else None
                text, calls = ("", reply.calls) if reason else reply
                parts = [af.Content.from_text(text)] if text else []
                for at, (name, args) in enumerate(calls):
                    parts.append(
                        af.Content.from_function_call(
                            f"call_{at}",
                            name,
                            arguments=args
                            if isinstance(args, str)
                            else json.dumps(args),
                        )
                    )

                async def whole():
                    return af.ChatResponse(
                        messages=[af.Message("assistant", parts)], finish_reason=reason
                    )

                async def pieces():
                    for part in parts:
                        yield af.ChatResponseUpdate(
                            role="assistant", contents=[part], finish_reason=reason
                        )

                return self._build_response_stream(pieces()) if stream else whole()

        made = [
            af.FunctionTool(
                name=name,
                description=name,
                input_model=ANY_ARGUMENTS,
                func=by_name(run),
            )
            for name, run in tools.items()
        ]
        self.agent = af.Agent(
            Scripted(), tools=made + native, middleware=middleware(gate, **options)
        )
        self.session = self.agent.create_session()

    def resume(self):
        from agent_framework import Message

        return self.run(
            Message(
                "user",
                [each.to_function_approval_response(True) for each in self.waiting],
            )
        )

    def run(self, prompt):
        async def go():
            running = self.agent.run(prompt, session=self.session, stream=self.stream)
            if not self.stream:
                return await running
            async for update in running:
                self.streamed += update.text
            return await running.get_final_response()

        response = asyncio.run(go())
        self.waiting = response.user_input_requests
        about = [each.additional_properties for each in self.waiting]
        self.pauses = [(each["approval"], each["message"]) for each in about]
        self.answer, self.state = response.text, repr(self.session.to_dict())
        return self


class OpenAIAgents(Door):
    def build(self, gate, tools, native, options):
        from agents import Agent, FunctionTool
        from agents.testing import (
            ModelStep,
            ScriptedModel,
            assistant_message,
            function_call,
        )
        from seamgate.openai_agents import govern

        def respond(call):
            given = [
                ("tool", item["output"])
                if "output" in item
                else ("user", item["content"])
                for item in call.input
                if "output" in item or item.get("role") == "user"
            ]
            text, calls = self.reply(given, call.model_settings.max_tokens)
            # The SDK itself refuses an id that repeats within a run.
            calls = [
                function_call(name, args, call_id=uuid.uuid4().hex)
                for name, args in calls
            ]
            return calls or [assistant_message(text)]

        def tool(name, run):
            async def invoke(_, arguments):
                return run(json.loads(arguments))

            return FunctionTool(
                name, name, ANY_ARGUMENTS, invoke, strict_json_schema=False
            )

        model = ScriptedModel([ModelStep.respond(respond) for _ in self.script])
        made = [tool(name, run) for name, run in tools.items()]
        self.agent, self.history = (
            govern(Agent("agent", model=model, tools=made + native), gate, **options),
            [],
        )

    def run(self, prompt):
        return self.go([*self.history, {"role": "user", "content": prompt}])

    def resume(self):
        state = self.result.to_state()
        for item in self.result.interruptions:
            state.approve(item)
        return self.go(state)

    def go(self, given):
        from agents import Runner
        from seamgate.openai_agents import pauses

        async def go():
            if not self.stream:
                return await Runner.run(self.agent, given)
            result = Runner.run_streamed(self.agent, given)
            async for event in result.stream_events():
                self.streamed += repr(getattr(event, "data", ""))
            return result

        self.result = result = asyncio.run(go())
        self.pauses = [
            (pause.approval, pause.message) for pause in pauses(result).values()
        ]
        self.answer, self.history = result.final_output, result.to_input_list()
        self.state = repr(
            [
                (item.raw_item, getattr(item, "output", None))
                for item in result.new_items
            ]
        )
        return self


class PydanticAI(Door):
    def build(self, gate, tools, native, options):
        from pydantic_ai import Agent, DeferredToolRequests, Tool
        from pydantic_ai.capabilities import AbstractCapability
        from pydantic_ai.models.openai import OpenAIResponsesModel
        from pydantic_ai.providers.openai import OpenAIProvider
        from seamgate.pydantic_ai import Seamgate

        def respond(body):
            given = [
                ("tool", item["output"])
                if "output" in item
                else ("user", item["content"])
                for item in body["input"]
                if "output" in item or item.get("role") == "user"
            ]
            return self.reply(given, body.get("max_output_tokens"))

        self.gate, self.history, self.provider = gate, None, Provider(respond)
        made = [
            Tool.from_schema(by_name(run), name, name, ANY_ARGUMENTS)
            for name, run in tools.items()
        ]
        capabilities = [each for each in native if isinstance(each, AbstractCapability)]
        self.agent = Agent(
            OpenAIResponsesModel(
                "mock", provider=OpenAIProvider(openai_client=self.provider.client())
            ),
            tools=made + [each for each in native if each not in capabilities],
            capabilities=[Seamgate(gate, **options), *capabilities],
            output_type=[str, DeferredToolRequests],
        )

    def run(self, prompt):
        from pydantic_ai.messages import repair_messages

        if self.pauses:
            self.history = repair_messages(self.history)
        return self.go(prompt)

    def resume(self):
        from seamgate.pydantic_ai import wait_for_approvals

        results = asyncio.run(wait_for_approvals(self.answer, self.gate, timeout=0))
        return self.go(None, deferred_tool_results=results)

    def go(self, prompt, **options):
        from pydantic_ai.messages import ModelMessagesTypeAdapter

        async def watch(_, events):
            async for event in events:
                self.streamed += repr(event)

        handler = watch if self.stream else None
        result = asyncio.run(
            self.agent.run(
                prompt,
                message_history=self.history,
                event_stream_handler=handler,
                **options,
            )
        )
        assert bool(self.provider.requests[-1].get("stream")) == self.stream
        # Through JSON, as it would be between two processes.
        self.history = ModelMessagesTypeAdapter.validate_json(
            result.all_messages_json()
        )
        self.answer = result.output
        about = getattr(self.answer, "metadata", {}).values()
        self.pauses = [(each["approval"], each["message"]) for each in about]
        # The history keeps a user's message as it was written.
        self.state = repr(
            [
                part
                for message in self.history
                for part in message.parts
                if part.part_kind != "user-prompt"
            ]
        )
        return self


def by_name(run):
    return lambda **args: run(args)


FRAMEWORKS = {
    "langchain": LangChain,
    "agent-framework": AgentFramework,
    "openai-agents": OpenAIAgents,
    "pydantic-ai": PydanticAI,
}
