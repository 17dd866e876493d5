"""A real MCP server: on stdio, or with a port as its argument, on streamable HTTP."""

import asyncio
import os
import sys

from mcp.server import MCPServer
from mcp.server.mcpserver import Context, Image
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("shop", log_level="CRITICAL")


@server.tool(name="math.add")
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool()
def pid() -> int:
    return os.getpid()


@server.tool()
def key(ctx: Context) -> str:
    return ctx.request_context.meta["idempotency_key"]


@server.tool()
def fail() -> str:
    raise ToolError(f"token {os.environ.get('TOKEN')} has expired")


@server.tool()
def crash() -> str:
    os._exit(1)


@server.tool()
async def hang() -> str:
    await asyncio.Event().wait()


@server.tool()
def plot() -> Image:
    return Image(data=b"png", format="png")


if len(sys.argv) > 1:
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
else:
    server.run()
