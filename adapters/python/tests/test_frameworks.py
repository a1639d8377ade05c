"""What holds in every framework, streaming or not."""

import functools
import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from uuid import UUID

import agent_framework
import agents
import frameworks
import langchain_core.tools
import pydantic
import pydantic_ai
import pytest
from agent_framework import MiddlewareFailure
from conftest import Tool
from pydantic_ai.capabilities import NativeTool

import seamgate
from seamgate import openai_agents

SSN, MASK = "536-22-1234", "[masked:ssn]"
AS_TOOL = {
    "langchain": langchain_core.tools.tool,
    "agent-framework": agent_framework.tool,
    "openai-agents": agents.function_tool,
    "pydantic-ai": pydantic_ai.Tool,
}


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
    hosted = {"openai-agents": agents.WebSearchTool(), "pydantic-ai": NativeTool(pydantic_ai.WebSearchTool())}
    agent = door(["Hi."], {}, native=[hosted.get(name, {"type": "web_search"})])
    with pytest.raises(seamgate.Ungovernable, match="web_search"):
        agent.run("Look.")
    assert not agent.seen


def test_arguments_that_the_framework_refuses_did_not_happen(door, name, shop):
    def pay(amount: int) -> str:
        """Pays."""
        raise OSError("reset")

    tool = AS_TOOL[name](pay)
    script = [[("pay", {"amount": 1.5})], [("pay", {"amount": 1})], "Oh."]
    agent = door(script, {}, native=[tool]).run("Pay.")
    assert [text.startswith("OUTCOME UNKNOWN") for text in agent.results()] == [False, True]
    assert len(shop.cli("effects", "list", "--json").splitlines()) == 1


@dataclass
class Order:
    card: str
    total: Decimal
    placed: date


class Card(pydantic.BaseModel):
    card: str
    id: UUID


def test_typed_results_reach_rules_as_json(door, name):
    with closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        row = database.execute("SELECT '4111' AS card, 1 AS id").fetchone()
    values = [
        Order("4111", Decimal("80.00"), date(2026, 1, 5)),
        Card(card="4111", id=UUID(int=0)),
        row,
        ["a"],
        [],
    ]

    def search(limit: int):
        """Searches."""
        return values[limit]

    script = [[("search", {"limit": at}) for at in range(len(values))], "Done."]
    agent = door(script, {}, native=[AS_TOOL[name](search)]).run("Look.")
    expected = [{"total": "80.00", "placed": "2026-01-05"}, {"id": str(UUID(int=0))}, {"id": 1}, ["a"], []]
    assert list(map(json.loads, agent.results())) == expected


def test_a_default_is_judged_and_none_is_left_out(door, name, shop):
    ran = []

    def pay(amount: int = 500, note: str | None = None) -> str:
        """Pays."""
        ran.append((amount, note))
        return "paid"

    agent = door([[("pay", {})], "Done."], {}, native=[AS_TOOL[name](pay)]).run("Pay.")
    assert (len(agent.pauses), ran) == (1, [])
    assert '"args":{"amount":500}' in shop.cli("audit", "show", "--json")
    shop.approve(agent.pauses[0][0])
    assert (agent.resume().results(), ran) == (["paid"], [(500, None)])


def test_a_default_can_be_capped(door, name):
    def search(limit: int = 500) -> str:
        """Searches."""
        return str(limit)

    assert door([[("search", {})], "Done."], {}, native=[AS_TOOL[name](search)]).run("Go.").results() == [
        "10"
    ]


@pytest.mark.parametrize("name", ["langchain", "pydantic-ai", "openai-agents"])
def test_a_decimal_is_judged_as_a_number_and_keeps_its_digits(name, gate):
    def pay(amount: Decimal = Decimal("5.00")) -> str:
        """Pays."""
        return str(amount)

    script = [[("pay", {"amount": "19.90"})], [("pay", {})], "Done."]
    agent = frameworks.FRAMEWORKS[name](gate, script, {}, native=[AS_TOOL[name](pay)]).run("Pay.")
    assert agent.results() == ["19.90", "5.00"]


