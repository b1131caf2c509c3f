"""Lists and calls the tools of MCP servers. The SDK is optional, so it is imported lazily."""

import asyncio
from importlib import import_module
from typing import Any

from perdure.activities.runtime.context import ActivityContext
from perdure.core.tools import ToolOutput, ToolSpec
from perdure.graph.config.mcp import McpServer
lazy from perdure.activities.mcp.tools import call_server_tool, list_server_tools


async def list_tools(context: ActivityContext, server: McpServer) -> list[ToolSpec]:
    """List the tools of `server`, and connect to it if necessary.

    Args:
        context: The context of the calling activity.
        server: The server's configuration.

    Returns:
        The tools, with credentials redacted. They are cached for `server.cache_ttl` seconds.

    Raises:
        StepError: The server cannot be started or reached, or does not list its tools.
    """
    await _load_sdk()
    return await list_server_tools(context, server)


async def call_tool(
    context: ActivityContext, server: McpServer, name: str, arguments: Any
) -> ToolOutput:
    """Call one tool of `server`, and connect to it if necessary.

    Args:
        context: The context of the calling activity.
        server: The server's configuration.
        name: The name of the tool on the server.
        arguments: The tool's JSON arguments.

    Returns:
        The tool's output. If the call fails or times out, the output has `is_error` set.

    Raises:
        StepError: The server cannot be started or reached, or rejects the credentials.
    """
    await _load_sdk()
    return await call_server_tool(context, server, name, arguments)


async def _load_sdk() -> None:
    """Import the SDK in a thread, because the import is slow and would block the event loop."""
    await asyncio.to_thread(import_module, "perdure.activities.mcp.tools")
