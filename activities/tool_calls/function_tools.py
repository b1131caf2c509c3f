"""Calls a built-in or user-defined function tool and converts its result."""

import asyncio
import base64
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cachetools import TTLCache

from perdure.activities.runtime.context import ActivityContext
from perdure.activities.tool_calls.function_context import (
    build_function_context,
    get_workspace,
    load_function_catalog,
)
from perdure.core.messages import Attachment
from perdure.core.tools import ToolOutput
from perdure.errors import StepError
from perdure.functions.catalog import CatalogFunction, FunctionCatalog
from perdure.functions.chatdev import AttachmentRef
from perdure.functions.human_prompt import HumanInputRequired
from perdure.functions.invocation import UserFunctionError, invoke_tool
from perdure.functions.isolation import FunctionTimeoutError, IsolatedFunction
from perdure.functions.results import ToolContent

DEFAULT_TIMEOUT_SECONDS = 1800
_catalog_cache: TTLCache[tuple[Path, str, str], FunctionCatalog] = TTLCache(1000, 2)


async def call_function(
    context: ActivityContext,
    name: str,
    arguments: dict[str, Any],
    timeout: float | None = None,
    answers: Sequence[str] = (),
    *,
    as_json: bool = False,
) -> ToolOutput:
    """Call the function tool `name`: a user's in a subprocess, a built-in one in the worker.

    Args:
        context: The current activity.
        name: The name in the function catalog.
        arguments: The model's arguments, not yet validated.
        timeout: In seconds. The default is `DEFAULT_TIMEOUT_SECONDS`.
        answers: A person's answers to the questions that this call has asked so far.
        as_json: Spell a result that is a bool or None as JSON.

    Returns:
        The result, a question for a person, or an error for the model.

    Raises:
        StepError: The function does not exist, crashed its process, or raised `StepError`.
    """
    tool = (await get_cached_catalog(context)).tools.get(name)
    if tool is None:
        raise StepError(f"this worker has no function {name}; add it to its functions folder")
    timeout_seconds = timeout or DEFAULT_TIMEOUT_SECONDS
    result: ToolContent | ToolOutput | None = None
    try:
        if isinstance(tool, IsolatedFunction):
            result = await _call_user_tool(context, tool, arguments, answers, timeout_seconds)
        else:
            result = await _call_builtin_tool(context, tool, arguments, answers, timeout_seconds)
        if as_json and isinstance(result, ToolContent) and result.json_text:
            return ToolOutput(text=result.json_text)
        return await _build_tool_output(context, result)
    except HumanInputRequired as question:
        return ToolOutput(question=context.secrets.redact(str(question)))
    except (FunctionTimeoutError, UserFunctionError) as error:
        cause, is_outcome_unknown = str(error), isinstance(error, FunctionTimeoutError)
    except StepError:
        raise
    except Exception as error:
        cause = str(UserFunctionError.from_exception(error))
        is_outcome_unknown = result is not None  # It returned, but its result cannot be stored.
    return ToolOutput(
        text=await context.store.put_text(context.secrets.redact(cause)),
        is_error=True,
        is_outcome_unknown=is_outcome_unknown,
    )


async def has_workspace_access(context: ActivityContext, name: str) -> bool:
    """Whether the function tool `name` receives a context, which locates the workspace."""
    tool = (await get_cached_catalog(context)).tools.get(name)
    return not isinstance(tool, IsolatedFunction) or tool.description.has_context_parameter


async def get_cached_catalog(context: ActivityContext) -> FunctionCatalog:
    """Consecutive calls of a step share one directory scan. A resumed step always scans again."""
    key = (context.project_directory, context.metadata.run_config.run_id, context.metadata.step)
    if context.metadata.resume_count or (catalog := _catalog_cache.get(key)) is None:
        catalog = _catalog_cache[key] = await load_function_catalog(context)
    return catalog


async def _call_user_tool(
    context: ActivityContext,
    tool: IsolatedFunction,
    arguments: dict[str, Any],
    answers: Sequence[str],
    timeout_seconds: float,
) -> ToolContent | ToolOutput:
    needs_context = tool.description.has_context_parameter
    function_context = build_function_context(context, answers) if needs_context else None
    result: ToolContent | ToolOutput = await tool.call(
        arguments, function_context, timeout_seconds=timeout_seconds
    )
    return result


async def _call_builtin_tool(
    context: ActivityContext,
    tool: CatalogFunction,
    arguments: dict[str, Any],
    answers: Sequence[str],
    timeout_seconds: float,
) -> ToolContent | ToolOutput:
    if "signature" not in vars(tool):  # the first access imports and parses, which blocks
        await asyncio.to_thread(lambda: tool.signature)
    injected_arguments: dict[str, Any] = {}
    if tool.signature.has_parameter("_activity_context"):
        injected_arguments["_activity_context"] = context
    if tool.signature.has_context_parameter:
        injected_arguments["_context"] = build_function_context(context, answers)
    try:
        async with asyncio.timeout(timeout_seconds) as deadline:
            return await invoke_tool(tool, arguments, injected_arguments)
    except TimeoutError:
        if deadline.expired():
            raise FunctionTimeoutError(tool.name, timeout_seconds) from None
        raise


async def _build_tool_output(
    context: ActivityContext, result: ToolContent | ToolOutput
) -> ToolOutput:
    if isinstance(result, ToolOutput):
        return result
    attachments = [await _store_attachment(context, ref) for ref in result.attachments]
    text = await context.store.put_text(context.secrets.redact(result.text))
    return ToolOutput(text=text, attachments=tuple(attachments))


async def _store_attachment(context: ActivityContext, ref: AttachmentRef) -> Attachment:
    workspace, workspace_path = get_workspace(context), None
    if ref.local_path:
        path = workspace.resolve(ref.local_path)
        data, workspace_path = (
            await asyncio.to_thread(workspace.read, path),
            workspace.get_relative_path(path),
        )
    elif ref.data_uri:
        data = base64.b64decode(ref.data_uri.partition(",")[2])
    else:
        raise ValueError(f"the attachment {ref.attachment_id} has no local_path or data_uri")
    name = ref.name or Path(workspace_path or ref.attachment_id).name
    return await context.store.put_attachment(
        name, context.secrets.redact_file(data), ref.mime_type, workspace_path
    )
