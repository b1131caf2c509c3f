"""Config of an agent's tool sources and tool call approvals."""

from collections import Counter
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    SerializeAsAny,
    ValidationInfo,
    WrapValidator,
    field_validator,
    model_validator,
)

from perdure.core.extras import require_extra
from perdure.errors import Invalid
from perdure.graph.config.approval import ApprovalPolicy
from perdure.graph.config.base import (
    Config,
    Duration,
    JsonMapping,
    LoadContext,
    NonBlankStr,
    OneOrMany,
    format_unknown_name_error,
    get_load_context,
)
from perdure.graph.config.catalog import FunctionLookup
from perdure.graph.config.mcp import McpLocal, McpRemote
from perdure.graph.config.source import YamlMapping, convert_to_plain_data
from perdure.graph.config.tagged_union import ConfigClass, TaggedUnion

READ_ONLY_TOOLS = frozenset(
    {"describe_available_files", "list_directory", "read_text_file_snippet", "read_file_segment"}
    | {"search_load_all", "search_load_by_url", "get_current_time"}
    | {"report_read", "report_outline", "report_read_chapter"}
    | {"load_file", "search_in_files", "web_search", "read_webpage_content"}
)
"""Built-in tools without side effects, listed so that a plan can be analyzed without imports."""
CODE_TOOLS = frozenset(
    {"execute_code", "install_python_packages", "init_python_env", "uv_run"}
    | {"render_manim", "concat_videos"}
)
"""The built-in tools that run generated code."""

_MODULE_WILDCARD_SUFFIX = ":All"


class ToolApproval(ApprovalPolicy):
    """Each call waits for approval by a person, who sees its arguments."""

    choices: OneOrMany[NonBlankStr] = ("approve", "reject")
    """The first choice approves the call. Any other is returned to the model as a rejection."""

    @model_validator(mode="after")
    def _check_choice_order(self) -> Self:
        if len(self.choices) < 2:
            raise ValueError("give at least two choices, so that a call can be refused")
        first_choice, *other_choices = (choice.lower() for choice in self.choices)
        if first_choice in ("reject", "deny", "no") or {"approve", "allow", "yes"} & set(
            other_choices
        ):
            raise ValueError("the first choice lets the call run; put the approving one first")
        return self


def _parse_approve_option(value: Any, _handler: Any, info: ValidationInfo) -> Any:
    plain_value = convert_to_plain_data(value)
    if plain_value is None or plain_value is False:
        return plain_value
    if plain_value is not True and not isinstance(plain_value, dict | ToolApproval):
        raise ValueError("must be true, false, or options such as approvers and timeout")
    return ToolApproval.model_validate({} if plain_value is True else value, context=info.context)


ApproveOption = Annotated[
    ToolApproval | Literal[False] | None,
    WrapValidator(_parse_approve_option, json_schema_input_type=ToolApproval | bool | None),
]


class ToolCallPolicy(Config):
    approve: ApproveOption = None
    """`true`, or a human node's options, requires approval of each call. `false` exempts a tool."""
    at_most_once: bool = False
    """If a crash leaves a call's effect unknown, ask a person instead of repeating it."""


class FunctionEntry(ToolCallPolicy):
    name: NonBlankStr
    """A function, or `<module>:All` for every function of a module."""
    description: str | None = None
    """The description that the model sees."""
    parameters: JsonMapping | None = None
    """The JSON Schema of the function's arguments."""
    auto_fill: bool = True
    """Derive a missing `description` or `parameters` from the function."""

    @field_validator("name")
    @classmethod
    def _check_function_exists(cls, name: str, info: ValidationInfo) -> str:
        if load_context := get_load_context(info):
            for function in resolve_function_names(name.strip(), get_load_catalog(load_context)):
                require_extra(load_context.required_extras.get(function), function)
        return name.strip()

    @model_validator(mode="after")
    def _check_module_entry(self) -> Self:
        if self.is_module and (self.description or self.parameters or not self.auto_fill):
            raise ValueError(
                f"'{self.name}' stands for several functions; remove description, parameters "
                "and auto_fill, or list the function by its own name"
            )
        return self

    @property
    def is_module(self) -> bool:
        return self.name.endswith(_MODULE_WILDCARD_SUFFIX)


