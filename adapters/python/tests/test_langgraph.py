import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import Tool
from frameworks import LangChain
from langchain.tools import ToolRuntime, tool
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command

from seamgate.langchain import SeamgateMiddleware


@pytest.mark.parametrize(("dies", "told"), [("mid-call", "OUTCOME UNKNOWN for "), ("settled", "paid")])
def test_a_payment_that_is_killed_and_resumed_is_paid_once(shop, dies, told):
    def payer(*words):
        command = [sys.executable, Path(__file__).with_name("payer.py"), shop.folder, *words]
        env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        return subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True, check=False)

    assert payer("start", dies).returncode == -signal.SIGKILL
    assert payer("resume", "never").stdout.startswith(told)
    assert (shop.folder / "bank").read_text() == "40\n"
    shop.cli("audit", "verify", "--replay")


def test_a_model_that_is_asked_again_after_a_lost_checkpoint_pays_once(gate):
    pay = Tool("paid")
    agent = LangChain(gate, [[("pay", {"amount": 1})], "Done."] * 2, {"pay": pay}).run("Pay.")
    before_the_model = [
        state for state in agent.agent.get_state_history(agent.config) if state.next == ("model",)
    ]
    agent.agent.invoke(None, before_the_model[-1].config)
    assert (len(agent.seen), agent.results(), len(pay.ran)) == (4, ["paid"], 1)


def test_a_tool_node_that_handles_errors_still_suspends(gate):
    @tool
    def pay(amount: int) -> str:
        """Pays."""
        raise AssertionError("it ran")

    node = ToolNode([pay], handle_tool_errors=True, wrap_tool_call=SeamgateMiddleware(gate).wrap_tool_call)
    graph = (
        StateGraph(MessagesState).add_node("tools", node).add_edge(START, "tools").compile(InMemorySaver())
    )
    asked = {"messages": [AIMessage("", tool_calls=[{"name": "pay", "args": {"amount": 200}, "id": "c"}])]}
    for status in ["paused", "unreachable"]:
        state = graph.invoke(asked, {"configurable": {"thread_id": status}})
        assert (state["__interrupt__"][0].value["seamgate"], len(state["messages"])) == (status, 1)
        gate.close()


@pytest.mark.parametrize("stream", [False, True])
def test_the_reply_that_was_approved_is_the_one_released(gate, shop, stream):
    agent = LangChain(gate, ["Have a discount."], {}, stream=stream).run("Cheaper?")
    assert "discount" not in agent.state + agent.streamed
    shop.approve(agent.pauses[0][0])
    assert agent.resume().answer == "Have a discount."


@pytest.mark.parametrize(("text", "released"), [("fine", "fine"), ("536-22-1234", "[masked:ssn]")])
def test_an_artifact_or_a_command_does_not_keep_what_was_masked(gate, text, released):
    @tool(response_format="content_and_artifact")
    def search(limit: int):
        """Searches."""
        return text, {"raw": text}

    @tool
    def send(runtime: ToolRuntime):
        """Sends."""
        return Command(update={"messages": [ToolMessage(text, tool_call_id=runtime.tool_call_id)]})

    script = [[("search", {"limit": 1}), ("send", {})], "Done."]
    agent = LangChain(gate, script, {}, native=[search, send]).run("Go.")
    assert agent.results() == [released] * 2
    assert ("'raw'" in agent.state) == (text in agent.state) == (text == released)
