"""Tools that a framework fetches from an MCP server. Run as a script, this file is that server."""

import asyncio
import json
import sys

from mcp.server import MCPServer

SCRIPT = [[("search", {"limit": 500}), ("pay", {"amount": 9000})], "Done."]
RESULTS = ["10 found: [masked:ssn]", "DENIED by policy: over $5,000 goes through “finance”"]


def test_openai_agents(gate):
    from agents import Runner
    from agents.mcp import MCPServerStdio
    from frameworks import OpenAIAgents

    door = OpenAIAgents(gate, SCRIPT, {})

    async def run():
        async with MCPServerStdio(
            {"command": sys.executable, "args": [__file__]}, client_session_timeout_seconds=60
        ) as server:
            door.agent.mcp_servers = [server]
            return await Runner.run(door.agent, "Go.")

    assert "536-22-1234" not in asyncio.run(run()).to_state().to_string()
    assert door.results() == RESULTS


def test_agent_framework(gate):
    from agent_framework import MCPStdioTool
    from frameworks import AgentFramework

    door = AgentFramework(gate, SCRIPT, {})

    async def run():
        async with MCPStdioTool("shop", sys.executable, args=[__file__]) as server:
            await door.agent.run("Go.", tools=server, session=door.session)

    asyncio.run(run())
    assert door.results() == [json.dumps({"result": RESULTS[0]}), RESULTS[1]]
    assert "536-22-1234" not in repr(door.session.to_dict())


if __name__ == "__main__":
    server = MCPServer("shop")

    @server.tool()
    def search(limit: int) -> str:
        return f"{limit} found: 536-22-1234"

    @server.tool()
    def pay(amount: int) -> str:
        return "paid"

    server.run()
