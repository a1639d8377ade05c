"""What holds in all three frameworks, streaming or not."""

import functools
import json
import subprocess
import sys

import frameworks
import pytest
from agent_framework import MiddlewareFailure
from conftest import Tool

import seamgate

SSN, MASK = "536-22-1234", "[masked:ssn]"


@pytest.fixture(params=frameworks.FRAMEWORKS)
def name(request):
    return request.param


@pytest.fixture(params=["whole", "streamed"])
def door(request, name, gate):
    return functools.partial(frameworks.FRAMEWORKS[name], gate, stream=request.param == "streamed")


def pay(amount):
    return [("pay", {"amount": amount})]


def test_the_driver_gives_the_gates_own_denials(name, shop):
    calls = [("alice", {"amount": 9000}), ("bob", {"amount": 1}), ("alice", {"amount": "all"})]
    said = [
        shop.cli("call", "pay", "--as", who, "--args", json.dumps(a), "--json", code=3) for who, a in calls
    ]
    expected = [{"message": json.loads(line)["message"], "ran": False} for line in said]
    lines = [{"tool": "pay", "args": args, "principal": who} for who, args in calls]
    lines.append(
        {"tool": "pay", "args": {"amount": 1}, "principal": "alice", "session": "s", "returns": "paid"}
    )
    command = [sys.executable, frameworks.__file__.replace("frameworks.py", "doors.py"), name, shop.config]
    printed = subprocess.check_output(command, input="\n".join(map(json.dumps, lines)), text=True)
    assert list(map(json.loads, printed.splitlines())) == [*expected, {"message": "paid", "ran": True}]


def test_rewritten_arguments_run_and_only_the_masked_result_is_kept(door):
    search = Tool(f"found {SSN}")
    agent = door([[("search", {"limit": 500})], "Done."], {"search": search}).run("Look.")
    assert (search.ran, agent.results()) == ([{"limit": 10}], [f"found {MASK}"])
    assert MASK in agent.state
    assert SSN not in agent.state + agent.streamed


def test_data_is_judged_as_json_and_can_be_withheld(door):
    search = Tool({"label": "restricted", "text": "plans"})
    agent = door([[("search", {"limit": 1})], "Done."], {"search": search}).run("Look.")
    assert agent.results()[0].startswith("DENIED by policy: it is restricted")
    assert "plans" not in agent.state


def test_equal_calls_on_later_turns_are_new_effects(door):
    tool = Tool(lambda _: seamgate.idempotency_key())
    agent = door([pay(1) + pay(1), pay(1), "Done.", pay(1), "Done."], {"pay": tool}).run("Pay.").run("Pay.")
    assert len(tool.ran) == len(set(agent.results())) == 4


def test_a_pause_suspends_and_the_approvers_edit_runs_once(door, shop):
    tool = Tool("paid")
    agent = door([pay(5) + pay(200), "Done."], {"pay": tool}).run("Pay.")
    [(approval, message)] = agent.pauses
    assert message == f"PAUSED for approval {approval}: over $100 needs a manager"
    assert (tool.ran, len(agent.seen)) == ([{"amount": 5}], 1)
    shop.approve(approval, "--args", '{"amount": 150}')
    agent.resume()
    assert tool.ran == [{"amount": 5}, {"amount": 150}]
    assert agent.results() == ["paid", 'An approver changed the arguments to {"amount":150}.\npaid']


def test_resuming_is_not_approving(door, name, shop):
    tool = Tool()
    agent = door([pay(200), "Done."], {"pay": tool}).run("Pay.")
    [(approval, _)] = agent.pauses
    if name == "openai-agents":
        with pytest.raises(seamgate.Paused, match=f"PAUSED for approval {approval}"):
            agent.resume()
        assert not tool.ran
        return
    assert (agent.resume().resume().pauses[0][0], tool.ran) == (approval, [])
    shop.approve(approval)
    assert (agent.resume().answer, len(tool.ran)) == ("Done.", 1)


def test_a_rejection_reaches_the_model(door, shop):
    tool = Tool()
    agent = door([pay(200), "Sorry."], {"pay": tool}).run("Pay.")
    shop.cli("approvals", "reject", agent.pauses[0][0], "--as", "maria")
    assert agent.resume().results()[0].startswith("DENIED by policy: ")
    assert not tool.ran


