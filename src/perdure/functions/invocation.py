"""Calls user code, whether it is sync or async."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from concurrent.futures import Future
from itertools import islice
from typing import Any, Self

from perdure.core.tools import ToolOutput
from perdure.errors import PerdureError
from perdure.functions.catalog import CatalogFunction
from perdure.functions.results import ToolContent, convert_tool_result

MAX_YIELDED_ITEMS = 100_000


class UserFunctionError(PerdureError):
    """Replaces an exception whose class may exist only in a function process."""

    @classmethod
    def from_exception(cls, error: BaseException) -> Self:
        return cls(f"{type(error).__name__}: {error}")


async def invoke_tool(
    tool: CatalogFunction, arguments: dict[str, Any], injected_arguments: Mapping[str, Any]
) -> ToolContent | ToolOutput:
    """Call `tool` in the current process.

    Args:
        tool: A built-in tool in the worker, or a user's tool in a function process.
        arguments: The model's arguments, not yet validated.
        injected_arguments: The arguments that the model does not supply, such as `_context`.

    Raises:
        ValueError: `arguments` are invalid. The tool's own exceptions propagate.
    """
    signature = tool.signature
    args, kwargs = signature.split_arguments(
        {**signature.validate_arguments(arguments), **injected_arguments}
    )
    result = await _collect_iterator(await call_user_function(tool.function, *args, **kwargs))
    return result if isinstance(result, ToolOutput) else convert_tool_result(result)


async def call_user_function(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call `function` without blocking the event loop, and await its result if necessary.

    Raises:
        RuntimeError: The function called `exit`, raised `KeyboardInterrupt`, raised
            `CancelledError` although the call was not cancelled, or is sync and raised
            `StopIteration`. Other exceptions propagate unchanged.
    """
    try:
        if inspect.iscoroutinefunction(function):
            return await function(*args, **kwargs)
        result = await _run_in_daemon_thread(lambda: function(*args, **kwargs))
        return await result if inspect.isawaitable(result) else result
    except SystemExit as error:
        raise RuntimeError(f"the function called exit({error.code!r})") from None
    except (asyncio.CancelledError, KeyboardInterrupt) as error:
        task = asyncio.current_task()
        if task and task.cancelling():
            raise
        raise RuntimeError(f"the function raised {type(error).__name__}") from None


async def _collect_iterator(result: Any) -> Any:
    """Convert an iterator to a list. `MAX_YIELDED_ITEMS` stops an infinite generator."""
    if isinstance(result, Iterator):
        items = await call_user_function(list, islice(result, MAX_YIELDED_ITEMS + 1))
    elif isinstance(result, AsyncIterator):
        items = []
        async for item in result:
            items.append(item)
            if len(items) > MAX_YIELDED_ITEMS:
                break
    else:
        return result
    if len(items) > MAX_YIELDED_ITEMS:
        raise ValueError(f"the tool yielded over {MAX_YIELDED_ITEMS:,} items; ask it for fewer")
    return items


async def _run_in_daemon_thread(function: Callable[[], Any]) -> Any:
    """Use a daemon thread, so that a hung call neither exhausts a pool nor blocks process exit."""
    future: Future[Any] = Future()

    def run_and_set_result() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function())
            except StopIteration:  # An asyncio future cannot hold this exception.
                future.set_exception(RuntimeError("the function raised StopIteration"))
            except BaseException as error:
                future.set_exception(error)

    threading.Thread(
        target=contextvars.copy_context().run, args=[run_and_set_result], daemon=True
    ).start()
    return await asyncio.wrap_future(future)
