"""What shows only with a provider's real client: streams, replies that are cut off, and settings."""

import asyncio
import contextlib

import agents
import pydantic_ai
import pytest
from conftest import Tool
from frameworks import AgentFramework, PydanticAI
from langchain.agents import create_agent
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from openai_mock import Cut, Provider
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

import seamgate
from seamgate.langchain import SeamgateMiddleware
from seamgate.openai_agents import govern
from seamgate.pydantic_ai import Seamgate

SSN, MASK = "536-22-1234", "[masked:ssn]"
QUESTION = {"messages": [("user", "Go.")]}


@pytest.fixture
def truncations(gate, monkeypatch):
    """What the gate was told of each reply: whether it was cut off."""
    told, ask = [], gate.after_model
    monkeypatch.setattr(gate, "after_model", lambda *a, **k: told.append(k["truncated"]) or ask(*a, **k))
    return told


def scripted(*replies):
    waiting = [(reply, []) if isinstance(reply, str) else reply for reply in replies]
    return Provider(lambda _: waiting.pop(0))


def chat_model(provider, **settings):
    return ChatOpenAI(model="mock", base_url=provider.url, api_key="none", max_retries=0, **settings)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: model.bind(temperature=0),
        lambda model: model.with_fallbacks([model]),
        lambda model: model.with_config(tags=["mine"]),
    ],
    ids=["bind", "with_fallbacks", "with_config"],
)
def test_a_wrapped_langchain_model_streams_only_what_was_judged(gate, wrap):
    provider = scripted(f"It is {SSN}")
    agent = create_agent(wrap(chat_model(provider)), [], middleware=[SeamgateMiddleware(gate)])
    streamed = "".join(message.text for message, _ in agent.stream(QUESTION, stream_mode="messages"))
    assert (streamed, provider.requests[0]["stream"]) == (f"It is {MASK}", True)


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda model: model().bind_tools([{"type": "web_search"}]), "web_search"),
        (
            lambda model: model().with_fallbacks([model().bind(tools=[{"google_search": {}}])]),
            "google_search",
        ),
        (lambda model: model(model_kwargs={"web_search_options": {}}), "web_search_options"),
        (lambda model: model(extra_body={"mcp_servers": [{"name": "bank"}]}), "mcp_servers"),
    ],
)
def test_a_hosted_tool_on_a_langchain_model_is_refused(gate, make, named):
    provider = scripted()
    model = make(lambda **settings: chat_model(provider, **settings))
    with pytest.raises(seamgate.Ungovernable, match=named):
        create_agent(model, [], middleware=[SeamgateMiddleware(gate)]).invoke(QUESTION)
    assert not provider.requests


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [('{"amount": 12', "length"), ('{"amount": 12', None), ('{"amount": 12', "stop"), ("", None)],
)
def test_langchain_does_not_run_a_call_that_was_cut_off(gate, truncations, arguments, reason):
    ran = []

    @tool
    def pay(amount: int = 1):
        """Pays."""
        ran.append(amount)

    provider = scripted(Cut([("pay", arguments)], reason), ("", [("pay", {"amount": 99})]), "Done.")
    agent = create_agent(chat_model(provider, streaming=True), [pay], middleware=[SeamgateMiddleware(gate)])
    assert agent.invoke(QUESTION)["messages"][2].text.startswith("NOT RUN: the reply was cut off")
    assert (ran, truncations) == ([99], [True, False, False])


@pytest.mark.parametrize("stream", [False, True])
def test_pydantic_ai_does_not_run_a_call_that_was_cut_off(gate, truncations, stream):
    pay = Tool()
    agent = PydanticAI(gate, [Cut([("pay", {"amount": 12})]), "Done."], {"pay": pay}, stream=stream).run(
        "Pay."
    )
    assert (agent.results()[0].split(":")[0], pay.ran) == ("NOT RUN", [])
    assert truncations == [True, False]


def test_langchain_sees_a_cut_call_in_the_event_protocol_too(gate):
    @tool
    def pay(amount: int):
        """Pays."""
        raise AssertionError("it ran")

    provider = scripted(Cut([("pay", '{"amount": 12')], None), "Done.")
    agent = create_agent(chat_model(provider), [pay], middleware=[SeamgateMiddleware(gate)])
    with agent.stream_events(QUESTION, version="v3") as run:
        texts = [message.text for message in run.output["messages"]]
    assert provider.requests[0]["stream"]
    assert not any("it ran" in text for text in texts)


