"""Runs a fan-out durably: it splits the inputs in an activity and runs units in child workflows."""

from collections.abc import Collection, Sequence

from temporalio import workflow

from perdure.core.error_codes import ErrorCode
from perdure.core.messages import Message
from perdure.graph.format import Edge
from perdure.graph.registry import Tally
from perdure.graph.scheduling import fanout
from perdure.wire.edges import SPLIT_MESSAGES, SplitRequest
from perdure.wire.event_details import FanOutStartedDetail
from perdure.workflows.execution.step import Step
from perdure.workflows.execution.unit_batches import UnitDispatcher


class WorkflowUnitExecutor:
    """Implements `fanout.UnitExecutor` for the dynamic `edges` that lead to a step."""

    def __init__(
        self,
        step: Step,
        edges: list[Edge],
        inputs: list[Message],
        tally: Tally,
        error_codes: Collection[ErrorCode],
    ) -> None:
        self._step = step
        self._edges = edges
        self._inputs = inputs
        self._dynamic_config = fanout.get_dynamic_config(edges)
        # A tree without one of its groups has no correct result, so it fails as a whole.
        unit_error_codes = error_codes if self._dynamic_config.type == "map" else ()
        self._unit_dispatcher = UnitDispatcher(
            step, self._dynamic_config.config, tally, unit_error_codes
        )
        self.is_empty = False
        """After `run`: whether the fan-out had no units."""

    async def run(self, has_empty_input: bool) -> list[Message]:
        """Run all units, commit their memory writes, and return the step's outputs."""
        step = self._step
        fan_out = fanout.FanOut(
            step.id, step.node, self._edges, self._inputs, self, has_empty_input
        )
        outputs = await fan_out.run()
        # In a history without the patch marker, an empty fan-out triggered no edge.
        self.is_empty = fan_out.is_empty and workflow.patched("empty-fan-out-triggers-edges")
        await self._unit_dispatcher.commit_memories()
        return outputs

    async def split_messages(
        self, key: str, messages: Sequence[Message], only_matches: bool
    ) -> list[Message]:
        bundle = await self._step.bundle_messages(key + "/parts", messages)
        request = SplitRequest(messages=bundle, only_matches=only_matches)
        summary = f"Split {', '.join(map(str, self._edges))}"
        parts = await self._step.run_activity(
            key, SPLIT_MESSAGES, self._dynamic_config.split, request, summary=summary
        )
        return list(parts.items)

    def record_unit_count(self, unit_count: int) -> None:
        detail = FanOutStartedDetail(unit_count=unit_count, mode=self._dynamic_config.type)
        self._step.record_event("split", detail)

    async def run_units(
        self, static_inputs: tuple[Message, ...], units: Sequence[fanout.NamedUnit]
    ) -> list[Message]:
        return await self._unit_dispatcher.run_units(static_inputs, units)
