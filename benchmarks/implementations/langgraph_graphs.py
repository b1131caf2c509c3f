"""The scenarios as LangGraph graphs, each with the minimum state that it needs."""

import operator
from collections.abc import Awaitable, Callable
from itertools import pairwise
from typing import Annotated, Any, TypedDict

from langgraph.channels import DeltaChannel
from langgraph.graph import END, START, StateGraph

from benchmarks.implementations.calls import request_completion
from benchmarks.replies import AgentSpec
from benchmarks.scenarios import Branches, Chain, Dag, Loop, Review, Scenario

INVOKE_CONFIG: Any = {"recursion_limit": 1_000_000}
_ACTIVITY_METADATA = {"execute_in": "activity"}  # read only by the Temporal plugin

type StateUpdate = dict[str, Any]


class State(TypedDict, total=False):
    text: str
    rounds_left: int
    reply_bytes: int
    answers: Annotated[dict[str, str], operator.or_]
    conversation: Annotated[list[str], operator.add]


class DeltaState(State, total=False):
    """A state whose checkpoints store only each step's additions to the conversation."""

    conversation: Annotated[list[str], DeltaChannel(lambda old, writes: sum(writes, old))]


def build_input(scenario: Scenario) -> State:
    return {
        "text": scenario.build_task(),
        "rounds_left": scenario.count,
        "reply_bytes": scenario.reply_bytes,
    }


def get_output(state: State) -> str:
    return (state.get("conversation") or [state["text"]])[-1]


def build_graph(scenario: Scenario) -> StateGraph:
    match scenario:
        case Chain():
            return _build_chain(scenario.build_agents())
        case Dag():
            return _build_dag(scenario)
        case Review():
            return build_review_graph()
        case Loop(keep_conversation=True):
            return build_conversation_graph()
    raise TypeError(f"{scenario} has no LangGraph implementation")


async def _call_agent(agent: AgentSpec, *texts: str) -> str:
    return (await request_completion(agent.build_prompt(*texts)))["content"]


def _create_agent_node(agent: AgentSpec) -> Callable[[State], Awaitable[StateUpdate]]:
    async def run_node(state: State) -> StateUpdate:
        return {"text": await _call_agent(agent, state["text"])}

    return run_node


def _create_dag_node(
    agent: AgentSpec, parents: list[str]
) -> Callable[[State], Awaitable[StateUpdate]]:
    async def run_node(state: State) -> StateUpdate:
        text = await _call_agent(
            agent, *[state["answers"][name] for name in parents] or [state["text"]]
        )
        return {"text": text} if agent.name == "Join" else {"answers": {agent.name: text}}

    return run_node


def _build_chain(agents: list[AgentSpec]) -> StateGraph:
    graph = StateGraph(State).add_sequence(
        [(agent.name, _create_agent_node(agent)) for agent in agents]
    )
    return graph.add_edge(START, agents[0].name)


def _build_dag(scenario: Dag) -> StateGraph:
    graph = StateGraph(State)
    for agent, parents in scenario.get_parents().items():
        graph.add_node(agent.name, _create_dag_node(agent, parents))
        graph.add_edge(parents or START, agent.name)
    return graph


def build_branch_subgraphs(scenario: Branches) -> StateGraph:
    """Build one subgraph per branch, so that branches do not synchronize after each step."""

    def create_branch_node(agents: list[AgentSpec]) -> Callable[[State], Awaitable[StateUpdate]]:
        subgraph = _build_chain(agents).compile()

        async def run_node(state: State) -> StateUpdate:
            text = get_output(await subgraph.ainvoke({"text": state["text"]}))
            return {"answers": {agents[-1].name: text}}

        return run_node

    graph, last_agent_names = (
        StateGraph(State),
        [agents[-1].name for agents in scenario.build_branches()],
    )
    for name, agents in zip(last_agent_names, scenario.build_branches(), strict=True):
        graph.add_node(name, create_branch_node(agents)).add_edge(START, name)
    return graph.add_node("Join", _create_dag_node(AgentSpec("Join"), last_agent_names)).add_edge(
        last_agent_names, "Join"
    )


# The Temporal plugin requires node functions to be defined at module level.
async def write_draft(state: State) -> StateUpdate:
    return await _create_agent_node(AgentSpec("Writer"))(state)


async def review_draft(state: State) -> StateUpdate:
    return await _create_agent_node(AgentSpec("Reviewer"))(state)


async def forward_text(state: State) -> StateUpdate:
    return {"text": state["text"]}


async def decrement_rounds(state: State) -> StateUpdate:
    return {"rounds_left": state["rounds_left"] - 1}


async def extend_conversation(state: State) -> StateUpdate:
    agent = AgentSpec("Assistant", reply_bytes=state["reply_bytes"])
    reply = await _call_agent(agent, state["text"], *state["conversation"])
    return {"conversation": [reply], **await decrement_rounds(state)}


def build_review_graph() -> StateGraph:
    return _build_loop(
        Writer=write_draft,
        Draft=forward_text,
        Reviewer=review_draft,
        Notes=forward_text,
        Again=forward_text,
        Count=decrement_rounds,
    )


def build_conversation_graph(schema: type[State] = State) -> StateGraph:
    return _build_loop(schema, Assistant=extend_conversation)


def _build_loop(schema: type[State] = State, /, **nodes: Any) -> StateGraph:
    graph, names = StateGraph(schema), list(nodes)
    for name, function in nodes.items():
        graph.add_node(name, function, input_schema=schema, metadata=dict(_ACTIVITY_METADATA))
    for pair in pairwise([START, *names]):
        graph.add_edge(*pair)

    async def select_next_node(state: StateUpdate) -> str:
        return names[0] if state["rounds_left"] else END

    return graph.add_conditional_edges(names[-1], select_next_node)
