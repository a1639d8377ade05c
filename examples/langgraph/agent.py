"""A support agent: agent.py THREAD [MESSAGE]. With no message, it goes on with a thread that was paused."""

import os
import sys

from langchain.agents import create_agent
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.sqlite import SqliteSaver
from scripted import ScriptedModel
from seamgate import Gate  # governance
from seamgate.langchain import SeamgateMiddleware, resume  # governance
from shop import TOOLS


def main(thread: str, message: str | None = None) -> None:
    gate = Gate()  # governance
    config: RunnableConfig = {"configurable": {"thread_id": thread}}
    with SqliteSaver.from_conn_string("threads.db") as saver:
        agent = create_agent(
            os.environ.get("SHOP_MODEL") or ScriptedModel(),
            TOOLS,
            middleware=[SeamgateMiddleware(gate)],  # governance
            checkpointer=saver,
        )
        if message is None:
            state = resume(agent, config, gate)  # governance
        else:
            question = {"role": "user", "content": message}
            state = agent.invoke({"messages": [question]}, config, durability="sync")
    pauses = [each.value["message"] for each in state.get("__interrupt__", [])]
    print("\n".join(pauses) or state["messages"][-1].text)


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*sys.argv[1:])
