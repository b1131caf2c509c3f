"""Assembly of tool calls from the deltas that different servers send."""

import pytest

from perdure.activities.models.providers.openai.tool_calls import ToolCallAssembler
from support.agents import build_function_tooling
from support.model_formats import Chat

X, Y = '{"word":"x"}', '{"word":"y"}'
HEAD, X_TAIL, Y_TAIL = '{"word":', '"x"}', '"y"}'
EXPECTED_CALLS = [("echo", X), ("echo", Y)]
# A delta is (index, id, name, arguments).
CASES = {
    "same index, no ids": ([(0, None, "echo", X), (0, None, "echo", Y)], EXPECTED_CALLS),
    "no index, no ids": ([(None, "", "echo", X), (None, "", "echo", Y)], EXPECTED_CALLS),
    "same index, same id": ([(0, "a", "echo", X), (0, "a", "echo", Y)], EXPECTED_CALLS),
    "same id, own indexes": ([(0, "a", "echo", X), (1, "a", "echo", Y)], EXPECTED_CALLS),
    "identical calls": ([(0, None, "echo", X)] * 2, [("echo", X)] * 2),
    "fragments, same index, no ids": (
        [(0, None, "echo", ""), (0, None, None, X), (0, None, "echo", ""), (0, None, None, Y)],
        EXPECTED_CALLS,
    ),
    "interleaved by index": (
        [(0, "a", "echo", HEAD), (1, "b", "echo", HEAD), (0, "", "", X_TAIL), (1, "", "", Y_TAIL)],
        EXPECTED_CALLS,
    ),
    "interleaved by id": (
        [
            (0, "a", "echo", HEAD),
            (0, "b", "echo", HEAD),
            (0, "a", "", X_TAIL),
            (0, "b", "", Y_TAIL),
        ],
        EXPECTED_CALLS,
    ),
    "index only on the first delta": (
        [(3, "a", "echo", HEAD), (None, "", "", X_TAIL)],
        EXPECTED_CALLS[:1],
    ),
    "new index on each delta": (
        [(0, "a", "echo", HEAD), (1, None, None, X_TAIL)],
        EXPECTED_CALLS[:1],
    ),
    "new id on each delta": ([(0, "a", "echo", HEAD), (0, "b", None, X_TAIL)], EXPECTED_CALLS[:1]),
    "new id and name on each delta": (
        [(0, "a", "echo", HEAD), (0, "b", "echo", X_TAIL)],
        EXPECTED_CALLS[:1],
    ),
    "name on each delta": (
        [(0, None, "echo", HEAD), (0, None, "echo", '{"a":1}'), (0, None, "echo", "}")],
        [("echo", '{"word":{"a":1}}')],
    ),
    "name after the last fragment": (
        [(0, "a", "echo", X), (0, "a", "echo", "")],
        EXPECTED_CALLS[:1],
    ),
    "name in fragments": ([(0, "a", "ec", ""), (0, None, "ho", X)], EXPECTED_CALLS[:1]),
    "name after the arguments": ([(0, "a", None, X), (0, None, "echo", "")], EXPECTED_CALLS[:1]),
    "placeholder arguments": (
        [(0, "a", "echo", "{}"), (0, None, None, HEAD), (0, None, None, X_TAIL)],
        EXPECTED_CALLS[:1],
    ),
    "call repeated at the end": (
        [(0, "a", "echo", HEAD), (0, None, None, X_TAIL), (0, "a", "echo", X)],
        EXPECTED_CALLS[:1],
    ),
    "no arguments": (
        [(0, None, "time", ""), (0, None, "echo", {}), (0, None, "echo", {})],
        [("time", ""), ("echo", "{}"), ("echo", "{}")],
    ),
}


def build_delta(index, call_id, name, arguments):
    return {"index": index, "id": call_id, "function": {"name": name, "arguments": arguments}}


@pytest.mark.parametrize(("deltas", "expected"), CASES.values(), ids=CASES)
def test_calls_are_assembled(deltas, expected):
    assembler = ToolCallAssembler(["echo", "time"])
    for delta in deltas:
        assembler.add_delta(build_delta(*delta))
    assert [(call.name, call.arguments) for call in assembler.get_calls()] == expected


async def test_calls_without_ids_get_distinct_ids(harness, monkeypatch):
    delta = {"tool_calls": [build_delta(0, None, "get_current_time", "{}")]}
    events = [{"choices": [{"delta": delta}]}] * 2
    monkeypatch.setattr(Chat, "events", lambda *_: [*events, "[DONE]"])
    response = await harness.call_model("x", tooling=build_function_tooling("get_current_time"))
    assert len({tool_call.id for tool_call in response.tool_calls if tool_call.binding}) == 2
