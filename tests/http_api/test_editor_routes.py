"""The routes that list, validate and save graph files."""

import os

from support.graphs import agent, chain, edge, graph


def test_editor_validates_without_saving_and_detects_conflicts(api_server):
    query, file = {"name": "team/新.yaml"}, api_server.project.directory / "team/新.yaml"
    text = "graph:\n  start: [A]\n  nodes:\n  - {id: A, type: literal, config: {content: '${X}'}}\n"

    def check_graph(text):
        return api_server.api.post("graph/check", params=query, json={"text": text}).json()

    def save_graph(text, version=None):
        return api_server.api.put("graph", params=query, json={"text": text, "version": version})

    valid_result = check_graph(text)
    assert (valid_result["variables"], valid_result["lines"]) == (["X"], {"A": 4})
    assert [(item["line"], item["is_error"]) for item in valid_result["problems"]] == [(4, False)]
    problems = check_graph(text.replace("literal", "litteral"))["problems"]
    assert [item["line"] for item in problems if item["is_error"]] == [4]
    assert not file.exists()
    version = save_graph(text).json()["version"]
    assert query["name"] in api_server.api.get("graphs").json()
    assert save_graph(text).status_code == 409
    file.write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    assert save_graph(text + "# mine\n", version).status_code == 409
    graph_file = api_server.api.get("graph", params=query).json()
    assert save_graph(text + "# mine\n", graph_file["version"]).status_code == 200
    api_server.project.write_file("version: 1\r" + text.replace("\n", "\r"), "old.yaml")
    assert "old.yaml" in api_server.api.get("graphs").json()
    assert file.read_bytes() == (text + "# mine\n").replace("\n", "\r\n").encode("utf-16")


def test_editor_reports_preflight_warnings(api_server):
    unbounded_loop = graph([agent("A"), agent("B")], [edge("A", "B"), edge("B", "A")])
    name = api_server.project.write_file(unbounded_loop)
    check_result = api_server.api.post("graph/check", params={"name": name}, json={}).json()
    assert any("loop" in item["text"] and not item["is_error"] for item in check_result["problems"])
    assert "200" in check_result["calls"]


def test_editor_lists_graphs_despite_a_non_utf8_file_name(api_server):
    name = api_server.project.write_file(chain(agent("A")), "listed.yaml")
    api_server.project.write_file(chain(agent("A")), os.fsdecode("中.yaml".encode("gbk")))
    assert name in api_server.api.get("graphs").json()


def test_editor_lists_a_variable_in_a_numeric_field(api_server):
    counter = "{id: N, type: loop_counter, config: {max_iterations: '${N}'}}"
    text = f"graph:\n  start: [N]\n  nodes: [{counter}]"
    check_result = api_server.api.post(
        "graph/check", params={"name": "n.yaml"}, json={"text": text}
    )
    assert check_result.json()["variables"] == ["N"]
