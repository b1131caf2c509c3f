"""A failure that an error edge takes becomes a message, and does not pause the run."""

import asyncio
import json

import pytest

from support.error_graphs import add_fan_out, build_handled_graph, error_edge
from support.graphs import agent, chain, dynamic_edge, edge, graph, human, literal, node, subgraph
from support.model import ModelReply, echo_request
from support.workflow_limits import override_workflow_limits

SCHEMA = {"type": "object", "required": ["count"]}


@pytest.fixture
def reject_bad_input(model):
    """The model fails each request of the node `A` whose input contains `bad`."""
    model.reply = lambda call: (
        ModelReply(status=400)
        if call.system == "A" and any("bad" in text for text in call.texts)
        else echo_request(call)
    )


def list_inputs(model, node_id):
    return [call.texts for call in model.calls if call.system == node_id]


@pytest.mark.parametrize(
    ("reply", "expected_code"),
    [
        (ModelReply(status=400), "model_error"),
        (ModelReply(refusal="no"), "model_error"),
        (ModelReply(status=400, code="context_length_exceeded"), "context_overflow"),
        (ModelReply("prose"), "schema_mismatch"),
    ],
)
async def test_an_error_crosses_only_the_error_edge(run_graph, model, reply, expected_code):
    model.reply = lambda call: reply
    task = "long " * 500 + "task"
    run, state = await run_graph(build_handled_graph(agent("A", output_schema=SCHEMA)), task)
    error = json.loads(state.output)
    assert error.pop("message")
    assert error == {"code": expected_code, "step": "A.1", "input": task}
    assert (state.status, state.steps) == ("completed", {"A": 1, "Handler": 1})
    assert f"the step failed with '{expected_code}'" in str(await run.why("Next"))


async def test_an_output_does_not_cross_the_error_edge(run_graph):
    content = graph([agent("A"), agent("Handler")], [error_edge("A", "Handler")], end=None)
    _, state = await run_graph(content)
    assert (state.output, state.steps) == ("A(task)", {"A": 1})


@pytest.mark.parametrize(
    ("config", "status", "condition", "options"),
    [
        ({}, 400, {"none": ["model_error"]}, {}),
        ({}, 401, {}, {}),
        ({"api_key": "${UNSET_KEY}"}, 200, {}, {}),
        ({}, 200, {}, {"budget": "tokens=1"}),
    ],
    ids=["other code", "refused key", "missing key", "budget"],
)
async def test_a_failure_that_no_edge_takes_pauses(
    run_graph, model, config, status, condition, options
):
    model.reply = lambda call: ModelReply(status=status)
    _, state = await run_graph(build_handled_graph(agent("A", **config), **condition), **options)
    assert (state.status, state.steps) == ("paused", {})


@pytest.mark.parametrize("config", [{}, {"batch": 3, "on_error": "skip"}])
@pytest.mark.usefixtures("reject_bad_input")
async def test_each_unit_of_a_map_is_routed_separately(run_graph, model, monkeypatch, config):
    override_workflow_limits(monkeypatch, max_history_events=30)
    content = add_fan_out(build_handled_graph(agent("A")), dynamic_edge(**config))
    _, state = await run_graph(content, "a bad c")
    error = json.loads(state.output)
    assert (error["step"], error["input"], list(state.skipped)) == ("A.1/unit-2", "bad", [])
    assert list_inputs(model, "Next") == [["A(a)", "A(c)"]]
    assert len(list_inputs(model, "A")) == 3


@pytest.mark.usefixtures("reject_bad_input")
async def test_a_failed_group_fails_the_whole_tree(run_graph):
    content = add_fan_out(build_handled_graph(agent("A")), dynamic_edge("tree", group_size=2))
    _, state = await run_graph(content, "a b bad d")
    assert json.loads(state.output)["step"] == "A.1/level-1-group-2"
    assert "Next" not in state.steps


@pytest.mark.usefixtures("reject_bad_input")
async def test_a_failure_propagates_to_the_nearest_error_edge(run_graph):
    inner = build_handled_graph(subgraph("Inner", chain(agent("A"))), any=["timeout"])
    _, state = await run_graph(build_handled_graph(subgraph("Outer", inner)), "bad")
    assert json.loads(state.output)["step"] == "Outer.1/Inner.1/A.1"
    assert state.steps == {"Outer": 1, "Handler": 1}


