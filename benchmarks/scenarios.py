"""The timed scenarios, each defined both as a graph file and as plain async code.

The code computes the expected result and is the body of the hand-written Temporal workflow.
"""

import asyncio
import json
import random
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import ClassVar, Self

from benchmarks.graphs import (
    GraphElement,
    build_agent,
    build_dynamic_edge,
    build_edge,
    build_graph,
    build_node,
)
from benchmarks.replies import AgentSpec, Message, compute_digest, pad_text

_LATENCY_SIGMA = 0.6


class StepExecutor(ABC):
    """The model and tool calls available to `Scenario.execute`."""

    @abstractmethod
    async def complete_chat(self, messages: list[Message]) -> Message: ...

    @abstractmethod
    async def get_record(self, key: int) -> str: ...

    async def call_agent(self, agent: AgentSpec, *texts: str) -> str:
        return str((await self.complete_chat(agent.build_prompt(*texts)))["content"])

    async def run_unit(self, agent: AgentSpec, *texts: str) -> str:
        return await self.call_agent(agent, *texts)


@dataclass(frozen=True)
class Scenario(ABC):
    """A graph shape whose size is `count` steps, rounds or units."""

    subclasses_by_name: ClassVar[dict[str, type[Scenario]]] = {}

    count: int
    latency_seconds: float = 0
    """The model's latency."""
    task_bytes: int = 0
    reply_bytes: int = 0

    def __init_subclass__(cls) -> None:
        Scenario.subclasses_by_name[cls.__name__] = cls

    def to_warm_up(self) -> Self:
        return replace(self, count=3, latency_seconds=0, task_bytes=0, reply_bytes=0)

    def build_task(self) -> str:
        return pad_text(compute_digest("task"), self.task_bytes)

    def build_agent_spec(self, name: str, latency_sigma: float = 0) -> AgentSpec:
        return AgentSpec(name, self.latency_seconds, latency_sigma, self.reply_bytes)

    @abstractmethod
    def build_graph(self) -> GraphElement: ...

    @abstractmethod
    async def execute(self, executor: StepExecutor) -> str: ...


class Chain(Scenario):
    def build_agents(self) -> list[AgentSpec]:
        return [self.build_agent_spec(f"S{index}") for index in range(self.count)]

    def build_graph(self) -> GraphElement:
        names = [agent.name for agent in self.build_agents()]
        edges = (build_edge(*pair) for pair in pairwise(names))
        return build_graph(map(build_agent, self.build_agents()), edges, names[:1], names[-1])

    async def execute(self, executor: StepExecutor) -> str:
        text = self.build_task()
        for agent in self.build_agents():
            text = await executor.call_agent(agent, text)
        return text


class Dag(Scenario):
    """Agents that wait for their parents, plus a zero-latency agent that joins all sinks."""

    @abstractmethod
    def build_dependencies(self) -> dict[AgentSpec, list[str]]:
        """Return the names of each agent's parents, with the agents in topological order."""

    def get_parents(self) -> dict[AgentSpec, list[str]]:
        dependencies = self.build_dependencies()
        parent_names = {name for names in dependencies.values() for name in names}
        return {
            **dependencies,
            AgentSpec("Join"): [
                agent.name for agent in dependencies if agent.name not in parent_names
            ],
        }

    def build_graph(self) -> GraphElement:
        parents = self.get_parents()
        edges = (build_edge(name, agent.name) for agent, names in parents.items() for name in names)
        start = [agent.name for agent, names in parents.items() if not names]
        return build_graph(map(build_agent, parents), edges, start, "Join")

    async def execute(self, executor: StepExecutor) -> str:
        reply_tasks: dict[str, asyncio.Task[str]] = {}

        async def run_agent(agent: AgentSpec, names: list[str]) -> str:
            return await executor.call_agent(
                agent, *[await reply_tasks[name] for name in names] or [self.build_task()]
            )

        for agent, names in self.get_parents().items():
            reply_tasks[agent.name] = asyncio.create_task(run_agent(agent, names))
        return await reply_tasks["Join"]


