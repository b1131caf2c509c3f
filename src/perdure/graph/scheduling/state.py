"""The scheduler's complete state for one run of a graph, as a serialisable value."""

from collections import Counter
from collections.abc import Callable
from copy import replace
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Annotated

from perdure.core.messages import LongText, Message, Role
from perdure.core.record import stored_as
from perdure.graph.edges.evaluation import Delivery
from perdure.graph.format import Graph, PreloadedMessage
from perdure.graph.registry import Tally

OUTSIDE_SLOT = -1
"""As a receiver, any node outside the frame. In `ready_slots`, the end of the frame's round."""
SLOT_COMPLETED = -1
"""The dependency count of a slot that has completed in this round."""

type PendingDeliveries = list[tuple[int, Delivery]]
"""Deliveries that have not been applied yet, each with its sender's slot."""


@dataclass
class Frame:
    """The execution state of one scope: the top level, or a running loop."""

    id: int
    members: tuple[str, ...]
    parent: int | None = None
    slot: int = 0
    """The loop's slot in the parent's layout."""
    entry: str | None = None
    round: int = 0
    dependency_counts: Annotated[list[int], stored_as("waits")] = field(default_factory=list)
    """By slot: the number of unfinished dependencies, or `SLOT_COMPLETED`."""
    unfinished_count: Annotated[int, stored_as("unfinished")] = 0
    pending_deliveries: Annotated[dict[int, PendingDeliveries], stored_as("mail")] = field(
        default_factory=dict
    )
    """By the receiver's slot, which is `OUTSIDE_SLOT` for nodes outside this frame."""
    outbox: list[Delivery] = field(default_factory=list)
    """Deliveries of finished rounds to outside nodes. The parent gets them when the loop exits."""
    last_layer: int | None = None
    """Set when the loop starts to exit: later layers do not run."""
    has_exited: Annotated[bool, stored_as("left")] = False
    released_slots: Annotated[list[int], stored_as("let_go")] = field(default_factory=list)
    """The parent's slots that no longer wait for this exiting loop."""
    idle_rounds: int = 0
    """The number of consecutive rounds in which only control nodes ran."""
    has_done_work: Annotated[bool, stored_as("worked")] = False
    wake_at: Annotated[float | None, stored_as("asleep_until")] = None
    """The Unix timestamp at which an idle loop begins its next round."""
    interrupting_timer: Annotated[str | None, stored_as("release")] = None
    """The timer that interrupted this round. It runs alone once the round has drained."""

    def pop_deliveries(
        self, slot: int, predicate: Callable[[int, Delivery], bool] = lambda *_: True
    ) -> list[Delivery]:
        """Remove and return pending deliveries to `slot`, ordered by their sender's slot.

        Args:
            slot: The receiver's slot.
            predicate: Selects deliveries. Its arguments are the sender's slot and the delivery.
        """
        pending = sorted(self.pending_deliveries.pop(slot, []), key=itemgetter(0))
        if remaining := [pair for pair in pending if not predicate(*pair)]:
            self.pending_deliveries[slot] = remaining
        return [delivery for sender, delivery in pending if predicate(sender, delivery)]


