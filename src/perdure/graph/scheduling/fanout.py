"""Map and tree execution: a node runs once for each unit that its dynamic edges deliver."""

from collections.abc import Sequence
from copy import replace
from functools import partial
from itertools import batched, count
from math import ceil
from typing import Protocol

from perdure.core.concurrency import WorkItem, run_work_queue
from perdure.core.messages import Message
from perdure.errors import RunFailedError, StepError
from perdure.graph.edges.splitters import MAX_UNITS, MessageSplitter
from perdure.graph.format import DynamicConfig, Edge, MapOptions, Node, SplitConfig, TreeOptions

type NamedUnit = tuple[str, Sequence[Message]]
"""A unit's name and its inputs, without the static inputs that all units share."""


class UnitExecutor(Protocol):
    """Performs a fan-out's I/O: in child workflows in a run, in memory in a simulation."""

    async def split_messages(
        self, key: str, messages: Sequence[Message], only_matches: bool, /
    ) -> list[Message]:
        """Return one message per unit. `key` identifies the call; see `split_text`."""

    def record_unit_count(self, unit_count: int, /) -> None: ...

    async def run_units(
        self, static_inputs: tuple[Message, ...], units: Sequence[NamedUnit], /
    ) -> list[Message]:
        """Run the node for each of `units`, and return the outputs in the order of `units`."""


def get_dynamic_config(edges: list[Edge]) -> DynamicConfig:
    """Return the config of the dynamic edges into one node. The loader checks that they agree."""
    assert edges[0].dynamic
    return edges[0].dynamic


def split_text(
    split: SplitConfig, text: str, edge_name: str, only_matches: bool = False
) -> list[str] | None:
    """Split the text of one message into the texts of its units.

    Args:
        split: The edge's splitter.
        text: The message's text.
        edge_name: The edge, for the error message.
        only_matches: Return no units, not the splitter's fallback, if nothing matches.

    Returns:
        The texts, or None if `Splitter.pieces` must split the message itself.

    Raises:
        StepError: The splitter rejected `text`.
    """
    try:
        parts = split.config.parts(text)
        if parts is None:
            return [] if only_matches else split.config.fallback(text)
    except StepError as error:
        raise StepError(f"the edge {edge_name} cannot split its input: {error}") from None
    return parts