class Branches(Dag):
    """`count` branches of `count` steps. Each branch has one slow step at a different index."""

    def build_branches(self) -> list[list[AgentSpec]]:
        indexes = range(self.count)
        return [
            [
                AgentSpec(
                    f"B{branch_index}S{step_index}",
                    self.latency_seconds
                    if step_index == branch_index
                    else self.latency_seconds / 20,
                )
                for step_index in indexes
            ]
            for branch_index in indexes
        ]

    def build_dependencies(self) -> dict[AgentSpec, list[str]]:
        return {
            agent: [branch[index - 1].name] if index else []
            for branch in self.build_branches()
            for index, agent in enumerate(branch)
        }


@dataclass(frozen=True)
class RandomDag(Dag):
    seed: int = 0

    def build_dependencies(self) -> dict[AgentSpec, list[str]]:
        rng = random.Random(self.seed)
        names = [f"D{self.seed}N{index}" for index in range(self.count)]
        return {
            self.build_agent_spec(name, _LATENCY_SIGMA): rng.sample(
                names[:index], rng.randint(1, 2) * (index > 3)
            )
            for index, name in enumerate(names)
        }


class FanOutScenario(Scenario):
    def build_digests(self) -> list[str]:
        return [compute_digest("part", index) for index in range(self.count)]

    def build_task(self) -> str:
        return " ".join(self.build_digests())