@dataclass
class SchedulerState:
    """The inboxes, frames and counters of a run. Continue-as-new stores it."""

    inboxes: dict[str, list[Message]]
    triggered: dict[str, bool]
    outputs: dict[str, list[Message]]
    """Recorded only for the nodes that can produce the graph's result."""
    finish_counts: Annotated[dict[str, int], stored_as("steps")] = field(default_factory=dict)
    start_counts: Annotated[dict[str, int], stored_as("starts")] = field(default_factory=dict)
    """Like `finish_counts`, but including running and interrupted executions."""
    tallies: dict[str, Tally] = field(default_factory=dict)
    frames: dict[int, Frame] = field(default_factory=dict)
    opened_frame_count: Annotated[int, stored_as("frames_opened")] = 0
    running_nodes: Annotated[dict[str, int], stored_as("running")] = field(default_factory=dict)
    """The frame id of each node that has started and not finished."""
    ready_slots: Annotated[list[tuple[int, int]], stored_as("ready")] = field(default_factory=list)
    """The frame id and slot of each slot that has no unfinished dependency."""
    capped_loops: Annotated[list[str], stored_as("capped")] = field(default_factory=list)
    """A message for each loop that reached its round limit."""
    empty_inputs: dict[str, bool] = field(default_factory=dict)
    """The nodes that an empty fan-out has triggered since they last ran."""

    @classmethod
    def from_graph(cls, graph: Graph, task: list[Message]) -> SchedulerState:
        """Return the initial state, with `task` in the inbox of each start node."""
        node_ids = [node.id for node in graph.nodes]
        start_nodes = node_ids if graph.is_majority_voting else graph.start
        result_nodes = set(node_ids if graph.is_majority_voting else _list_result_nodes(graph))
        inboxes = {
            node.id: _build_preloaded_messages(node.input, "user")
            for node in graph.nodes
            if node.input
        }
        for node_id in start_nodes:
            inboxes[node_id] = [replace(message, dynamic=False) for message in task]
        return cls(
            inboxes=inboxes,
            triggered=dict.fromkeys(start_nodes, True),
            outputs={
                node.id: _build_preloaded_messages(node.output, "assistant")
                for node in graph.nodes
                if node.id in result_nodes
            },
        )

    def apply_delivery(self, delivery: Delivery) -> None:
        inbox = self.inboxes.setdefault(delivery.target, [])
        if delivery.clear or delivery.clear_kept:
            inbox[:] = [
                message
                for message in inbox
                if not (delivery.clear_kept if message.keep else delivery.clear)
            ]
        if delivery.message:
            inbox.append(delivery.message)
        if delivery.is_from_empty_fan_out:
            self.empty_inputs[delivery.target] = True
        if delivery.trigger:
            self.triggered[delivery.target] = True

    def trim_inbox(self, node_id: str, context_window: int) -> None:
        """Drop the oldest messages beyond `context_window`, except those with `keep`."""
        self.empty_inputs.pop(node_id, None)
        if context_window >= 0:
            inbox = self.inboxes.get(node_id, [])
            droppable = [index for index, message in enumerate(inbox) if not message.keep]
            dropped = set(droppable[: max(0, len(inbox) - context_window)])
            self.inboxes[node_id] = [
                message for index, message in enumerate(inbox) if index not in dropped
            ]

    def get_result(self, graph: Graph) -> list[Message]:
        """Return all outputs of the first result node that has any, or the majority's answer."""
        if graph.is_majority_voting:
            return _select_majority_answer(
                [outputs[-1] for outputs in self.outputs.values() if outputs]
            )
        candidates = (self.outputs[node_id] for node_id in _list_result_nodes(graph))
        return next(filter(None, candidates), [])


def _list_result_nodes(graph: Graph) -> list[str]:
    return [*(graph.end or ()), *graph.find_default_result_nodes()]


def _build_preloaded_messages(
    entries: tuple[PreloadedMessage, ...], default_role: Role
) -> list[Message]:
    return [
        Message(
            role=entry.role or default_role,
            text=entry.content,
            source=str(entry.metadata.get("source", "UNKNOWN")),
            keep=entry.keep,
            preserve_role=entry.preserve_role,
            metadata=entry.metadata,
        )
        for entry in entries
    ]


def _select_majority_answer(answers: list[Message]) -> list[Message]:
    votes = Counter(
        (answer.text, answer.attachments)
        for answer in answers
        if answer.attachments
        or (answer.text.preview if isinstance(answer.text, LongText) else answer.text.strip())
    )
    return [
        Message(role="assistant", text=text, attachments=attachments, source="MAJORITY_VOTE")
        for (text, attachments), _ in votes.most_common(1)
    ]
