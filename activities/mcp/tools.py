"""The `tools/list` and `tools/call` requests, with timeouts and reconnection."""

import asyncio
import logging
import time
from contextlib import nullcontext
from typing import Any

import anyio
import httpx2
from mcp import Client, MCPError
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from perdure.activities.mcp.connections import McpConnection, format_root_cause, get_connection
from perdure.activities.mcp.results import convert_tool_result, convert_tool_spec
from perdure.activities.runtime.context import ActivityContext
from perdure.activities.runtime.secret_resolver import SecretResolver
from perdure.core.tools import ToolOutput, ToolSpec
from perdure.errors import StepError
from perdure.graph.config.mcp import McpLocal, McpServer

_logger = logging.getLogger(__name__)

_REMOTE_RETRY_DELAYS_SECONDS = (0.5, 1.0)
HEALTH_CHECK_TIMEOUT_SECONDS = 3


class _StaleConnectionError(StepError):
    """An established connection was lost before the request had an effect, so a retry is safe."""


async def list_server_tools(context: ActivityContext, server: McpServer) -> list[ToolSpec]:
    """Retry a remote server unless it rejects the credentials, and a local one only if stale."""
    is_local = isinstance(server, McpLocal)
    for delay_seconds in (0,) if is_local else _REMOTE_RETRY_DELAYS_SECONDS:
        connection = get_connection(context, server)
        try:
            return await _list_tools_once(context, server, connection)
        except StepError as error:
            if connection.endpoint.is_unauthorized or (
                is_local and not isinstance(error, _StaleConnectionError)
            ):
                raise
            _logger.info(
                "run %s, step %s: retrying a failed MCP tools/list request",
                context.metadata.run_config.run_id,
                context.metadata.step,
            )
        await asyncio.sleep(delay_seconds)
    return await _list_tools_once(context, server, get_connection(context, server))


async def _list_tools_once(
    context: ActivityContext, server: McpServer, connection: McpConnection
) -> list[ToolSpec]:
    async with connection.acquire(context):
        if time.monotonic() - connection.tools_listed_at >= server.cache_ttl:
            try:
                with anyio.fail_after(server.timeout):
                    connection.tools = await _fetch_all_tool_pages(
                        context.secrets, connection.client
                    )
            except TimeoutError:
                timeout_error = StepError(f"it did not list its tools within {server.timeout:g} s")
                raise connection.build_error(context, timeout_error) from None
            except (ConnectionClosedError, SessionNotFoundError) as error:
                connection.close()
                raise _StaleConnectionError(str(connection.build_error(context, error))) from None
            except MCPError as error:
                raise connection.build_error(context, error) from None
            connection.tools_listed_at = time.monotonic()
        return connection.tools


async def _fetch_all_tool_pages(resolver: SecretResolver, client: Client) -> list[ToolSpec]:
    specs: dict[str, ToolSpec] = {}  # By name, since pages may overlap.
    cursor = None
    while True:
        page = await client.list_tools(cursor=cursor)
        specs |= {tool.name: convert_tool_spec(resolver, tool) for tool in page.tools}
        if not (cursor := page.next_cursor):
            return list(specs.values())


async def call_server_tool(
    context: ActivityContext, server: McpServer, name: str, arguments: Any
) -> ToolOutput:
    """Call the tool, and retry once on a new connection if the request was not delivered."""
    try:
        return await _call_tool_once(context, server, name, arguments)
    except _StaleConnectionError:
        _logger.info(
            "run %s, step %s: reconnecting to call the MCP tool %r",
            context.metadata.run_config.run_id,
            context.metadata.step,
            name,
        )
        return await _call_tool_once(context, server, name, arguments)


async def _call_tool_once(
    context: ActivityContext, server: McpServer, name: str, arguments: Any
) -> ToolOutput:
    async with get_connection(context, server).acquire(context) as connection:
        is_read_only = any(tool.read_only for tool in connection.tools if tool.name == name)
        # A local server often wraps one application and does not support concurrent writes.
        needs_lock = isinstance(server, McpLocal) and not is_read_only
        async with connection.write_lock if needs_lock else nullcontext():
            if connection.is_closed:
                return await _call_tool_once(context, server, name, arguments)
            try:
                with anyio.fail_after(server.timeout):
                    result = await connection.client.call_tool(name, arguments)
            except TimeoutError:
                if isinstance(server, McpLocal):
                    await _close_if_unresponsive(connection)
                reason = f"no result within {server.timeout:g} s; it may still have had its effect"
                is_outcome_unknown = True
            except (MCPError, RuntimeError, ValueError) as error:
                reason = _classify_call_error(context, connection, error)
                # Only a JSON-RPC error response is the server's own report of a failure.
                is_outcome_unknown = isinstance(error, ConnectionClosedError) or not isinstance(
                    error, MCPError
                )
            else:
                return await convert_tool_result(context, name, result)
    text = await context.store.put_text(context.secrets.redact(f"{name} failed: {reason}"))
    return ToolOutput(text=text, is_error=True, is_outcome_unknown=is_outcome_unknown)


def _classify_call_error(
    context: ActivityContext, connection: McpConnection, error: Exception
) -> str:
    """Return the reason for the model, or raise if the fix needs the user or a new connection."""
    was_not_sent = isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout)
    if was_not_sent or isinstance(error, SessionNotFoundError):
        connection.close()
        raise _StaleConnectionError(str(connection.build_error(context, error))) from None
    if connection.endpoint.is_unauthorized:
        raise connection.build_error(context, error) from None
    if isinstance(error, ConnectionClosedError):
        connection.close()
        return "the connection to its server was lost; it may still have had its effect"
    return format_root_cause(error)


async def _close_if_unresponsive(connection: McpConnection) -> None:
    try:
        with anyio.fail_after(HEALTH_CHECK_TIMEOUT_SECONDS):
            await connection.client.list_tools()
    except TimeoutError, MCPError:
        connection.close()
