"""A LangGraph agent that asks to pay, prints its request's id, and waits for the answer by itself.

Run with `adapters-python`. SEAMGATE_URL and SEAMGATE_TOKEN name the gate.
"""

import json

import seamgate
from frameworks import LangChain

gate = seamgate.Gate()
tools = {"pay": lambda args: f"paid {args['amount']}"}
agent = LangChain(gate, [[("pay", {"amount": 400})], "Done."], tools).run("Pay.")
[(approval, _)] = agent.pauses
print(approval, flush=True)
status = gate.wait_for_approval(approval, timeout=300)["status"]
agent.resume()
print(json.dumps([status, agent.results(), agent.answer]))
