"""A simulation follows error edges and node timeouts as a run does."""

import json

import pytest

import perdure
from support.error_graphs import add_fan_out, build_handled_graph, error_edge
from support.graphs import agent, chain, dynamic_edge, edge, graph, human, literal, node, subgraph


@pytest.fixture
def simulate(isolated_project):
    return lambda content, task="task", **replies: perdure.simulate(
        isolated_project.write_file(content), task, replies=replies
    )


def test_a_scripted_error_crosses_only_the_error_edge(simulate):
    result = simulate(build_handled_graph(agent("A")), A={"error": "down"})
    expected = {"code": "model_error", "message": "down", "step": "A.1", "input": "task"}
    assert json.loads(result.output) == expected
    assert [step.node for step in result.trace] == ["A", "Handler"]


def test_an_output_does_not_cross_the_error_edge(simulate):
    result = simulate(build_handled_graph(agent("A")), A="fine", Next="done")
    assert (result.output, [step.node for step in result.trace]) == ("done", ["A", "Next"])


@pytest.mark.parametrize(
    ("config", "status"),
    [
        ({"any": ["http_status"]}, "completed"),
        ({"any": ["timeout"]}, "paused"),
        ({"none": ["http_status"]}, "paused"),
    ],
)
def test_the_condition_selects_codes(simulate, config, status):
    reply = {"error": "down", "code": "http_status"}
    assert simulate(build_handled_graph(agent("A"), **config), A=reply).status == status


@pytest.mark.parametrize(
    ("task", "expected_json"),
    [('{"amount": 19.90}', '{"amount": 19.90}'), ("[NaN]", '"[NaN]"'), ("12", '"12"')],
)
def test_a_json_object_in_the_input_is_embedded_with_its_digits(simulate, task, expected_json):
    result = simulate(build_handled_graph(agent("A")), task, A={"error": "down"})
    assert result.output.endswith(f'"input": {expected_json}}}')


def test_each_unit_of_a_map_is_routed_separately(simulate):
    content = add_fan_out(build_handled_graph(agent("A")), dynamic_edge())
    result = simulate(content, "a b c", A=["1", {"error": "down"}, "3"])
    error = json.loads(result.output)
    assert (error["step"], error["input"]) == ("A.1/unit-2", "b")
    assert [step.inputs for step in result.trace if step.node == "Next"] == [("1", "3")]


def test_a_failed_group_fails_the_whole_tree(simulate):
    content = add_fan_out(build_handled_graph(agent("A")), dynamic_edge("tree", group_size=2))
    result = simulate(content, "a b c d", A=["1", {"error": "down"}])
    assert json.loads(result.output)["step"] == "A.1/level-1-group-2"
    assert "Next" not in {step.node for step in result.trace}


def test_a_timeout_covers_a_subgraph_as_a_whole(simulate):
    inner = subgraph("Sub", chain(agent("A"), agent("B"), agent("C"))) | {"timeout": "30s"}
    reply = {"text": "x", "after": 20}
    result = simulate(build_handled_graph(inner), A=reply, B=reply)
    error = json.loads(result.output)
    assert (error["code"], error["step"]) == ("timeout", "Sub.1")
    assert [step.node for step in result.trace] == ["Sub", "A", "B", "Handler"]


def test_a_timeout_without_an_error_edge_pauses(simulate):
    result = simulate(chain(agent("A") | {"timeout": 5}), A={"after": 6})
    assert result.status == "paused" and "timeout of 5 s" in result.error


def test_an_expired_request_has_the_code_timeout(simulate):
    result = simulate(build_handled_graph(human("H", timeout="1h")), H={"after": "2h"})
    assert json.loads(result.output)["code"] == "timeout"


def test_the_input_of_an_error_is_the_message_that_triggered_the_step(simulate):
    nodes = [literal("Trigger", "go"), literal("Notes", "context"), agent("A")]
    edges = [("Trigger", "A"), edge("Notes", "A", trigger=False), error_edge("A", "Handler")]
    content = graph([*nodes, node("Handler", "passthrough")], edges, start=["Trigger", "Notes"])
    assert json.loads(simulate(content, A={"error": "down"}).output)["input"] == "go"