@pytest.mark.usefixtures("reject_bad_input")
async def test_an_error_that_a_subgraph_handles_leaves_it_as_an_ordinary_output(run_graph):
    content = build_handled_graph(subgraph("Sub", build_handled_graph(agent("A"))))
    _, state = await run_graph(content, "bad")
    assert state.steps == {"Sub": 1, "Next": 1}


@pytest.mark.usefixtures("reject_bad_input")
async def test_an_error_edge_can_close_a_loop(run_graph):
    nodes = [agent("A"), literal("Retry", "good"), agent("B")]
    content = graph(nodes, [error_edge("A", "Retry"), ("Retry", "A"), ("A", "B")])
    _, state = await run_graph(content, "bad")
    assert state.output == "B(A(good))"


async def test_a_failed_edge_function_replaces_only_its_output(run_graph, project, model):
    source = "def check(text):\n    assert 'bad' not in text\n    return True\n"
    project.write_file(source, "functions/edge/check.py")
    content = build_handled_graph(agent("A"))
    content["graph"]["edges"][0] = edge("A", "Next", condition="check")
    _, state = await run_graph(add_fan_out(content, dynamic_edge()), "a bad c")
    error = json.loads(state.output)
    assert (error["code"], error["input"]) == ("function_error", "A(bad)")
    assert list_inputs(model, "Next") == [["A(a)", "A(c)"]]


async def test_an_expired_request_has_the_code_timeout(client, project):
    run = await client.start(project.write_file(build_handled_graph(human("H", timeout=0.2))), "t")
    await run.ending()
    assert json.loads((await run.result()).output)["code"] == "timeout"


@pytest.mark.usefixtures("reject_bad_input")
async def test_a_fork_inherits_an_error_only_if_an_edge_takes_it(run_graph, client, project, model):
    run, state = await run_graph(build_handled_graph(agent("A")), "bad")
    fork = await client.fork(run.id, "Handler")
    assert ((await fork.result()).output, len(model.calls)) == (state.output, 1)
    path = project.write_file(chain(agent("A"), node("Handler", "passthrough")), "other.yaml")
    fork = await client.fork(run.id, "Handler", graph=path)
    assert ((await fork.result()).status, len(model.calls)) == ("paused", 2)


@pytest.mark.usefixtures("reject_bad_input")
async def test_the_audit_archive_of_a_run_with_errors_verifies(run_graph, project):
    content = add_fan_out(build_handled_graph(agent("A") | {"timeout": "1h"}), dynamic_edge())
    run, _ = await run_graph(content, "a bad")
    await run.audit(path := project.directory / "audit.zip")
    result = await asyncio.to_thread(project.run_command, "audit", "verify", str(path))
    assert result.returncode == 0, result.stderr


@pytest.mark.usefixtures("reject_bad_input", "client")
async def test_the_progress_output_names_a_handled_failure(project):
    path = project.write_file(build_handled_graph(agent("A")))
    result = await asyncio.to_thread(project.run_command, "run", str(path), "--task", "bad")
    assert result.returncode == 0 and "A.1 failed: model_error" in result.stderr, result.stderr


async def test_expressions_read_the_error_of_a_failed_expression(run_graph, model):
    model.reply = lambda call: '{"count": 1.50}' if call.texts == ["b"] else '{"count": "many"}'
    report = node("Report", "template", text="{{ data.code }} {{ data.input.count }}")
    condition = {"type": "expression", "config": {"if": "data.count > 1"}}
    content = graph(
        [agent("A", output_schema=SCHEMA | {"properties": {"count": {}}}), agent("Next"), report],
        [edge("A", "Next", condition=condition), error_edge("A", "Report")],
    )
    _, state = await run_graph(add_fan_out(content, dynamic_edge()), "b a b")
    assert state.output == "expression_error many"
    assert list_inputs(model, "Next") == [['{"count": 1.50}'] * 2]
