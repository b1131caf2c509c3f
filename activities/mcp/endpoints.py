"""The two MCP transports: stdio to a child process, and streamable HTTP."""

import asyncio
import os
import re
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from urllib.parse import urlsplit

import httpx2
from mcp import Client, StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from perdure.activities.mcp.listing import normalize_listing
from perdure.activities.mcp.unicode import JSON_ENCODING, sanitize_response
from perdure.activities.runtime.context import ActivityContext
from perdure.activities.runtime.http_client import create_http_client, normalize_field_values
from perdure.errors import StepError
from perdure.graph import secrets
from perdure.graph.config.mcp import McpLocal, McpRemote, McpServer

_WATCHDOG_SCRIPT = str(Path(__file__).with_name("watchdog.py"))
_MAX_LOG_BYTES = 64 * 1024
_LOG_TAIL_CHARACTERS = 600
_MAX_REPLY_BYTES = 100 * 2**20
# Broader than `is_credential`, because the user can pass a false positive explicitly in `env`.
_SENSITIVE_NAME_PATTERN = re.compile(
    r"(?i)^(PERDURE|TEMPORAL)_|SECRET|PASSW|PASSPHRASE|CREDENTIAL|APIKEY|WEBHOOK"
    r"|(^|_)(KEYS?|TOKENS?|AUTH|AUTHORIZATION|PASS|PAT|DSN|COOKIE|HEADERS|JWT)(_|$)|_PWD$"
)


class LocalMcpEndpoint:
    """A server that runs as a child process, under the `watchdog` script."""

    is_unauthorized = False

    def __init__(self, context: ActivityContext, server: McpLocal) -> None:
        self.label = f"the MCP server '{server.command}'"
        self.connect_timeout_seconds = server.startup_timeout
        self._command = context.secrets.resolve([server.command, *server.args])
        self._working_directory = context.resolve_path(server.cwd or "")
        self._inherited_environment = (
            _get_inheritable_variables(context) if server.inherit_env else {}
        )
        self._configured_environment = context.secrets.resolve(server.env)
        self.cache_key = repr(
            (
                self._command,
                self._working_directory,
                server.inherit_env,
                self._configured_environment,
            )
        )
        self._ready_log_pattern = server.wait_for_log
        self._ready = asyncio.Event()
        self._stderr_tail = b""

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Client]:
        if not self._working_directory.is_dir():
            raise StepError(f"its cwd, {self._working_directory}, is not a directory")
        parameters = StdioServerParameters(
            command=sys.executable,
            args=["-I", "-S", _WATCHDOG_SCRIPT, str(os.getpid()), *self._command],
            env={**self._inherited_environment, **self._configured_environment},
            cwd=self._working_directory,
            encoding=JSON_ENCODING,
        )
        # stderr may contain a credential, so it is never written to disk.
        read_descriptor, write_descriptor = os.pipe()
        loop = asyncio.get_running_loop()
        loop.add_reader(read_descriptor, self._read_log, read_descriptor)
        with os.fdopen(write_descriptor, "w") as stderr_writer:
            try:
                transport = stdio_client(parameters, stderr_writer)
                async with Client(transport, cache=None, middleware=[normalize_listing]) as client:
                    if self._ready_log_pattern:
                        await self._ready.wait()
                    yield client
            finally:
                loop.remove_reader(read_descriptor)
                os.close(read_descriptor)

    def _read_log(self, descriptor: int) -> None:
        self._stderr_tail = self._stderr_tail[-_MAX_LOG_BYTES:] + os.read(
            descriptor, _MAX_LOG_BYTES
        )
        pattern = None if self._ready.is_set() else self._ready_log_pattern
        if pattern and re.search(pattern, self._stderr_tail.decode(errors="replace"), re.MULTILINE):
            self._ready.set()

    def format_timeout_message(self) -> str:
        is_awaiting_log = self._ready_log_pattern and not self._ready.is_set()
        expected_action = f"log '{self._ready_log_pattern}'" if is_awaiting_log else "answer"
        return (
            f"it did not {expected_action} within its startup_timeout of "
            f"{self.connect_timeout_seconds:g} s"
        )

    def format_diagnostics(self, context: ActivityContext) -> str:
        stderr = context.secrets.redact(self._stderr_tail.decode(errors="replace"))
        tail = stderr.strip()[-_LOG_TAIL_CHARACTERS:]
        return f"; its last output: {tail}" if tail else ""


class RemoteMcpEndpoint:
    """A server that is reached over streamable HTTP."""

    def __init__(self, context: ActivityContext, server: McpRemote) -> None:
        self._url = context.secrets.resolve(server.server).strip()
        self._headers = normalize_field_values(context.secrets.resolve(server.headers))
        # Only the host and port: other parts of the URL may contain a credential.
        self.label = f"the MCP server at {urlsplit(self._url).netloc.rpartition('@')[2]}"
        self.connect_timeout_seconds = server.timeout
        self.cache_key = repr((self._url, self._headers))
        self._last_status_code = 200

    @property
    def is_unauthorized(self) -> bool:
        return self._last_status_code in (401, 403)

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Client]:
        # No read timeout: each request has its own, and the notification stream stays open.
        http_client = await create_http_client(
            headers=self._headers,
            timeout=httpx2.Timeout(self.connect_timeout_seconds, read=None, pool=None),
            event_hooks={"response": [self._record_status_code, sanitize_response]},
        )
        transport = streamable_http_client(
            self._url,
            http_client=http_client,
            max_sse_event_size=_MAX_REPLY_BYTES,
            keep_open_on_network_error=True,
        )
        async with (
            http_client,
            Client(transport, cache=None, middleware=[normalize_listing]) as client,
        ):
            yield client

    async def _record_status_code(self, response: httpx2.Response) -> None:
        """Record the HTTP status, which the SDK's exceptions omit."""
        if response.request.method == "POST":
            self._last_status_code = response.status_code

    def format_timeout_message(self) -> str:
        return f"it did not answer within its timeout of {self.connect_timeout_seconds:g} s"

    def format_diagnostics(self, context: ActivityContext) -> str:
        hint = "; check its headers" if self.is_unauthorized else ""
        return f" (HTTP {self._last_status_code}){hint}" if self._last_status_code >= 400 else ""


type McpEndpoint = LocalMcpEndpoint | RemoteMcpEndpoint


def build_endpoint(context: ActivityContext, server: McpServer) -> McpEndpoint:
    if isinstance(server, McpLocal):
        return LocalMcpEndpoint(context, server)
    return RemoteMcpEndpoint(context, server)


def _get_inheritable_variables(context: ActivityContext) -> dict[str, str]:
    """Return the run's environment without the variables that may be credentials."""
    return {
        name: value
        for name, value in context.environment.items()
        if not (
            name in context.inline_secrets
            or secrets.is_credential(name, value)
            or _SENSITIVE_NAME_PATTERN.search(name)
        )
    }