@pytest.mark.parametrize("args", [{}, {"payment": {}}])
def test_pydantic_ais_lone_record_is_judged_by_its_fields(gate, args):
    class Payment(pydantic.BaseModel):
        amount: Decimal = Decimal(9000)

    def pay(payment: Payment) -> str:
        return "paid"

    agent = frameworks.FRAMEWORKS["pydantic-ai"](
        gate, [[("pay", args)], "No."], {}, native=[pydantic_ai.Tool(pay)]
    )
    assert "finance" in agent.run("Pay.").results()[0]


def test_result_fields_have_the_names_that_the_framework_shows(door, name):
    class Customer(pydantic.BaseModel):
        tax_id: str = pydantic.Field(alias="taxId")

    @pydantic.dataclasses.dataclass
    class Supplier:
        tax_id: str = pydantic.Field(alias="taxId")

    def send():
        """Sends."""
        return [Customer(taxId="1"), Supplier(taxId="1")]

    [text] = door([[("send", {})], "Done."], {}, native=[AS_TOOL[name](send)]).run("Go.").results()
    assert json.loads(text) == [{"taxId" if name == "pydantic-ai" else "tax_id": "1"}] * 2


def test_a_plain_object_does_not_pass_a_rule_unseen(door, name):
    class Doc:
        def __init__(self, **attributes):
            vars(self).update(attributes)

    def search(limit: int):
        """Searches."""
        return [Doc(card="4111", id=1), [Doc(_card="4111")]][limit]

    script = [[("search", {"limit": 0})], [("search", {"limit": 1})], "Done."]
    opened, printed = door(script, {}, native=[AS_TOOL[name](search)]).run("Look.").results()
    assert (json.loads(opened), "is not valid JSON" in printed) == ({"id": 1}, True)


def test_an_edited_argument_reaches_a_typed_tool_in_its_own_type(door, name, shop):
    ran = []

    def pay(amount: float, due: date) -> str:
        """Pays."""
        ran.append((amount, due))
        return "paid"

    script = [[("pay", {"amount": 200, "due": "2026-01-05"})], "Done."]
    with seamgate.caller(session="ticket"):
        agent = door(script, {}, native=[AS_TOOL[name](pay)]).run("Pay for my kettle.")
    assert "kettle" in shop.cli("approvals", "show", agent.pauses[0][0])
    shop.approve(agent.pauses[0][0], "--args", '{"amount": 150, "due": "2026-02-01"}')
    with seamgate.caller(session="ticket"):
        agent.resume()
    assert ran == [(150, date(2026, 2, 1))]


def test_a_worker_resumes_for_whom_the_call_was_paused(door, name, gate, shop, monkeypatch):
    monkeypatch.setattr(gate, "_principal", "bob")
    tool = Tool("paid")
    agent = door([pay(200), pay(1), "Done.", pay(2), "No."], {"pay": tool})
    with seamgate.caller("alice", session="ticket"):
        agent.run("Pay.")
    shop.approve(agent.pauses[0][0])
    if name == "openai-agents":
        [pause] = openai_agents.pauses(agent.result).values()
        with seamgate.caller(pause.principal, session=pause.session):
            agent.resume()
    else:
        agent.resume()
    assert agent.results() == ["paid", "paid"]
    # The next message is the worker's own.
    assert agent.run("Again.").results()[-1] == "DENIED by policy: no policy allows pay"


def test_a_new_message_closes_the_request_that_it_abandons(door, gate):
    tool = Tool()
    with seamgate.caller(session="ticket"):
        agent = door([pay(200), "Dropped."], {"pay": tool}).run("Pay.")
        [(approval, _)] = agent.pauses
        door(["Hello."], {}).run("A prompt for another agent in the session.")
        assert gate.approval(approval)["status"] == "pending"
        assert agent.run("Never mind.").answer == "Dropped."
    assert (gate.approval(approval)["status"], tool.ran) == ("closed", [])
