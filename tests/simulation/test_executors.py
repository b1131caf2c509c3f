"""Simulation runs the real node executors, and a script can make a step fail."""

import json
import subprocess
import sys
from dataclasses import replace

import pytest

import perdure
from perdure.graph import registry
from perdure.wire.edges import RUN_NODE, MessageList
from support.graphs import agent, chain, edge, graph, human, map_graph, node, subgraph

SCHEMA = {"type": "object", "required": ["count"], "properties": {"count": {"type": "integer"}}}
REFLECTION = {"type": "reflection", "config": {"reflection_prompt": "Improve it."}}
THREE_FILES = [(f"{name}.txt", name.encode()) for name in "abc"]


@pytest.fixture
def simulate(isolated_project):
    return lambda content, **options: perdure.simulate(
        isolated_project.write_file(content), "task", **options
    )


def test_output_schema_strips_the_code_fence(simulate):
    replies = {"A": 'Here:\n```json\n{"count": 1}\n```'}
    result = simulate(chain(agent("A", output_schema=SCHEMA)), replies=replies)
    assert (result.output, result.model_calls) == ('{"count": 1}', 1)


@pytest.mark.parametrize(("thinking", "call_count"), [(None, 2), (REFLECTION, 3)])
def test_the_repair_call_consumes_the_next_reply(simulate, thinking, call_count):
    replies = {"A": ["prose", {"data": {"count": 2}}]}
    result = simulate(chain(agent("A", output_schema=SCHEMA, thinking=thinking)), replies=replies)
    assert (json.loads(result.output), result.model_calls) == ({"count": 2}, call_count)


async def test_a_schema_mismatch_pauses_as_in_a_real_run(project, model, run_graph):
    content = chain(agent("A", output_schema=SCHEMA), agent("B"))
    result = perdure.simulate(project.write_file(content), replies={"A": '{"count": "x"}'})
    model.reply = lambda call: '{"count": "x"}'
    _, state = await run_graph(content)
    assert (result.status, result.model_calls) == ("paused", len(model.calls))
    assert (result.status, result.error) == (state.status, state.error)


def test_a_placeholder_is_not_validated(simulate):
    schema = {"type": "object", "properties": {"id": {"type": "string", "pattern": "^[0-9]+$"}}}
    result = simulate(chain(agent("A", output_schema=schema)))
    assert (result.status, result.model_calls) == ("completed", 1)


def test_reflection_consumes_one_reply_per_execution(simulate):
    result = simulate(chain(agent("A", thinking=REFLECTION)), replies={"A": ["first", "second"]})
    assert (result.output, result.model_calls, result.unused_replies) == ("first", 2, ("A",))


def test_tools_and_memories_are_not_used(simulate, isolated_project):
    tooling = {"type": "function", "config": {"tools": [{"name": "save_file"}]}}
    content = chain(agent("A", tooling=[tooling], memories=[{"name": "notes"}]))
    content["graph"]["memory"] = [{"name": "notes", "type": "blackboard", "config": {}}]
    assert simulate(content, replies={"A": "done"}).output == "done"
    assert not (isolated_project.directory / ".perdure").exists()


@pytest.mark.parametrize("failing_node", [agent("A"), node("A", "python")])
def test_a_scripted_error_pauses_the_run(simulate, failing_node):
    replies = {"A": {"error": "HTTP 500", "after": "1m"}}
    result = simulate(chain(failing_node, agent("B")), replies=replies)
    assert (result.status, result.error) == ("paused", "A.1: HTTP 500")
    assert (result.route, result.steps, result.skipped_seconds) == (["A"], {}, 60)


@pytest.mark.parametrize(
    ("worker", "step_suffix"), [(agent("W"), ""), (subgraph("Team", chain(agent("W"))), "/W.1")]
)
def test_a_scripted_error_skips_its_unit(simulate, worker, step_suffix):
    content = map_graph(worker, split={"type": "attachment"}, on_error="skip")
    replies = {"W": ["one", {"error": "HTTP 500"}, "three"]}
    result = simulate(content, replies=replies, attach=THREE_FILES)
    [map_step] = [step for step in result.trace if step.id == f"{worker['id']}.1"]
    assert (result.status, map_step.outputs) == ("completed", ("one", "three"))
    assert result.skipped == [f"{map_step.id}/unit-2{step_suffix}: HTTP 500"]


def test_a_scripted_error_fails_the_code_processor(simulate):
    processor = {"type": "function", "config": {"name": "code_save_and_run"}}
    content = graph([agent("A"), agent("B")], [edge("A", "B", process=processor)])
    result = simulate(content, replies={"code_save_and_run": {"error": "no sandbox"}})
    assert (result.status, result.error) == ("paused", "A.1: the edge A -> B failed: no sandbox")


@pytest.mark.parametrize(
    ("scripted_node", "reply", "expected_message"),
    [
        (agent("A"), {"error": "x", "text": "y"}, "'error' cannot be combined with"),
        (human("A"), {"error": "x"}, "set 'after' to script a timeout"),
    ],
)
def test_a_misplaced_error_is_rejected(simulate, scripted_node, reply, expected_message):
    with pytest.raises(perdure.Invalid, match=expected_message):
        simulate(chain(scripted_node), replies={"A": reply})


def simulate_lookup(settings, inputs, read_reply):
    return MessageList(items=(inputs.recent[0].create_unit(read_reply().text.upper()),))


LOOKUP = replace(RUN_NODE, name="lookup", simulate=simulate_lookup)


async def run_delayed_lookup(step, config, inputs):
    await step.sleep("delay", 30)
    result = await step.run_activity("lookup", LOOKUP, step.node, step.inputs, summary="lookup")
    return list(result.items)


class DelayedLookup(registry.FlowNode):
    executor_path = f"{__name__}:run_delayed_lookup"


def test_a_new_node_type_needs_no_simulation_code(simulate, monkeypatch):
    monkeypatch.setitem(registry.get_registered_types("node"), "delayed_lookup", DelayedLookup)
    result = simulate(chain(node("A", "delayed_lookup")), replies={"A": "found"})
    assert (result.output, result.skipped_seconds) == ("FOUND", 30)


def test_simulation_and_executors_import_no_client_activity_or_temporal():
    code = (
        "import sys, perdure.simulation.runner\n"
        "from perdure.workflows.nodes import human, python, subgraph\n"
        "from perdure.workflows.nodes.agent import executor\n"
        "print({'perdure.client', 'perdure.activities', 'temporalio'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
