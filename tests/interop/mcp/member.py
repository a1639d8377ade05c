"""Lists the tools at a URL and calls one, with the official client and the bearer token in TOKEN."""

import asyncio
import json
import os
import sys

from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared._httpx_utils import create_mcp_http_client


async def main(url, mode, tool, args):
    headers = {"Authorization": f"Bearer {os.environ['TOKEN']}"}
    async with (
        create_mcp_http_client(headers=headers) as http,
        Client(streamable_http_client(url, http_client=http), mode=mode) as client,
    ):
        tools = [listed.name for listed in (await client.list_tools()).tools]
        result = await client.call_tool(tool, json.loads(args))
    print(json.dumps({"tools": tools, "text": result.content[0].text}))


asyncio.run(main(*sys.argv[1:]))