def get_load_catalog(load_context: LoadContext) -> FunctionLookup:
    assert load_context.load_catalog, "a file that names functions must be loaded with a catalog"
    try:
        return load_context.load_catalog()
    except Invalid as error:
        raise ValueError(str(error)) from None


def resolve_function_names(name: str, catalog: FunctionLookup) -> list[str]:
    """Return the functions that `name`, a function name or `<module>:All`, selects.

    Raises:
        ValueError: No function in `catalog` matches `name`.
    """
    if name in catalog.tools:
        return [name]
    if not name.endswith(_MODULE_WILDCARD_SUFFIX):
        problem = format_unknown_name_error("tool", name, sorted(catalog.tools))
    else:
        module = name.removesuffix(_MODULE_WILDCARD_SUFFIX).strip()
        if function_names := sorted(
            key for key, tool in catalog.tools.items() if tool.module == module
        ):
            return function_names
        modules = sorted({tool.module for tool in catalog.tools.values()})
        problem = format_unknown_name_error("tool module", module, modules)
    raise ValueError(f"{problem} (your own tools go in functions/, or the --functions folder)")


class FunctionToolsConfig(ToolCallPolicy):
    """Python functions: the built-in ones, and your own."""

    tools: OneOrMany[FunctionEntry]
    auto_load: bool = True
    """Has no effect: functions are loaded when they are needed."""
    timeout: Annotated[Duration, Field(ge=0)] | None = None
    """Timeout for one tool call, in seconds or as a duration such as `5m`."""

    @field_validator("tools")
    @classmethod
    def _check_unique_tools(cls, tools: tuple[FunctionEntry, ...]) -> tuple[FunctionEntry, ...]:
        if not tools:
            raise ValueError("list at least one tool, or remove this tooling entry")
        for name, count in Counter(tool.name for tool in tools).most_common(1):
            if count > 1:
                raise ValueError(f"'{name}' is listed {count} times; keep one")
        return tools

    @model_validator(mode="wrap")
    @classmethod
    def _warn_about_ignored_copies(cls, data: Any, handler: Any, info: ValidationInfo) -> Any:
        functions = handler(data)
        if (load_context := get_load_context(info)) and isinstance(data, YamlMapping):
            catalog = get_load_catalog(load_context)
            copies = catalog.ignored_builtin_copies
            for file in dict.fromkeys(
                copies[name] for name in functions.expand_entries(catalog) if name in copies
            ):
                hint = "the built-in ones run, so rename any that you changed"
                load_context.add_warning(
                    data.location, f"{file.name} redefines built-in tools; {hint}"
                )
        return functions

    def expand_entries(self, catalog: FunctionLookup) -> dict[str, list[FunctionEntry]]:
        """Map each function name to its entries, with an explicit entry before a wildcard."""
        entries_by_function: dict[str, list[FunctionEntry]] = {}
        for entry in self.tools:
            for name in resolve_function_names(entry.name, catalog):
                entries = entries_by_function.setdefault(name, [])
                entries.insert(len(entries) if entry.is_module else 0, entry)
        return entries_by_function


class LocalMcpToolsConfig(McpLocal, ToolCallPolicy):
    """An MCP server that runs as a subprocess over stdio, outside the sandbox."""


class RemoteMcpToolsConfig(McpRemote, ToolCallPolicy):
    """An MCP server that is reached over streamable HTTP."""


class Tooling(TaggedUnion, ToolCallPolicy):
    """An entry of an agent's `tooling`."""

    config: SerializeAsAny[ToolCallPolicy]
    prefix: str | None = None
    """The model sees each tool as `<prefix>_<name>`."""

    @classmethod
    def get_config_models(cls) -> Mapping[str, ConfigClass]:
        return {
            "function": FunctionToolsConfig,
            "mcp_local": LocalMcpToolsConfig,
            "mcp_remote": RemoteMcpToolsConfig,
        }

    @property
    def is_read_only(self) -> bool:
        source = self.config
        return isinstance(source, FunctionToolsConfig) and all(
            tool.name in READ_ONLY_TOOLS for tool in source.tools
        )

    def add_prefix(self, name: str) -> str:
        return f"{self.prefix}_{name}" if self.prefix else name
