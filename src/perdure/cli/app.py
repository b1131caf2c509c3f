"""The Typer application, and the helpers that register and run its commands."""

import inspect
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import is_dataclass
from functools import wraps
from typing import Any
lazy import asyncio

import typer

from perdure.cli import output
lazy from perdure.client.client import Perdure, connect

app = typer.Typer(
    help="Run ChatDev 2.0 agent graphs durably on Temporal.",
    epilog='Example: perdure run graph.yaml --task "Write a haiku"',
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def expand_option_groups[T](command: Callable[..., T]) -> Callable[..., T]:
    """Let `command` take dataclasses of options, which Typer does not support.

    In the signature that Typer reads, each parameter whose type is a dataclass is replaced by
    the fields of that dataclass. `command` receives the dataclass, built from their values.
    """
    signature = inspect.signature(command)
    group_types: dict[str, Any] = {
        name: parameter.annotation
        for name, parameter in signature.parameters.items()
        if is_dataclass(parameter.annotation)
    }

    @wraps(command)
    def call_with_groups(**arguments: Any) -> T:
        for name, group_type in group_types.items():
            field_names = inspect.signature(group_type).parameters
            arguments[name] = group_type(**{field: arguments.pop(field) for field in field_names})
        return command(**arguments)

    def iterate_parameters() -> Iterator[inspect.Parameter]:
        for name, parameter in signature.parameters.items():
            if name in group_types:
                yield from inspect.signature(group_types[name]).parameters.values()
            else:
                yield parameter

    parameters = [item.replace(kind=item.KEYWORD_ONLY) for item in iterate_parameters()]
    call_with_groups.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return call_with_groups


def run_with_client[T](operation: Callable[[Perdure], Awaitable[T]]) -> T:
    """Run `operation` in a new event loop, with a client for the current directory."""

    async def connect_and_run() -> T:
        async with connect(on_progress=output.print_progress) as client:
            return await operation(client)

    return asyncio.run(connect_and_run())
