"""Runs against a real model server. docs/agents.md explains how to start one."""

import os

import pytest

from support.graphs import agent, chain

MODEL_URL = os.environ.get("PERDURE_TEST_MODEL_URL")
MODEL_NAME = os.environ.get("PERDURE_TEST_MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct")
QUESTION = "What is the capital of France?"

pytestmark = [
    pytest.mark.skipif(not MODEL_URL, reason="set PERDURE_TEST_MODEL_URL"),
    pytest.mark.parametrize("protocol_name", ["chat", "responses"]),
]


def build_real_agent(node_id, **params):
    role = "Answer in one short sentence."
    return agent(
        node_id, name=MODEL_NAME, role=role, base_url=MODEL_URL, params={"temperature": 0, **params}
    )


async def test_streamed_and_unstreamed_agents_complete(run_graph, protocol_name):
    streamed = build_real_agent("A", protocol=protocol_name, max_tokens=200)
    unstreamed = build_real_agent("B", protocol=protocol_name, max_tokens=200, stream=False)
    run, state = await run_graph(chain(streamed, unstreamed), QUESTION)
    assert (state.status, state.usage.calls) == ("completed", 2)
    [first] = await run.steps("A")
    assert "Paris" in first.outputs[0].text
    assert state.output.strip()
    assert state.usage.input_tokens > state.usage.calls < state.usage.output_tokens


async def test_response_truncated_at_max_tokens_pauses_the_run(run_graph, protocol_name):
    _, state = await run_graph(
        chain(build_real_agent("A", protocol=protocol_name, max_tokens=2)), QUESTION
    )
    assert (state.status, "token limit" in state.error) == ("paused", True)