class Tree(FanOutScenario):
    """Merges `count` leaves, a power of three, three at a time."""

    def build_graph(self) -> GraphElement:
        nodes = [
            build_node("In", "passthrough"),
            build_agent(self.build_agent_spec("Merge", _LATENCY_SIGMA)),
        ]
        tree_edge = build_dynamic_edge("In", "Merge", "tree", group_size=3, max_parallel=self.count)
        return build_graph(nodes, [tree_edge], ["In"], "Merge")

    async def execute(self, executor: StepExecutor) -> str:
        async def merge_digests(digests: list[str]) -> str:
            if not (group_size := len(digests) // 3):
                return digests[0]
            thirds = (
                merge_digests(digests[index : index + group_size])
                for index in range(0, len(digests), group_size)
            )
            return await executor.run_unit(
                self.build_agent_spec("Merge", _LATENCY_SIGMA), *await asyncio.gather(*thirds)
            )

        return await merge_digests(self.build_digests())


@dataclass(frozen=True)
class Map(FanOutScenario):
    max_parallel: int = 100
    batch: int = 0
    shared_bytes: int = 0
    """The size of a text that is passed to every unit."""

    def build_shared_texts(self) -> list[str]:
        return [pad_text(compute_digest("shared"), self.shared_bytes)] if self.shared_bytes else []

    def build_graph(self) -> GraphElement:
        batch = {"batch": self.batch} if self.batch else {}
        nodes = [build_node("In", "passthrough"), build_agent(self.build_agent_spec("Unit"))]
        edges = [build_dynamic_edge("In", "Unit", "map", max_parallel=self.max_parallel, **batch)]
        for text in self.build_shared_texts():
            nodes.append(build_node("Shared", "literal", content=text))
            edges += [build_edge("In", "Shared"), build_edge("Shared", "Unit")]
        return build_graph(nodes, edges, ["In"], "Unit")

    async def execute(self, executor: StepExecutor) -> str:
        semaphore, shared_texts = asyncio.Semaphore(self.max_parallel), self.build_shared_texts()

        async def run_unit(digest: str) -> str:
            async with semaphore:
                return await executor.run_unit(self.build_agent_spec("Unit"), *shared_texts, digest)

        return (await asyncio.gather(*map(run_unit, self.build_digests())))[-1]


class Review(Scenario):
    """Rounds of two agents and four control nodes."""

    def build_graph(self) -> GraphElement:
        nodes = [
            *(build_agent(self.build_agent_spec(name)) for name in ("Writer", "Reviewer")),
            *(build_node(name, "passthrough") for name in ("Draft", "Notes", "Again", "Done")),
            build_node("Count", "loop_counter", max_iterations=self.count),
        ]
        cycle_pairs = pairwise(["Writer", "Draft", "Reviewer", "Notes", "Again", "Writer"])
        exit_pairs = [("Notes", "Count"), ("Count", "Writer"), ("Count", "Done")]
        return build_graph(
            nodes,
            (build_edge(*pair) for pair in (*cycle_pairs, *exit_pairs)),
            ["Writer"],
            "Reviewer",
        )

    async def execute(self, executor: StepExecutor) -> str:
        text = self.build_task()
        for name in ("Writer", "Reviewer") * self.count:
            text = await executor.call_agent(self.build_agent_spec(name), text)
        return text


@dataclass(frozen=True)
class Loop(Scenario):
    """One agent whose input is its last reply, or all replies if `keep_conversation` is set."""

    keep_conversation: bool = False
    with_human_node: bool = False
    """Whether a parallel branch waits at a human node for the duration of the loop."""

    def build_graph(self) -> GraphElement:
        nodes = [
            build_agent(self.build_agent_spec("Assistant"))
            | {"context_window": -1 if self.keep_conversation else 0},
            *(build_node(name, "passthrough") for name in ("Again", "Done")),
            build_node("Count", "loop_counter", max_iterations=self.count),
        ]
        pairs = [
            ("Assistant", "Again"),
            ("Assistant", "Count"),
            ("Count", "Assistant"),
            ("Count", "Done"),
        ]
        edges = [
            build_edge("Again", "Assistant", carry_data=not self.keep_conversation),
            *(build_edge(*pair) for pair in pairs),
        ]
        if self.with_human_node:
            return build_graph(
                [*nodes, build_node("Person", "human")], edges, ["Assistant", "Person"], "Assistant"
            )
        return build_graph(nodes, edges, ["Assistant"], "Assistant")

    async def execute(self, executor: StepExecutor) -> str:
        texts = [self.build_task()]
        for _ in range(self.count):
            reply = await executor.call_agent(self.build_agent_spec("Assistant"), *texts)
            texts = [*texts, reply] if self.keep_conversation else [reply]
        return texts[-1]


@dataclass(frozen=True)
class NestedLoops(Scenario):
    """`depth` nested loops of `count` rounds each, around one agent."""

    depth: int = 1

    def to_warm_up(self) -> Self:
        return replace(super().to_warm_up(), depth=1)

    def build_graph(self) -> GraphElement:
        nodes, edges = [build_agent(self.build_agent_spec("Core"))], []
        first = last = "Core"
        for level in range(self.depth):
            head, count = f"Head{level}", f"Count{level}"
            nodes.append(build_node(head, "literal", content=self.build_task()))
            nodes.append(build_node(count, "loop_counter", max_iterations=self.count))
            edges += [
                build_edge(head, first),
                build_edge(last, head),
                build_edge(last, count),
                build_edge(count, head),
            ]
            first, last = head, count
        nodes.append(build_node("Done", "passthrough"))
        return build_graph(nodes, [*edges, build_edge(last, "Done")], [first], "Core")

    async def execute(self, executor: StepExecutor) -> str:
        calls = range(self.count**self.depth)
        return [
            await executor.call_agent(self.build_agent_spec("Core"), self.build_task())
            for _ in calls
        ][-1]


@dataclass(frozen=True)
class ToolTurns(Scenario):
    """One agent that makes three read-only calls in each of `count` turns."""

    parallel_calls: bool = True
    """Whether the hand-written workflow executes the tool calls of a turn concurrently."""

    def build_caller(self) -> AgentSpec:
        return AgentSpec(
            "Caller",
            tool_turns=self.count,
            calls_per_turn=3,
            tool_name="get_record",
            tool_arguments='{"key": @}',
        )

    def build_graph(self) -> GraphElement:
        return build_graph([build_agent(self.build_caller())], [], ["Caller"], "Caller")

    async def execute(self, executor: StepExecutor) -> str:
        async def execute_tool_call(call: Message) -> Message:
            record = await executor.get_record(**json.loads(call["function"]["arguments"]))
            return {"role": "tool", "tool_call_id": call["id"], "content": record}

        messages = self.build_caller().build_prompt(self.build_task())
        while calls := (reply := await executor.complete_chat(messages)).get("tool_calls"):
            if self.parallel_calls:
                messages += [reply, *await asyncio.gather(*map(execute_tool_call, calls))]
            else:
                messages += [reply, *[await execute_tool_call(call) for call in calls]]
        return str(reply["content"])
