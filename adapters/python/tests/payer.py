"""A LangGraph agent that pays, in a process of its own: payer.py FOLDER start|resume MOMENT_TO_DIE."""

import os
import signal
import sys
from pathlib import Path

from frameworks import LangChain
from langgraph.checkpoint.sqlite import SqliteSaver

import seamgate

folder, mode, dies = Path(sys.argv[1]), sys.argv[2], sys.argv[3]


def die_at(moment):
    if moment == dies:
        os.kill(os.getpid(), signal.SIGKILL)


def pay(args):
    with (folder / "bank").open("a") as bank:
        bank.write(f"{args['amount']}\n")
    die_at("mid-call")
    return "paid"


class Gate(seamgate.Gate):
    def settle(self, *args):
        result = super().settle(*args)
        die_at("settled")
        return result


with SqliteSaver.from_conn_string(str(folder / "graph.db")) as saver:
    script = [[("pay", {"amount": 40})]] if mode == "start" else ["Done."]
    gate = Gate(config=folder / "seamgate.toml", principal="alice")
    agent = LangChain(gate, script, {"pay": pay}, checkpointer=saver, thread="t")
    agent.go({"messages": [("user", "Pay.")]} if mode == "start" else None, durability="sync")
    print(agent.results()[0])
