import json
from collections import Counter

import pytest

import perdure
from support.graphs import (
    agent,
    chain,
    dynamic_edge,
    edge,
    graph,
    human,
    keyword,
    literal,
    map_graph,
    node,
    subgraph,
)

REVIEW_GRAPH = graph(
    [agent("Writer"), agent("Critic"), agent("Printer")],
    [
        ("Writer", "Critic"),
        edge("Critic", "Writer", condition=keyword(none=["ACCEPT"])),
        edge("Critic", "Printer", condition=keyword(any=["ACCEPT"])),
    ],
)
TWO_ITERATION_ROUTE = ["Writer", "Critic", "Writer", "Critic", "Printer"]


def build_function_config(name):
    return {"type": "function", "config": {"name": name}}


def build_choice_condition(name):
    return {"type": "choice", "config": {"any": [name]}}


def build_timer_loop(worker, **config):
    timer = node("T", "loop_timer", max_duration=3, duration_unit="days", **config)
    self_edge = edge("W", "W", condition=keyword(none=["done"]))
    return graph(
        [worker, timer, literal("Z", "late")], [self_edge, ("W", "T"), ("T", "W"), ("T", "Z")]
    )


@pytest.fixture
def simulate(isolated_project, model):
    yield lambda content, task="task", **options: perdure.simulate(
        isolated_project.write_file(content), task, **options
    )
    assert model.paths == []
    assert not (isolated_project.directory / ".perdure").exists()


def test_scripted_replies_decide_the_route(simulate):
    result = simulate(REVIEW_GRAPH, replies={"Critic": ["shorter", "ACCEPT"], "Printer": "printed"})
    assert (result.status, result.output, result.route) == (
        "completed",
        "printed",
        TWO_ITERATION_ROUTE,
    )
    assert result.trace[2].inputs == ("shorter",)
    assert [step.placeholder for step in result.trace] == [True, False, True, False, False]


def test_replies_can_be_a_callable(simulate):
    result = simulate(
        REVIEW_GRAPH, replies=lambda turn: "ACCEPT" if turn.number == 3 else turn.inputs[0]
    )
    assert result.steps == {"Writer": 3, "Critic": 3, "Printer": 1}


def test_placeholders_satisfy_the_loop_exit_condition(simulate):
    result = simulate(REVIEW_GRAPH)
    assert (result.route, result.output) == (TWO_ITERATION_ROUTE, "[simulated reply of Printer]")


def test_a_loop_stops_at_its_cap(simulate):
    result = simulate(REVIEW_GRAPH, replies={"Critic": "no", "Printer": "never"})
    assert (result.status, result.model_calls) == ("incomplete", 200)
    assert result.unused_replies == ("Printer",)


async def test_simulation_matches_a_real_run(project, model, run_graph):
    extract = {"type": "regex_extract", "config": {"pattern": "(?<=: ).*"}}
    content = graph(
        [subgraph("Team", REVIEW_GRAPH), agent("Map"), agent("Tree")],
        [
            edge("Team", "Map", process=extract, dynamic=dynamic_edge()),
            edge(
                "Map", "Tree", dynamic=dynamic_edge("tree", split={"type": "message"}, group_size=2)
            ),
        ],
    )

    def get_reply(name, inputs):
        if name == "Critic":
            return "ACCEPT" if "again" in inputs[0] else "again"
        return "parts: a b c d e" if name == "Printer" else f"{name}({'|'.join(inputs)})"

    file = project.write_file(content)
    result = perdure.simulate(file, "task", replies=lambda turn: get_reply(turn.node, turn.inputs))
    assert model.paths == []
    model.reply = lambda call: get_reply(call.system, call.texts)
    _, state = await run_graph(content)
    assert (result.output, result.steps) == (state.output, state.steps)
    assert result.model_calls == len(model.calls) == 16
    requests = Counter((call.system, *call.texts) for call in model.calls)
    assert not requests - Counter((step.node, *step.inputs) for step in result.trace)


def test_generated_code_never_runs(simulate, tmp_path):
    marker_file = tmp_path / "ran"
    code = f"main.py\n```python\nopen({str(marker_file)!r}, 'w')\n```"
    content = graph(
        [agent("A"), node("Py", "python"), node("End", "passthrough")],
        [edge("A", "Py", process=build_function_config("code_save_and_run")), ("Py", "End")],
    )
    result = simulate(content, replies={"A": code})
    assert (result.trace[1].inputs, result.output) == ((code,), "[simulated reply of Py]")
    scripted = simulate(content, replies={"A": code, "code_save_and_run": "it ran"})
    assert scripted.trace[1].inputs == ("it ran",)
    assert not marker_file.exists()


def test_user_edge_functions_are_executed(simulate, isolated_project):
    isolated_project.write_file(
        "def is_even(text):\n    return int(text) % 2 == 0\n", "functions/edge/f.py"
    )
    content = graph([agent("A"), agent("B")], [edge("A", "B", condition="is_even")])
    assert simulate(content, replies={"A": "2"}).route == ["A", "B"]
    assert simulate(content, replies={"A": "3"}).route == ["A"]
    error_result = simulate(content, replies={"A": "two"})
    assert error_result.status == "paused"
    assert "the edge A -> B failed: ValueError" in error_result.error


