"""Converts MCP tool definitions and results to `ToolSpec` and `ToolOutput`."""

import json
import mimetypes
from base64 import b64decode
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import unquote, urlsplit

from mcp import types

from perdure.activities.runtime.context import ActivityContext
from perdure.activities.runtime.secret_resolver import SecretResolver
from perdure.core.messages import Attachment
from perdure.core.tools import ToolOutput, ToolSpec
from perdure.graph.secrets import map_strings

# MCP SDKs wrap a return value that is not an object under one of these keys.
_WRAPPER_KEYS = ("result", "content")


def convert_tool_spec(resolver: SecretResolver, tool: types.Tool) -> ToolSpec:
    return ToolSpec(
        name=tool.name,
        description=resolver.redact(tool.description or tool.title or ""),
        parameters=_redact_schema(resolver, tool.input_schema),
        read_only=bool(tool.annotations and tool.annotations.read_only_hint),
    )


def _redact_schema(resolver: SecretResolver, schema: Any) -> Any:
    """Redact descriptions and drop secret defaults. Names and enums stay: calls must match them."""
    if isinstance(schema, list):
        return [_redact_schema(resolver, item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    redacted_schema = {key: _redact_schema(resolver, value) for key, value in schema.items()}
    if isinstance(description := redacted_schema.get("description"), str):
        redacted_schema["description"] = resolver.redact(description)
    if (
        isinstance(default := redacted_schema.get("default"), str)
        and resolver.redact(default) != default
    ):
        del redacted_schema["default"]
    return redacted_schema


async def convert_tool_result(
    context: ActivityContext, tool_name: str, result: types.CallToolResult
) -> ToolOutput:
    """Redact and store the text of `result`, and write its binary content to the workspace."""
    parts = [await _convert_content_block(context, tool_name, block) for block in result.content]
    if result.structured_content is not None and not _repeats_structured_content(result, parts):
        # Redacted before serialization, which would escape a quote or backslash in a secret.
        structured = map_strings(result.structured_content, context.secrets.redact)
        parts.append(json.dumps(structured, ensure_ascii=False))
    text = "\n".join(part for part in parts if isinstance(part, str))
    attachments = tuple(part for part in parts if isinstance(part, Attachment))
    await context.write_attachments(attachments)
    return ToolOutput(
        text=await context.store.put_text(context.secrets.redact(text)),
        attachments=attachments,
        is_error=result.is_error,
    )


def _repeats_structured_content(
    result: types.CallToolResult, parts: list[str | Attachment]
) -> bool:
    """Return whether the content blocks already contain the result's `structuredContent`."""
    if not parts:
        return False
    texts = [part for part in parts if isinstance(part, str)]
    values = [_parse_json(text) for text in texts]
    structured = result.structured_content
    if structured in values:
        return True
    blocks = [block.model_dump(by_alias=True, exclude_unset=True) for block in result.content]
    wrapped_values = [*texts, *values, texts, values, blocks]
    return any(structured == {key: value} for key in _WRAPPER_KEYS for value in wrapped_values)


def _parse_json(text: str) -> Any:
    """Return the parsed value, or `text` itself if it is not JSON."""
    try:
        return json.loads(text)
    except ValueError, RecursionError:
        return text


async def _convert_content_block(
    context: ActivityContext, tool_name: str, block: types.ContentBlock
) -> str | Attachment:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ResourceLink):
        included_fields = {"type", "name", "uri", "description", "mime_type"}
        return block.model_dump_json(include=included_fields, exclude_none=True)
    if not isinstance(block, types.EmbeddedResource):
        return await _store_attachment(context, tool_name, block.data, block.mime_type)
    resource = block.resource
    if isinstance(resource, types.TextResourceContents):
        return resource.text
    name = PurePosixPath(unquote(urlsplit(resource.uri).path)).name
    return await _store_attachment(context, name or tool_name, resource.blob, resource.mime_type)


async def _store_attachment(
    context: ActivityContext, name: str, base64_data: str, mime_type: str | None
) -> str | Attachment:
    if not PurePosixPath(name).suffix:
        name += mimetypes.guess_extension(mime_type or "") or ""
    try:
        data = b64decode(base64_data)
    except ValueError:
        return f"[{name} was left out: the server sent invalid base64]"
    return await context.store.put_attachment(name, context.secrets.redact_file(data), mime_type)