class FanOut:
    """One execution of a node that has incoming dynamic edges."""

    def __init__(
        self,
        step_id: str,
        node: Node,
        edges: list[Edge],
        inputs: list[Message],
        executor: UnitExecutor,
        has_empty_input: bool = False,
    ) -> None:
        """Prepare the execution.

        Args:
            step_id: The execution's step id, for error messages.
            node: The node that each unit runs.
            edges: The node's incoming dynamic edges.
            inputs: The node's inbox.
            executor: Splits messages and runs units.
            has_empty_input: An empty fan-out triggered `node` without sending it a message.
        """
        self._has_input = has_empty_input or bool(inputs)
        self._step_id = step_id
        self._node = node
        self._edges = edges
        self._dynamic = get_dynamic_config(edges)
        self._dynamic_inputs = [message for message in inputs if message.dynamic]
        self._static_inputs = tuple(message for message in inputs if not message.dynamic)
        self._executor = executor
        self._unit_count = 0
        self.is_empty = False
        """Set by `run`: the input had no units and no static messages, so the node did not run."""

    async def run(self) -> list[Message]:
        """Run the units.

        Returns:
            For a map, the outputs of all units in order. For a tree, the outputs of its root.

        Raises:
            RunFailedError: There are over `MAX_UNITS` units, or a tree level does not shrink.
        """
        options = self._dynamic.config
        parts = await self._split_messages("split", self._dynamic_inputs)
        self._executor.record_unit_count(len(parts))
        if not parts:
            if self._static_inputs:
                return await self._run_unit("static", self._static_inputs, ())
            # With no input at all, as after `carry_data: false`, the branch ends as in ChatDev.
            self.is_empty = self._has_input
            return []
        if isinstance(options, MapOptions):
            units = [(f"unit-{number}", (part,)) for number, part in enumerate(parts, 1)]
            return await self._executor.run_units(self._static_inputs, units)
        assert isinstance(options, TreeOptions)
        return await self._run_tree(parts, options)

    async def _run_unit(
        self, name: str, static_inputs: tuple[Message, ...], unit_inputs: Sequence[Message]
    ) -> list[Message]:
        return await self._executor.run_units(static_inputs, [(name, unit_inputs)])

    async def _split_messages(
        self, key: str, messages: Sequence[Message], only_matches: bool = False
    ) -> list[Message]:
        if not messages or isinstance(self._dynamic.split.config, MessageSplitter):
            parts = [] if only_matches else list(messages)
        else:
            parts = await self._executor.split_messages(key, messages, only_matches)
        self._unit_count += len(parts)
        if self._unit_count > MAX_UNITS:
            raise RunFailedError(
                f"{self._step_id}: the edge {self._edges[0]} gives over {MAX_UNITS:,} units; "
                "split the input into larger pieces, or over several runs"
            )
        return parts

    async def _run_tree(self, parts: list[Message], options: TreeOptions) -> list[Message]:
        static_inputs = self._static_inputs  # only the units of the first level get them
        if options.recursive:
            parts = await self._expand_recursively(static_inputs, parts, options.max_depth)
            static_inputs = ()
        if self._node.config.one_output and options.on_error == "pause":
            return await self._reduce_eagerly(static_inputs, parts, options.group_size)
        for level in count(1):
            if len(parts) <= 1:
                break
            groups = enumerate(batched(parts, options.group_size, strict=False), 1)
            units = [(_format_group_name(level, number), members) for number, members in groups]
            reduced = _convert_to_inputs(await self._executor.run_units(static_inputs, units))
            if len(reduced) >= len(parts):
                raise RunFailedError(
                    f"{self._step_id}: level {level} of the tree turned {len(parts)} messages "
                    f"into {len(reduced)}; the node must emit fewer than it is given"
                )
            parts, static_inputs = reduced, ()
        return parts

    async def _reduce_eagerly(
        self, static_inputs: tuple[Message, ...], parts: list[Message], group_size: int
    ) -> list[Message]:
        """Start each group as soon as its own members finish, without a barrier per level.

        This requires one output per group, which determines all groups in advance.
        """
        if len(parts) <= 1:
            return parts
        group_outputs: dict[tuple[int, int], list[Message]] = {}  # by level and group index

        async def reduce_group(
            level: int, group_count: int, index: int, members: Sequence[Message]
        ) -> list[WorkItem]:
            outputs = await self._run_unit(
                _format_group_name(level, index + 1), static_inputs if level == 1 else (), members
            )
            group_outputs[level, index] = _convert_to_inputs(outputs)
            first_sibling = index - index % group_size
            sibling_indexes = range(first_sibling, min(first_sibling + group_size, group_count))
            siblings = [(level, sibling_index) for sibling_index in sibling_indexes]
            if group_count == 1 or not all(sibling in group_outputs for sibling in siblings):
                return []
            inputs = [*group_outputs.pop(sibling) for sibling in siblings]
            parent_count = ceil(group_count / group_size)
            return [partial(reduce_group, level + 1, parent_count, index // group_size, inputs)]

        groups = list(batched(parts, group_size, strict=False))
        await run_work_queue(
            partial(reduce_group, 1, len(groups), index, members)
            for index, members in enumerate(groups)
        )
        [root_outputs] = group_outputs.values()
        return root_outputs

    async def _expand_recursively(
        self, static_inputs: tuple[Message, ...], parts: list[Message], max_depth: int
    ) -> list[Message]:
        """Return the leaves: the outputs that split no further or are at `max_depth`."""
        leaves: dict[tuple[int, ...], list[Message]] = {}

        async def expand_unit(path: tuple[int, ...], part: Message) -> list[WorkItem]:
            name = "unit-" + ".".join(map(str, path))
            outputs = _convert_to_inputs(
                await self._run_unit(name, static_inputs if len(path) == 1 else (), [part])
            )
            children: list[Message] = []
            if len(path) < max_depth:
                children = await self._split_messages(f"split/{name}", outputs, only_matches=True)
            if not children:
                leaves[path] = outputs
            return build_work_items(path, children)

        def build_work_items(path: tuple[int, ...], children: list[Message]) -> list[WorkItem]:
            return [
                partial(expand_unit, (*path, number), child)
                for number, child in enumerate(children, 1)
            ]

        await run_work_queue(build_work_items((), parts))
        return [*leaves[path] for path in sorted(leaves)]


def _format_group_name(level: int, number: int) -> str:
    return f"level-{level}-group-{number}"


def _convert_to_inputs(outputs: list[Message]) -> list[Message]:
    return [replace(output, role="user") for output in outputs]