def test_human_choices_and_timeouts_select_the_route(simulate):
    human_node = human("H", choices=["yes", "no"], timeout="2d", on_timeout="no")
    content = graph(
        [human_node, agent("Y"), agent("N")],
        [
            edge("H", "Y", condition=build_choice_condition("yes")),
            edge("H", "N", condition=build_choice_condition("no")),
        ],
    )
    assert simulate(content).route == ["H", "Y"]
    rejected_result = simulate(content, replies={"H": {"choice": "no", "text": "yes, but"}})
    assert (rejected_result.route, rejected_result.trace[1].inputs) == (
        ["H", "N"],
        ("no\n\nyes, but",),
    )
    timeout_result = simulate(content, replies={"H": {"choice": "yes", "after": "3d"}})
    assert (timeout_result.route, timeout_result.skipped_seconds) == (["H", "N"], 2 * 86400)
    with pytest.raises(perdure.Invalid, match="'maybe' is not a choice of 'H'"):
        simulate(content, replies={"H": "maybe"})


def test_time_is_skipped_once_scripted_replies_repeat(simulate):
    result = simulate(build_timer_loop(agent("W")), replies={"W": ["one", "two", "three"]})
    assert (result.output, result.steps["W"], result.skipped_seconds) == ("late", 4, 3 * 86400)


def test_timer_interrupts_a_delayed_human_reply(simulate):
    replies = {"W": {"text": "done", "after": "9d"}}
    result = simulate(build_timer_loop(human("W"), interrupt=True), replies=replies)
    assert (result.steps, result.skipped_seconds) == ({"T": 1, "Z": 1}, 3 * 86400)


def test_a_timer_interrupts_before_a_later_timeout_can_pause_the_run(simulate):
    replies = {"W": {"text": "done", "after": "9d"}}
    assert (
        simulate(build_timer_loop(human("W", timeout="5d"), interrupt=True), replies=replies).output
        == "late"
    )
    assert (
        simulate(build_timer_loop(human("W", timeout="1d"), interrupt=True), replies=replies).status
        == "paused"
    )


def test_unit_timeout_pauses_the_run_despite_on_error_skip(simulate):
    content = map_graph(human("W", timeout="1d"), on_error="skip")
    result = simulate(content, replies={"W": {"text": "late", "after": "2d"}})
    assert (result.status, result.skipped) == ("paused", [])


def test_max_steps_ends_an_unbounded_simulation(simulate, monkeypatch):
    monkeypatch.setattr("perdure.simulation.environment.MAX_STEPS", 500)
    result = simulate(build_timer_loop(agent("W")), replies=lambda turn: str(turn.number))
    assert result.status == "failed"
    assert "after 500 steps" in result.error


def test_placeholders_match_schemas_and_json_path_splits(simulate):
    items = {"type": "array", "items": {"enum": ["a", "b"]}}
    schema = {"type": "object", "properties": {"items": items}}
    split = dynamic_edge(split={"type": "json_path", "config": {"json_path": "items"}})

    def build_planner_graph(**config):
        return graph([agent("P", **config), agent("W")], [edge("P", "W", dynamic=split)])

    assert json.loads(simulate(build_planner_graph(output_schema=schema)).trace[0].outputs[0])[
        "items"
    ]
    assert simulate(build_planner_graph()).model_calls == 2
    assert (
        simulate(build_planner_graph(), replies={"P": {"data": {"items": [1, 2, 3]}}}).model_calls
        == 4
    )
    assert "cannot split its input" in simulate(build_planner_graph(), replies={"P": "prose"}).error


def test_attachments_become_units(simulate):
    files = [("a.txt", b"a"), ("b.txt", b"b")]
    assert (
        simulate(map_graph(agent("W"), split={"type": "attachment"}), attach=files).model_calls == 2
    )


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("Critc: fine", "replies.yaml:1: unknown node 'Critc'; did you mean 'Critic'?"),
        ("Critic:\n- fine\n- {txt: a}", "replies.yaml:3: unknown key 'txt'"),
        ("Critic: a\nCritic: b", "replies.yaml:2: 'Critic' repeats line 1"),
        ("- a", "replies.yaml:1: write each node's id"),
        ("Critic: [", "bad YAML"),
    ],
)
def test_invalid_script_is_rejected(simulate, isolated_project, text, expected_message):
    with pytest.raises(perdure.Invalid) as exc_info:
        simulate(REVIEW_GRAPH, replies=isolated_project.write_file(text, "replies.yaml"))
    assert expected_message in str(exc_info.value)


def test_choice_reply_for_an_agent_is_rejected(simulate):
    with pytest.raises(perdure.Invalid, match="'ACCEPT' is not a choice of 'Critic'"):
        simulate(REVIEW_GRAPH, replies={"Critic": {"choice": "ACCEPT"}})


def test_cli_needs_no_api_key_and_marks_output_as_simulated(isolated_project, model):
    content = chain(agent("A", base_url="${BASE_URL}", api_key="${API_KEY}"), agent("B"))
    arguments = ["run", isolated_project.write_file(content), "--task", "x", "--simulate"]
    arguments += ["--replies", isolated_project.write_file("A: NO\nB: [007]", "replies.yaml")]
    unset_variables = dict.fromkeys(["OPENAI_API_KEY", "API_KEY", "BASE_URL"])
    result = isolated_project.run_json_command(*arguments, env=unset_variables)
    assert (result["output"], result["simulated"]) == ("007", True)
    assert (result["steps"], result["trace"][1]["inputs"]) == ({"A": 1, "B": 1}, ["NO"])
    assert (
        "Simulated run: completed"
        in isolated_project.run_command(*arguments, env=unset_variables).stderr
    )
    assert model.paths == []
