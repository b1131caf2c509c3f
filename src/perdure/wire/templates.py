"""The values that templates read: `TemplateScope` on the wire, and the variables built from it."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pydantic import JsonValue

from perdure.core.messages import LongText, Message, MessageBundle
from perdure.core.record import Record
from perdure.expressions.values import MISSING, parse_message_data
from perdure.graph.format import Graph
from perdure.graph.secrets import REFERENCE_PREFIX

_UNIT_NUMBER = re.compile(r"unit-(\d+)$")

type TextReader = Callable[[str | LongText], str]


class TemplateScope(Record):
    """What an activity needs to build the variables of a step's templates."""

    run_id: str
    task: str | LongText = ""
    vars: dict[str, JsonValue] = {}
    """The run's variables, without credentials."""
    unit_index: int | None = None
    inputs: MessageBundle = MessageBundle()
    passive_sources: tuple[str, ...] = ()
    """The nodes whose messages in `inputs` do not trigger the step."""


def build_template_scope(
    run_id: str,
    task: str | LongText,
    variables: Mapping[str, JsonValue],
    *,
    graph: Graph,
    node_id: str,
    unit: str,
    inputs: MessageBundle,
) -> TemplateScope:
    """Return the scope of one step of the node `node_id`. `unit` is `StepContext.unit`."""
    is_trigger_by_source = {node_id: False} | {
        edge.source: edge.trigger or edge.dynamic is not None
        for edge in graph.edges
        if edge.target == node_id
    }
    unit_number = _UNIT_NUMBER.search(unit)
    return TemplateScope(
        run_id=run_id,
        task=task,
        vars={
            name: value for name, value in variables.items() if REFERENCE_PREFIX not in str(value)
        },
        unit_index=int(unit_number[1]) - 1 if unit_number else None,
        inputs=inputs,
        passive_sources=tuple(
            source for source, is_trigger in is_trigger_by_source.items() if not is_trigger
        ),
    )


def build_message_variables(message: Message, read_text: TextReader = str) -> dict[str, Any]:
    """Return `text`, `files` and, if `message` has any, `data`."""
    text = read_text(message.text)
    data = parse_message_data(text if message.data is None else read_text(message.data))
    files = [
        {
            "name": file.name,
            "path": file.path,
            "mime_type": file.mime_type,
            "size": file.content.size,
        }
        for file in message.attachments
    ]
    return {"text": text, "files": files} | ({} if data is MISSING else {"data": data})


def build_run_variables(scope: TemplateScope, read_text: TextReader = str) -> dict[str, Any]:
    """Return `task`, `run`, `vars` and, in a unit of a map, `unit`."""
    unit = {} if scope.unit_index is None else {"unit": {"index": scope.unit_index}}
    return {"task": read_text(scope.task), "run": {"id": scope.run_id}, "vars": scope.vars} | unit


def build_node_variables(
    scope: TemplateScope, messages: Sequence[Message] | None = None, read_text: TextReader = str
) -> dict[str, Any]:
    """Return all variables of a node's templates. The defaults suit a simulation.

    Args:
        scope: The step's scope.
        messages: All messages of `scope.inputs`, if some are in stored pages.
        read_text: Returns the content of a text that may be a `LongText`.
    """
    inputs = [
        {"source": message.source, **build_message_variables(message, read_text)}
        for message in (scope.inputs.recent if messages is None else messages)
    ]
    triggers = [entry for entry in inputs if entry["source"] not in scope.passive_sources]
    newest = (triggers or inputs or [{"text": "", "files": []}])[-1]
    return {
        **build_run_variables(scope, read_text),
        **{name: value for name, value in newest.items() if name != "source"},
        "inputs": inputs,
        "sources": {entry["source"]: entry for entry in inputs},
    }
