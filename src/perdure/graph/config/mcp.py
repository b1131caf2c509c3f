"""Config of the MCP servers that provide an agent's tools."""

import re
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import Field, ValidationInfo, field_validator, model_validator

from perdure.core.extras import require_extra
from perdure.graph import secrets
from perdure.graph.config.base import Config, Duration, NonBlankStr, OneOrMany, get_load_context

_DEFAULT_REMOTE_TIMEOUT_SECONDS = 10.0
PositiveDuration = Annotated[Duration, Field(gt=0)]


class _McpServerConfig(Config):
    cache_ttl: float = Field(0, ge=0)
    """Seconds for which the tool list is cached. With 0, each step requests it."""

    @model_validator(mode="after")
    def _check_sdk_installed(self, info: ValidationInfo) -> Self:
        if get_load_context(info):
            require_extra("mcp", "an MCP server")
        return self


class McpLocal(_McpServerConfig):
    """An MCP server that runs as a subprocess over stdio, outside the sandbox."""

    command: NonBlankStr
    """The executable that starts the server."""
    args: OneOrMany[str] = ()
    """Command-line arguments of `command`."""
    cwd: str | None = None
    """The server's working directory. The default is the project directory."""
    env: dict[str, str] = {}
    """The server's environment variables. It receives only the credentials listed here."""
    inherit_env: bool = True
    """Also pass the run's environment variables, except credentials."""
    startup_timeout: PositiveDuration = 60
    """Timeout for the server's first response, in seconds or as a duration such as `2m`."""
    wait_for_log: str | None = None
    """A regular expression. Tools are used only once the server's stderr matches it."""
    timeout: PositiveDuration = 300
    """Timeout for one tool call, in seconds or as a duration such as `5m`."""

    @field_validator("wait_for_log")
    @classmethod
    def _validate_log_pattern(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"is not a regular expression: {error}") from None
        return pattern


class McpRemote(_McpServerConfig):
    """An MCP server that is reached over streamable HTTP."""

    server: NonBlankStr
    """The server's URL."""
    headers: dict[str, str] = {}
    """HTTP headers of each request. Their values are treated as credentials."""
    timeout: Annotated[Duration, Field(ge=0)] = _DEFAULT_REMOTE_TIMEOUT_SECONDS
    """Timeout for connecting and for one tool call, in seconds or as a duration such as `5m`."""
    tool_sources: OneOrMany[str] = ()
    """Has no effect: every tool of the server is offered."""

    @field_validator("server")
    @classmethod
    def _validate_url(cls, url: str) -> str:
        is_reference = url.startswith(secrets.REFERENCE_PREFIX)
        if not is_reference and urlsplit(url).scheme not in ("http", "https"):
            raise ValueError("must be a URL that starts with http:// or https://")
        return url

    @field_validator("timeout")
    @classmethod
    def _apply_default_timeout(cls, seconds: float) -> float:
        return seconds or _DEFAULT_REMOTE_TIMEOUT_SECONDS


McpServer = McpLocal | McpRemote
