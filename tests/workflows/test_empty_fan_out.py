"""A map or tree with no units and no static messages triggers its unconditional edges."""

import asyncio
import random
from itertools import pairwise

import pytest

import perdure
from support.graphs import agent, dynamic_edge, edge, graph, keyword, literal, node

EMPTY_LIST = '{"items": []}'
JSON_SPLIT = {"type": "json_path", "config": {"json_path": "items"}}


def build_graph(fan_out_type="map", **edge_options):
    return graph(
        [node("In", "passthrough"), agent("Worker"), agent("Report")],
        [
            edge("In", "Worker", dynamic=dynamic_edge(fan_out_type, split=JSON_SPLIT)),
            edge("Worker", "Report", **edge_options),
        ],
    )


def generate_graph(rng):
    drop_processor = {"type": "regex_extract", "config": {"pattern": "y", "on_no_match": "drop"}}
    names = [f"N{index}" for index in range(rng.randint(3, 6))]
    nodes = [
        rng.choice([agent(name), literal(name, EMPTY_LIST), literal(name, '{"items": ["x"]}')])
        for name in names[:-1]
    ]
    dynamic = {
        name: rng.choice([None, dynamic_edge(), dynamic_edge(split=JSON_SPLIT)]) for name in names
    }
    pairs = {*pairwise(names)}
    pairs |= {(rng.choice(names[:-1]), rng.choice(names)) for _ in range(rng.randint(0, 3))}
    edge_options = [
        {},
        {},
        {},
        {"condition": keyword(any=["items"])},
        {"process": drop_processor},
        {"carry_data": False},
    ]
    edges = [
        edge(*pair, dynamic=dynamic[pair[1]], **rng.choice(edge_options)) for pair in sorted(pairs)
    ]
    return graph([*nodes, agent(names[-1])], edges, max_iterations=3)


@pytest.mark.parametrize("fan_out_type", ["map", "tree"])
async def test_the_successor_runs_in_a_run_and_in_its_fork(run_graph, client, model, fan_out_type):
    run, state = await run_graph(build_graph(fan_out_type), EMPTY_LIST)
    assert (state.status, state.output, len(model.calls)) == ("completed", "Report()", 1)
    [finding] = (await run.why("Report")).findings
    assert finding.because == (
        "Worker.1 → Report fired: there were no units, and the edge has no condition",
    )
    fork = await client.fork(run.id, "Report")
    assert (await fork.result()).output == "Report()"


@pytest.mark.parametrize(
    ("edge_options", "is_triggered"),
    [
        ({}, True),
        ({"condition": True}, True),
        ({"carry_data": False}, True),
        (
            {
                "process": {
                    "type": "regex_extract",
                    "config": {"pattern": "x", "on_no_match": "drop"},
                }
            },
            True,
        ),
        ({"condition": keyword(none=["x"])}, False),
        ({"trigger": False}, False),
    ],
)
def test_only_unconditional_edges_trigger(isolated_project, edge_options, is_triggered):
    simulation = perdure.simulate(
        isolated_project.write_file(build_graph(**edge_options)), EMPTY_LIST
    )
    assert ("Report" in simulation.route) is is_triggered
    assert simulation.trace[1].triggered == (("Report",) if is_triggered else ())


async def test_the_trigger_propagates_through_consecutive_fan_outs(isolated_project, run_graph):
    definition = build_graph(dynamic=dynamic_edge("tree"))
    definition["graph"]["nodes"].append(literal("End", "done"))
    definition["graph"]["edges"].append(edge("Report", "End"))
    definition["graph"]["end"] = ["End"]
    simulation = await asyncio.to_thread(
        perdure.simulate, isolated_project.write_file(definition), EMPTY_LIST
    )
    assert (simulation.output, simulation.model_calls) == ("done", 0)
    assert (await run_graph(definition, EMPTY_LIST))[1].output == "done"


def test_a_fan_out_without_input_ends_its_branch(isolated_project):
    definition = build_graph()
    definition["graph"]["edges"][0]["carry_data"] = False
    assert perdure.simulate(isolated_project.write_file(definition), EMPTY_LIST).route == [
        "In",
        "Worker",
    ]


def test_preflight_bounds_hold_with_empty_fan_outs(isolated_project):
    empty_fan_out_count = 0
    for seed in range(300):
        file = isolated_project.write_file(generate_graph(random.Random(seed)))
        report = perdure.preflight(file)
        simulation = perdure.simulate(file, EMPTY_LIST, replies=lambda turn: EMPTY_LIST)
        texts = [warning.text for warning in report.warnings]
        unreachable = {text.split("'")[1] for text in texts if "never runs" in text}
        assert unreachable.isdisjoint(simulation.route), seed
        assert report.calls.worst is None or simulation.model_calls <= report.calls.worst, seed
        empty_fan_out_count += any(step.triggered and not step.outputs for step in simulation.trace)
    assert empty_fan_out_count > 30


def test_preflight_reports_an_endless_loop_through_a_fan_out(isolated_project):
    definition = build_graph()
    definition["graph"]["edges"].append(edge("Report", "In"))
    warnings = perdure.validate(isolated_project.write_file(definition))
    assert any("has no way out" in warning.text for warning in warnings)
