"""Arbitrary input either loads or raises `InvalidGraphError`."""

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from perdure.graph.format import Plan
from perdure.graph.loading.loader import InvalidGraphError
from support.graph_yaml import MINIMAL_YAML, build_file_subgraph
from support.graphs import agent, chain, dynamic_edge, edge, graph, keyword, node, subgraph

pytestmark = pytest.mark.slow


def list_value_paths(value, path=()):
    children = (
        value.items()
        if isinstance(value, dict)
        else enumerate(value)
        if isinstance(value, list)
        else ()
    )
    return [
        path,
        *(
            child_path
            for key, item in children
            for child_path in list_value_paths(item, (*path, key))
        ),
    ]


SEED_GRAPH = graph(
    [
        agent(
            "A",
            tooling=[{"type": "function", "config": {"tools": [{"name": "save_file"}]}}],
            memories=[{"name": "m"}],
        ),
        subgraph("B", chain(node("T", "loop_timer", max_duration=1))),
        node("C", "human", choices=["yes"], timeout="1d") | {"input": ["hello"]},
        build_file_subgraph("missing.yaml", "D") | {"type": "passthrough"},
    ],
    [
        edge("A", "B", dynamic=dynamic_edge("tree", group_size=2), condition=keyword(any=["x"])),
        edge("B", "C", process={"type": "regex_extract", "config": {"pattern": "a", "group": 0}}),
        edge("C", "D", condition="code_fail"),
    ],
    memory=[{"name": "m", "type": "blackboard", "config": {}}],
) | {"vars": {"V": "${W}", "W": [1]}}
EDGE_CASE_VALUES = st.sampled_from(
    [None, "", " ", -1, 1e400, 10**30, True, "${V}", "${X}", "\0", "file", "subgraph", "A", [], {}]
)
ARBITRARY_VALUES = st.recursive(
    EDGE_CASE_VALUES | st.text(max_size=5),
    lambda children: (
        st.lists(children, max_size=2)
        | st.dictionaries(
            st.sampled_from(["type", "config", "id", "path", "name", "<<", 1]), children, max_size=2
        )
    ),
    max_leaves=4,
)
FUZZ_SETTINGS = settings(
    max_examples=400, suppress_health_check=[HealthCheck.function_scoped_fixture]
)


def assert_loads_or_is_rejected(load_content, content):
    try:
        plan = load_content(content).plan
    except InvalidGraphError as error:
        assert str(error).startswith("graph.yaml:")
    else:
        assert Plan.model_validate_json(plan.encode()).encode() == plan.encode()


@FUZZ_SETTINGS
@given(st.sampled_from(list_value_paths(SEED_GRAPH)[1:]), ARBITRARY_VALUES)
def test_arbitrary_value_at_any_path_loads_or_is_rejected(load_content, path, value):
    document = parent = json.loads(json.dumps(SEED_GRAPH))
    for key in path[:-1]:
        parent = parent[key]
    parent[path[-1]] = value
    assert_loads_or_is_rejected(load_content, document)


@FUZZ_SETTINGS
@given(
    st.integers(0, len(MINIMAL_YAML)),
    st.integers(0, 9),
    st.binary(max_size=3) | st.text("&*!|>%@?:-[]{}'\"\n\t <", max_size=4).map(str.encode),
)
def test_arbitrary_byte_corruption_loads_or_is_rejected(
    load_content, offset, deleted_length, inserted_bytes
):
    assert_loads_or_is_rejected(
        load_content,
        MINIMAL_YAML.encode()[:offset]
        + inserted_bytes
        + MINIMAL_YAML.encode()[offset + deleted_length :],
    )
