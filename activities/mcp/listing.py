"""Normalizes `tools/list` results, since the SDK rejects a whole page for one invalid tool."""

import logging
from typing import Any

from mcp.client import MCPMessage, SendNext

_logger = logging.getLogger(__name__)


async def normalize_listing(message: MCPMessage[Any], call_next: SendNext) -> dict[str, Any]:
    """Client middleware, which sees a result before the SDK validates it."""
    result = await call_next(message)
    if message.method != "tools/list" or not isinstance(result.get("tools"), list):
        return result
    tools = []
    for tool in result["tools"]:
        if isinstance(tool, dict) and isinstance(tool.get("name"), str) and tool["name"]:
            tools.append(_normalize_tool(tool))
        else:
            _logger.warning("skipped an entry of an MCP server's tools/list that has no name")
    return {**result, "tools": tools}


def _normalize_tool(tool: dict[str, Any]) -> dict[str, Any]:
    """Keep only the fields that Perdure uses, and of those only the valid values."""
    normalized: dict[str, Any] = {
        key: tool[key] for key in ("name", "title", "description") if isinstance(tool.get(key), str)
    }
    normalized["inputSchema"] = _normalize_schema(tool.get("inputSchema"))
    output_schema = tool.get("outputSchema")
    if output_schema == _normalize_schema(output_schema):
        normalized["outputSchema"] = output_schema
    annotations = tool.get("annotations")
    if isinstance(annotations, dict) and annotations.get("readOnlyHint") is True:
        normalized["annotations"] = {"readOnlyHint": True}
    return normalized


def _normalize_schema(schema: Any) -> dict[str, Any]:
    """Return `schema` as an object schema, without root keywords of the wrong JSON type."""
    normalized = {**(schema if isinstance(schema, dict) else {}), "type": "object"}
    for keyword, expected_type in (("$schema", str), ("properties", dict), ("required", list)):
        if not isinstance(normalized.get(keyword), expected_type):
            normalized.pop(keyword, None)
    if "properties" in normalized:
        normalized["properties"] = {
            name: value if isinstance(value, dict | bool) else {}
            for name, value in normalized["properties"].items()
        }
    if "required" in normalized:
        normalized["required"] = [name for name in normalized["required"] if isinstance(name, str)]
    return normalized
