"""The official MCP client, as a pipe: `client.py MODE COMMAND…`.

MODE is `legacy` for the handshake, or `auto` to try the stateless era first. It starts the server,
and prints the protocol version and the tools. Then each line of stdin, `{"tool": …, "args": …}`, is a
call, whose result is a line of stdout.
"""

import json
import sys
from typing import Any

import anyio
from mcp import Client, StdioServerParameters
from pydantic import BaseModel


def as_on_the_wire(model: BaseModel) -> dict[str, Any]:
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


async def main(mode: str, command: str, args: list[str]) -> None:
    server = StdioServerParameters(command=command, args=args)
    async with Client(server, mode=mode, read_timeout_seconds=60) as client:
        listed = as_on_the_wire(await client.list_tools())
        print(
            json.dumps({"version": client.protocol_version, "tools": listed["tools"]}),
            flush=True,
        )
        async for line in anyio.wrap_file(sys.stdin):
            call = json.loads(line)
            print(
                json.dumps(
                    as_on_the_wire(await client.call_tool(call["tool"], call["args"]))
                ),
                flush=True,
            )


if __name__ == "__main__":
    anyio.run(main, sys.argv[1], sys.argv[2], sys.argv[3:])