def test_a_held_result_is_released_without_running_again(door, name, shop):
    tool = Tool("DRAFT 1")
    agent = door([pay(1), "Done."], {"pay": tool})
    if name == "openai-agents":
        with pytest.raises(seamgate.Paused, match="its result is held"):
            agent.run("Pay.")
        return
    assert "DRAFT" not in agent.run("Pay.").state
    shop.approve(agent.pauses[0][0])
    assert (agent.resume().results(), len(tool.ran)) == (["DRAFT 1"], 1)


def test_a_tool_that_raises_is_not_sent_again_unless_declared(door):
    tool = Tool(OSError("reset"))
    agent = door([pay(1), pay(1), "Oh."], {"pay": tool}).run("Pay.")
    assert [text.split(" for ")[0] for text in agent.results()] == ["OUTCOME UNKNOWN"] * 2
    assert len(tool.ran) == 1
    door([pay(2), pay(2), "Oh."], {"pay": tool}, did_not_happen=(OSError,)).run("Pay.")
    assert len(tool.ran) == 3


@pytest.mark.parametrize("goes_down_after", ["after_model", "admit"])
def test_a_gate_that_goes_down_stops_the_agent(door, name, gate, monkeypatch, goes_down_after):
    ask = getattr(gate, goes_down_after)
    monkeypatch.setattr(gate, goes_down_after, lambda *a, **k: (ask(*a, **k), gate.close())[0])
    monkeypatch.setattr("seamgate._gate.SETTLE_DELAYS", ())
    tool = Tool("receipt")
    agent = door([pay(1), "Done."], {"pay": tool})
    if name == "langchain":
        assert agent.run("Pay.").pauses == [(None, "the gate has been closed")]
        assert "receipt" not in agent.state
    else:
        with pytest.raises(MiddlewareFailure if name == "agent-framework" else seamgate.Unreachable):
            agent.run("Pay.")
    assert (len(tool.ran), len(agent.seen)) == (goes_down_after == "admit", 1)


def test_masks_at_the_model_seams_hold_on_later_turns(door):
    agent = door([f"Noted {SSN}", "Bye."], {}).run(f"Mine is {SSN}")
    assert (agent.answer, agent.limits) == (f"Noted {MASK}", [200])
    assert agent.run("Thanks.").seen[1][0] == ("user", f"Mine is {MASK}")
    assert SSN not in repr(agent.seen) + agent.state + agent.streamed
    assert (MASK in agent.streamed) == agent.stream


def test_a_denial_at_a_model_seam_ends_the_run(door):
    agent = door(["Never asked."], {})
    with pytest.raises(seamgate.Denied, match="no gossip"):
        agent.run("Any gossip?")
    assert not agent.seen
    agent = door(["I guarantee it."], {})
    with pytest.raises(seamgate.Denied, match="no promises"):
        agent.run("Sure?")
    assert "guarantee" not in agent.streamed


def test_a_hosted_tool_is_refused(door, name):
    from agents import WebSearchTool

    agent = door(["Hi."], {}, native=[WebSearchTool() if name == "openai-agents" else {"type": "web_search"}])
    with pytest.raises(seamgate.Ungovernable, match="web_search"):
        agent.run("Look.")
    assert not agent.seen


def test_arguments_that_the_framework_refuses_did_not_happen(door, name, shop):
    import agent_framework
    import agents
    import langchain_core.tools

    def pay(amount: int) -> str:
        """Pays."""
        raise OSError("reset")

    make = {"langchain": langchain_core.tools.tool, "agent-framework": agent_framework.tool}
    tool = make.get(name, agents.function_tool)(pay)
    script = [[("pay", {"amount": 1.5})], [("pay", {"amount": 1})], "Oh."]
    agent = door(script, {}, native=[tool]).run("Pay.")
    assert [text.startswith("OUTCOME UNKNOWN") for text in agent.results()] == [False, True]
    assert len(shop.cli("effects", "list", "--json").splitlines()) == 1
