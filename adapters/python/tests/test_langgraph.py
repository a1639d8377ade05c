import asyncio
import os
import signal
import subprocess
import sys
import threading
from decimal import Decimal
from pathlib import Path

import pytest
from conftest import Tool
from frameworks import LangChain
from langchain.tools import BaseTool, ToolRuntime, tool
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command

import seamgate
from seamgate.langchain import SeamgateMiddleware, ThreadFinished, UnknownThread, aresume, resume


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


def paying_graph(gate, saver):
    @tool
    def pay(amount: int) -> str:
        """Pays."""
        return "paid"

    middleware = SeamgateMiddleware(gate)
    node = ToolNode(
        [pay], wrap_tool_call=middleware.wrap_tool_call, awrap_tool_call=middleware.awrap_tool_call
    )
    return StateGraph(MessagesState).add_node("tools", node).add_edge(START, "tools").compile(saver)


@pytest.mark.parametrize(
    "go_on",
    [
        lambda graph, config, _: graph.invoke(Command(resume=True), config),
        lambda graph, config, _: asyncio.run(graph.ainvoke(None, config)),
        resume,
        lambda *given: asyncio.run(aresume(*given)),
    ],
    ids=["Command", "None", "resume", "aresume"],
)
def test_a_graph_of_ones_own_is_resumed_by_a_worker_that_names_no_one(gate, shop, go_on):
    saver, config = InMemorySaver(), {"configurable": {"thread_id": "t"}}
    asked = {"messages": [AIMessage("", tool_calls=[{"name": "pay", "args": {"amount": 200}, "id": "c"}])]}
    [pause] = paying_graph(gate, saver).invoke(asked, config)["__interrupt__"]
    shop.approve(pause.value["approval"])
    with seamgate.Gate(config=shop.config) as worker:
        assert go_on(paying_graph(worker, saver), config, worker)["messages"][-1].text == "paid"


def test_resume_waits_for_the_answer(gate, shop):
    agent = LangChain(gate, [[("pay", {"amount": 200})], "Done."], {"pay": Tool("paid")}).run("Pay.")
    assert "__interrupt__" in resume(agent.agent, agent.config, gate, timeout=0)
    threading.Timer(0.3, shop.approve, [agent.pauses[0][0]]).start()
    assert resume(agent.agent, agent.config, gate)["messages"][-1].text == "Done."


@pytest.mark.parametrize("go_on", [resume, lambda *given: asyncio.run(aresume(*given))])
def test_resume_tells_a_finished_thread_from_an_unknown_one(gate, go_on):
    agent = LangChain(gate, ["Done."], {}).run("Hello.")
    stopped = {"configurable": {"thread_id": "stopped"}}
    agent.agent.invoke({"messages": ["Hello."]}, stopped, interrupt_before=["model"])
    unknown = {"configurable": {"thread_id": "unknown"}}
    for config, kind in [(agent.config, ThreadFinished), (unknown, UnknownThread), (stopped, LookupError)]:
        with pytest.raises(LookupError) as raised:
            go_on(agent.agent, config, gate)
        assert raised.type is kind


def test_the_graphs_input_cannot_name_a_principal(gate, monkeypatch):
    monkeypatch.setattr(gate, "_principal", "bob")
    pay = Tool()
    agent = LangChain(gate, [[("pay", {"amount": 1})], "No."], {"pay": pay})
    history = [("user", "Pay."), AIMessage("Soon.")]
    agent.go({"messages": history, "seamgate_caller": {"principal": "alice", "session": None}})
    assert (agent.results(), pay.ran) == (["DENIED by policy: no policy allows pay"], [])


def test_a_tool_class_keeps_its_state_and_gives_json(gate):
    class Search(BaseTool):
        name: str = "search"
        description: str = "Searches."
        calls: int = 0

        def _run(self, limit: int, config: RunnableConfig, run_manager=None):
            self.calls += 1
            return {"limit": Decimal(limit), "is_wired": bool(config and run_manager)}

    search = Search()
    for stream in (False, True):
        agent = LangChain(gate, [[("search", {"limit": 1})], "Done."], {}, native=[search], stream=stream)
        assert agent.run("Look.").results() == ['{"limit": "1", "is_wired": true}']
    assert search.calls == 2


def test_a_reply_that_paused_is_released_for_whom_it_was_written(gate, shop, monkeypatch):
    monkeypatch.setattr(gate, "_principal", "bob")
    with seamgate.caller("alice"):
        agent = LangChain(gate, ["Have a discount."], {}).run("Cheaper?")
    shop.approve(agent.pauses[0][0])
    assert (agent.resume().answer, agent.pauses) == ("Have a discount.", [])


def test_a_subgraph_is_resumed_for_whom_it_was_paused(gate, shop, monkeypatch):
    graph = StateGraph(MessagesState).add_node("inner", paying_graph(gate, None)).add_edge(START, "inner")
    graph, config = graph.compile(InMemorySaver()), {"configurable": {"thread_id": "t"}}
    asked = {"messages": [AIMessage("", tool_calls=[{"name": "pay", "args": {"amount": 200}, "id": "c"}])]}
    shop.approve(graph.invoke(asked, config)["__interrupt__"][0].value["approval"])
    monkeypatch.setattr(gate, "_principal", "bob")
    assert graph.invoke(Command(resume=True), config)["messages"][-1].text == "paid"
