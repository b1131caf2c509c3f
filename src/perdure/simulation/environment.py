"""The state that all graphs of one simulation share: the script, the clock and the trace."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

from perdure.core.messages import Message, format_message_text
from perdure.errors import RunFailedError
from perdure.graph.format import Edge, Node, Plan
from perdure.graph.registry import Context
from perdure.simulation.placeholders import build_schema_placeholder, build_text_placeholders
from perdure.simulation.script import ReplyScript, ScriptedReply

MAX_STEPS = 50_000
_MAX_INPUTS = 2_000_000


@dataclass
class SimulatedStep:
    """One execution of a node, or one unit of a map or tree."""

    id: str
    node: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...] = ()
    triggered: tuple[str, ...] = ()
    """The nodes that the step triggered."""
    placeholder: bool = False
    """The script had no reply for the step, so a placeholder was generated."""


class NodeTimeoutError(Exception):
    """The virtual clock reached the `timeout` of the step `step_id`."""

    def __init__(self, step_id: str) -> None:
        self.step_id = step_id


@dataclass
class SimulationEnvironment:
    plan: Plan
    script: ReplyScript
    function_context: Context
    """The context that edge functions receive."""
    task_text: str = ""
    elapsed_seconds: float = 0
    """The virtual clock."""
    model_call_count: int = 0
    steps: list[SimulatedStep] = field(default_factory=list)
    capped_loops: list[str] = field(default_factory=list)
    skipped_units: list[str] = field(default_factory=list)
    _started_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    _text_placeholders: dict[int, list[ScriptedReply]] = field(default_factory=dict)
    """By the identity of the `Node`, as nodes in different graphs may have the same id."""
    _input_count: int = 0
    _deadlines: dict[str, float] = field(default_factory=dict)
    """By step id, for the running steps whose nodes have a `timeout`."""

    @property
    def is_limit_reached(self) -> bool:
        return len(self.steps) >= MAX_STEPS or self._input_count > _MAX_INPUTS

    def get_current_time(self) -> datetime:
        return self._started_at + timedelta(seconds=self.elapsed_seconds)

    def advance_clock_to(self, elapsed_seconds: float) -> None:
        """Advance the clock. At an earlier deadline, stop and raise `NodeTimeoutError`."""
        step_id = min(self._deadlines, key=self._deadlines.__getitem__, default=None)
        if step_id and self._deadlines[step_id] < elapsed_seconds:
            self.elapsed_seconds = self._deadlines[step_id]
            raise NodeTimeoutError(step_id)
        self.elapsed_seconds = max(self.elapsed_seconds, elapsed_seconds)

    @contextmanager
    def limit_duration(self, step_id: str, timeout: float | None) -> Iterator[None]:
        """Give `step_id` a deadline in `timeout` seconds, for the duration of the block."""
        if timeout:
            self._deadlines[step_id] = self.elapsed_seconds + timeout
        try:
            yield
        finally:
            self._deadlines.pop(step_id, None)

    def start_step(self, step_id: str, node: Node, inputs: list[Message]) -> SimulatedStep:
        """Append a step to the trace. Raises `RunFailedError` at the step or input limit."""
        self._input_count += len(inputs)
        if self.is_limit_reached:
            raise RunFailedError(
                f"the simulation stopped at {step_id} after {len(self.steps):,} steps; script "
                "replies that leave the loops sooner"
            )
        self.steps.append(SimulatedStep(step_id, node.id, get_message_texts(inputs)))
        return self.steps[-1]

    def consume_reply(
        self,
        step: SimulatedStep,
        node: Node,
        edges: Sequence[Edge],
        *,
        choices: Sequence[str] = (),
        schema: dict[str, Any] | None = None,
    ) -> ScriptedReply:
        """Return the node's next scripted reply or a placeholder, and set `step.placeholder`.

        Args:
            step: The step that needs the reply.
            node: The step's node.
            edges: The node's outgoing edges. Successive text placeholders try each route.
            choices: The choices that successive placeholders select instead.
            schema: The JSON Schema that determines the placeholder's shape instead.
        """
        reply, number = self.script.get_next_reply(node.id, step.inputs)
        step.placeholder = reply is None
        if reply is not None:
            return reply
        if choices:
            return ScriptedReply(choice=choices[(number - 1) % len(choices)])
        if schema is not None:
            return build_schema_placeholder(node.id, schema)
        if id(node) not in self._text_placeholders:
            self._text_placeholders[id(node)] = build_text_placeholders(node.id, edges)
        placeholders = self._text_placeholders[id(node)]
        return placeholders[(number - 1) % len(placeholders)]


def get_message_texts(messages: Iterable[Message]) -> tuple[str, ...]:
    """Return the text form of each message. A simulation creates no `LongText`."""
    return tuple(
        format_message_text(str(message.text), message.attachments) for message in messages
    )