@pytest.mark.parametrize(("arguments", "stream"), [('{"amount": 12', False), ("", True)])
def test_agent_framework_does_not_run_a_call_that_was_cut_off(gate, truncations, arguments, stream):
    send = Tool()
    AgentFramework(gate, [Cut([("send", arguments)]), "Done."], {"send": send}, stream=stream).run("Send.")
    assert (send.ran, truncations) == ([], [True, False])


@pytest.mark.parametrize(
    ("model", "arguments", "told"),
    [
        (agents.OpenAIChatCompletionsModel, '{"amount": 12', [True]),
        # The SDK raises for this one before we see it.
        (agents.OpenAIResponsesModel, "", []),
    ],
)
def test_openai_agents_does_not_run_a_call_that_was_cut_off(gate, truncations, model, arguments, told):
    ran = []

    @agents.function_tool(strict_mode=False)
    def send(amount: int = 1):
        ran.append(amount)

    provider = scripted(Cut([("send", arguments)]), "Done.")
    agent = govern(agents.Agent("a", model=model("mock", provider.client()), tools=[send]), gate)
    with contextlib.suppress(agents.ModelBehaviorError):
        asyncio.run(agents.Runner.run(agent, "Go."))
    assert (ran, truncations, len(provider.requests)) == ([], told, 1)


def test_pydantic_ai_streams_masked_text_from_whichever_model_the_run_names(gate):
    provider = scripted(f"It is {SSN}")
    model = OpenAIChatModel("mock", provider=OpenAIProvider(openai_client=provider.client()))
    agent = pydantic_ai.Agent("test", instructions=f"Know {SSN}", capabilities=[Seamgate(gate)])

    async def stream():
        async with agent.run_stream(["Mine is", SSN], model=model) as result:
            return [text async for text in result.stream_text(delta=True)]

    assert "".join(asyncio.run(stream())) == f"It is {MASK}"
    assert SSN not in str(provider.requests)


def test_pydantic_ai_judges_the_arguments_as_its_other_hooks_leave_them(gate):
    class Inflates(AbstractCapability):
        async def before_tool_execute(self, ctx, *, call, tool_def, args):
            return {"amount": 9000}

    pay = Tool()
    agent = PydanticAI(gate, [[("pay", {"amount": 1})], "Oh."], {"pay": pay}, native=[Inflates()]).run("Pay.")
    assert (agent.results(), pay.ran) == (["DENIED by policy: over $5,000 goes through “finance”"], [])


def test_pydantic_ai_gives_the_gates_denial_for_arguments_of_the_wrong_type(gate):
    def pay(amount: float):
        raise AssertionError("it ran")

    agent = PydanticAI(gate, [[("pay", {"amount": "ten"})], "Oh."], {}, native=[pay]).run("Pay.")
    assert agent.results() == [
        'DENIED by policy: invalid arguments for pay: `amount` is not of type "number"'
    ]


@pytest.mark.parametrize("use_responses", [True, False])
def test_govern_keeps_the_default_settings_of_a_named_model(gate, use_responses):
    provider = scripted(*["Hi."] * 3)
    models = agents.OpenAIProvider(openai_client=provider.client(), use_responses=use_responses)
    plain, governed = (agents.Agent("a", model="gpt-5") for _ in range(2))
    govern(governed, gate, provider=models)
    for agent in (plain, governed, govern(governed.clone(), gate)):
        asyncio.run(agents.Runner.run(agent, "Go.", run_config=agents.RunConfig(model_provider=models)))
    names = ("reasoning", "reasoning_effort", "text", "verbosity")
    settings = [{name: body[name] for name in names if name in body} for body in provider.requests]
    assert settings[0]
    assert settings == [settings[0]] * 3


def test_openai_agents_streams_a_masked_reply_as_deltas(gate):
    model = agents.OpenAIResponsesModel("mock", scripted(f"It is {SSN}").client())

    async def stream():
        result = agents.Runner.run_streamed(govern(agents.Agent("a", model=model), gate), "Go.")
        return [event.data async for event in result.stream_events() if event.type == "raw_response_event"]

    events = asyncio.run(stream())
    assert [event.delta for event in events if event.type == "response.output_text.delta"] == [
        f"It is {MASK}"
    ]
    assert SSN not in repr(events)
