import asyncio

import pytest
from agents import Agent, RunConfig, Runner, RunState, function_tool, handoff
from agents.testing import ScriptedModel, assistant_message, function_call
from frameworks import OpenAIAgents

import seamgate
from seamgate.openai_agents import govern, pauses


@pytest.fixture
def paid():
    return []


@pytest.fixture
def clerk(paid):
    @function_tool
    def pay(amount: int) -> str:
        paid.append(amount)
        return "paid"

    script = [[function_call("pay", {"amount": 200}, call_id="p")], [assistant_message("Done.")]]
    return Agent("clerk", model=ScriptedModel(script), tools=[pay])


@pytest.mark.parametrize("wrap", [lambda agent: agent, handoff])
def test_a_pause_after_a_handoff_resumes_from_saved_state(gate, shop, clerk, paid, wrap):
    model = ScriptedModel([[function_call("transfer_to_clerk", {}, call_id="h")]])
    desk = Agent("desk", model=model, handoffs=[wrap(clerk)])
    clerk.handoffs.append(desk)
    result = asyncio.run(Runner.run(govern(desk, gate), "Pay."))
    assert not paid
    shop.approve(pauses(result)["p"].approval)
    state = asyncio.run(RunState.from_string(desk, result.to_state().to_string()))
    state.approve(state.get_interruptions()[0])
    assert (asyncio.run(Runner.run(desk, state)).final_output, paid) == ("Done.", [200])


def test_an_agent_used_as_a_tool_is_governed_too(gate, shop, clerk, paid):
    script = [[function_call("send", {"input": "Pay."}, call_id="s")], [assistant_message("Over.")]]
    desk = govern(Agent("desk", model=ScriptedModel(script), tools=[clerk.as_tool("send", "Asks.")]), gate)
    result = asyncio.run(Runner.run(desk, "Pay."))
    assert (len(result.interruptions), paid) == (1, [])
    shop.approve(shop.cli("approvals", "list", "--json").split('"id":"')[1].split('"')[0])
    state = result.to_state()
    state.approve(result.interruptions[0])
    assert (asyncio.run(Runner.run(desk, state)).final_output, paid) == ("Over.", [200])


def test_ways_round_the_gate_are_refused(gate, clerk, paid):
    govern(clerk, gate)
    with pytest.raises(seamgate.Ungovernable, match="clone"):
        asyncio.run(Runner.run(clerk.clone(), "Pay."))
    other = RunConfig(model=ScriptedModel([[function_call("pay", {"amount": 1}, call_id="p")]]))
    with pytest.raises(seamgate.Ungovernable, match="RunConfig"):
        asyncio.run(Runner.run(clerk, "Pay.", run_config=other))
    with pytest.raises(seamgate.Ungovernable, match="provider="):
        govern(Agent("named", model="some-model"), gate)
    assert not paid


def test_history_from_another_process_is_masked_too(gate):
    agent = OpenAIAgents(gate, ["Bye."], {})
    agent.history = [{"role": "user", "content": "536-22-1234"}, {"role": "assistant", "content": "Noted."}]
    assert agent.run("Thanks.").seen == [[("user", "[masked:ssn]"), ("user", "Thanks.")]]


def test_malformed_arguments_get_the_gates_answer(gate):
    agent = OpenAIAgents(gate, [[("send", '{"to": ')], "Oh."], {"send": pytest.fail}).run("Send.")
    if agent.result.interruptions:
        agent.resume()
    assert agent.results()[0].startswith("DENIED by policy: ")
