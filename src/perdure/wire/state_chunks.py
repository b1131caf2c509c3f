"""Splits a large state into several payloads for continue-as-new.

Equal payloads are stored once. The units that a map has finished are therefore written once, and
not again at each of its dozens of continuations.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import batched
from typing import Annotated, Any

from perdure.core.record import Record, stored_as
from perdure.graph.format import Plan
from perdure.graph.scheduling.state import SchedulerState
from perdure.wire.edges import MessageList
from perdure.wire.runs import WorkflowInput
from perdure.wire.state import ContinuationState, WorkflowState

WORKFLOW_ARGUMENT_TYPES = (Plan, MessageList, WorkflowInput, ContinuationState)
"""The arguments of a run, unit or subgraph workflow. Any `StateChunk`s follow them."""
RESULTS_PER_CHUNK = 500
_MAX_CHUNKS = 100  # chunks of up to 16 KiB stay in history, where arguments are limited to 2 MiB


class StateChunk(Record):
    scheduler_state: Annotated[SchedulerState | None, stored_as("graph")] = None
    step: str = ""
    results: dict[str, Any] = {}


def split_state(state: WorkflowState) -> list[Record]:
    """Return a `ContinuationState`, followed by `StateChunk`s if a step has many results.

    A step only appends results, so a full chunk never changes.
    """
    chunks, steps = list[StateChunk](), dict(state.steps)
    for step_id, step in state.steps.items():
        results = list(step.results.items())
        chunk_count = min(len(results) // RESULTS_PER_CHUNK, _MAX_CHUNKS - len(chunks))
        end = chunk_count * RESULTS_PER_CHUNK
        for batch in batched(results[:end], RESULTS_PER_CHUNK, strict=True):
            chunks.append(StateChunk(step=step_id, results=dict(batch)))
        steps[step_id] = replace(step, results=dict(results[end:]))
    if not chunks:
        return [ContinuationState(state=state)]
    return [
        ContinuationState(state=replace(state, steps=steps, scheduler_state=None)),
        *chunks,
        StateChunk(scheduler_state=state.scheduler_state),
    ]


def merge_state(continuation: ContinuationState, chunks: Sequence[StateChunk]) -> ContinuationState:
    """Reverse `split_state`, modifying `continuation` in place."""
    state = continuation.state
    assert state
    for chunk in reversed(chunks):
        if chunk.step:
            state.steps[chunk.step].results = chunk.results | state.steps[chunk.step].results
        else:
            state.scheduler_state = chunk.scheduler_state
    return continuation
