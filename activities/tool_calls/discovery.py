"""Lists an agent's tools and skills. The list is stored, so it is fixed for the whole step."""

import asyncio
import re
from collections import Counter
from collections.abc import Sequence
from copy import replace
from hashlib import sha256

from perdure.activities import mcp
from perdure.activities.runtime.context import ActivityContext
from perdure.activities.runtime.registry import register_activity
from perdure.activities.tool_calls.function_context import load_function_catalog
from perdure.activities.tool_calls.skills import SKILL_TOOLS, select_usable_skills
from perdure.core.tools import ToolSpec
from perdure.errors import StepError
from perdure.functions.catalog import CatalogFunction, FunctionCatalog
from perdure.graph.config.tooling import (
    CODE_TOOLS,
    FunctionEntry,
    FunctionToolsConfig,
    LocalMcpToolsConfig,
    RemoteMcpToolsConfig,
    ToolCallPolicy,
    Tooling,
)
from perdure.graph.nodes.agent import Agent
from perdure.wire.activity_spec import EmptyPayload
from perdure.wire.nodes.agent import (
    LIST_SERVER_TOOLS,
    LIST_TOOLS,
    Tool,
    ToolBinding,
    ToolDiscoveryResult,
    ToolKind,
    ToolSet,
)

_MAX_TOOL_NAME_LENGTH = 64


@register_activity(LIST_TOOLS)
@register_activity(LIST_SERVER_TOOLS)
async def list_tools(
    context: ActivityContext, agent: Agent, _: EmptyPayload
) -> ToolDiscoveryResult:
    """Store the `ToolSet` of `agent`.

    Raises:
        StepError: A function is missing on this worker, or two tools have the same name.
    """
    tool_lists = await asyncio.gather(
        *(_list_entry_tools(context, index, entry) for index, entry in enumerate(agent.tooling))
    )
    tools = [tool for entry_tools in tool_lists for tool in entry_tools]
    tool_names = {tool.binding.name for tool in tools}
    skills, skip_reasons = await asyncio.to_thread(
        select_usable_skills, agent.skills, context.project_directory, tool_names
    )
    tools = _assign_model_names(tools, SKILL_TOOLS if skills else ())
    for name, count in Counter(tool.spec.name for tool in tools).most_common(1):
        if count > 1:
            raise StepError(
                f"two of this agent's tools are named '{name}'; give one tooling entry a prefix "
                "and start a new run"
            )
    tool_set = ToolSet(tools=tuple(tools), skills=tuple(skills), skipped_skills=tuple(skip_reasons))
    return ToolDiscoveryResult(
        tool_set=await context.store.put_record(tool_set), skipped_skills=tuple(skip_reasons)
    )


async def _list_entry_tools(
    context: ActivityContext, tooling_index: int, tooling: Tooling
) -> list[Tool]:
    config = tooling.config
    if isinstance(config, FunctionToolsConfig):
        catalog = await load_function_catalog(context)
        return await asyncio.to_thread(
            _list_function_tools, catalog, tooling_index, tooling, config
        )
    assert isinstance(config, LocalMcpToolsConfig | RemoteMcpToolsConfig)
    binding = ToolBinding(name="", kind="mcp", tooling_index=tooling_index, timeout=config.timeout)
    return [
        _build_tool(spec, binding, tooling, []) for spec in await mcp.list_tools(context, config)
    ]


def _list_function_tools(
    catalog: FunctionCatalog, tooling_index: int, tooling: Tooling, config: FunctionToolsConfig
) -> list[Tool]:
    try:
        entries_by_name = config.expand_entries(catalog)
    except ValueError as error:
        raise StepError(f"on this worker: {error}") from None
    tools = []
    for name, entries in entries_by_name.items():
        function = catalog.tools[name]
        binding = ToolBinding(
            name=name,
            kind=_get_tool_kind(function),
            tooling_index=tooling_index,
            timeout=config.timeout,
        )
        tools.append(
            _build_tool(
                _apply_entry_overrides(function.spec, entries[0]), binding, tooling, entries
            )
        )
    return tools


def _get_tool_kind(function: CatalogFunction) -> ToolKind:
    return "code" if function.name in CODE_TOOLS else "function"


def _apply_entry_overrides(spec: ToolSpec, entry: FunctionEntry) -> ToolSpec:
    return replace(
        spec,
        description=entry.description or (spec.description if entry.auto_fill else ""),
        parameters=entry.parameters or (spec.parameters if entry.auto_fill else {}),
    )


def _assign_model_names(tools: Sequence[Tool], skill_tools: Sequence[Tool]) -> list[Tool]:
    """Give each tool a name that model APIs accept. A valid name is unchanged."""
    all_tools = [*tools, *skill_tools]
    name_counts = Counter(map(_sanitize_tool_name, {tool.spec.name for tool in all_tools}))
    renamed_tools = []
    for tool in all_tools:
        name = _sanitize_tool_name(tool.spec.name)
        if name != tool.spec.name and name_counts[name] > 1:
            name = _sanitize_tool_name(tool.spec.name, force_digest=True)
        renamed_tools.append(replace(tool, spec=replace(tool.spec, name=name)))
    return renamed_tools


def _sanitize_tool_name(name: str, *, force_digest: bool = False) -> str:
    """Model APIs allow fewer characters than MCP and Python. A digest keeps the names unique."""
    sanitized = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if name.isascii() and len(name) <= _MAX_TOOL_NAME_LENGTH and not force_digest:
        return sanitized
    digest = sha256(name.encode(errors="replace")).hexdigest()[:8]
    return f"{sanitized[: _MAX_TOOL_NAME_LENGTH - len(digest) - 1]}_{digest}"


def _build_tool(
    spec: ToolSpec, binding: ToolBinding, tooling: Tooling, entries: Sequence[ToolCallPolicy]
) -> Tool:
    """Apply the call policies. The most specific `approve` wins: entry, config, then tooling."""
    policies = [*entries, tooling.config, tooling]
    at_most_once = spec.at_most_once or any(policy.at_most_once for policy in policies)
    model_spec = replace(
        spec,
        name=tooling.add_prefix(spec.name),
        parameters={"type": "object", "properties": {}, **spec.parameters},
    )
    if binding.kind == "function" and spec.read_only and not at_most_once:
        binding = replace(binding, kind="quick")
    binding = replace(
        binding,
        name=spec.name,
        read_only=spec.read_only and not at_most_once,
        at_most_once=at_most_once,
        approval=next((policy.approve for policy in policies if policy.approve is not None), None)
        or None,
    )
    return Tool(spec=model_spec, binding=binding)
