"""A run uses its own project's environment variables, functions and credentials."""

import json
import stat
import uuid

from support.graphs import agent, chain, edge, graph, human
from support.model import ModelReply
from support.project import Project

RUN_ARGUMENTS = ("run", "graph.yaml", "--task", "t")


def test_an_encrypted_run_is_answered_from_another_project(isolated_project, tmp_path, monkeypatch):
    project, other_project = isolated_project, Project(tmp_path / "other")
    monkeypatch.setenv("PERDURE_HOME", str(project.directory / "home"))
    monkeypatch.setenv("PERDURE_ENCRYPTION_KEY", "k" * 32)
    project.write_file(chain(human("H")))
    other_project.directory.mkdir()
    run_id = project.run_json_command(*RUN_ARGUMENTS)["run_id"]
    project.kill_processes()
    try:
        assert other_project.run_json_command("answer", run_id, "--text", "yes")["output"] == "yes"
    finally:
        other_project.close()


def test_each_run_uses_its_own_projects_environment_and_functions(project, model, tmp_path):
    other_project = Project(tmp_path / "other")
    model.reply = lambda call: call.headers["Authorization"]
    processor_edge = edge("A", "H", process={"type": "function", "config": {"name": "mark"}})
    for current_project in (project, other_project):
        name = current_project.directory.name
        current_project.write_file(
            graph([agent("A", api_key="${API_KEY}"), human("H")], [processor_edge])
        )
        current_project.write_file(f"API_KEY={name}\n", ".env")
        current_project.write_file(
            f"def mark(text, context):\n    return text + ' in {name}'\n",
            "functions/edge_processor/m.py",
        )
    try:
        states = [
            project.run_json_command(*RUN_ARGUMENTS, env={"API_KEY": "shell"}),
            other_project.run_json_command(*RUN_ARGUMENTS),
            project.run_json_command(*RUN_ARGUMENTS),
        ]
    finally:
        other_project.close()
    input_texts = [state["requests"][0]["inputs"][0]["text"] for state in states]
    assert input_texts == [
        "Bearer shell in project",
        "Bearer other in other",
        "Bearer project in project",
    ]


def test_credentials_are_stored_only_in_the_secrets_file(isolated_project, model):
    project, keys = (
        isolated_project,
        {kind: f"sk-{kind}-{uuid.uuid4().hex}" for kind in ("env", "var", "typed")},
    )
    model.reply = lambda call: ModelReply(f"bad key {call.headers['Authorization']}", status=401)
    nodes = [
        agent("A", api_key="${E}"),
        agent("B", api_key="${V}"),
        agent("C", api_key=keys["typed"]),
    ]
    project.write_file(graph(nodes, start=list("ABC")))
    state = project.run_json_command(
        *RUN_ARGUMENTS, "--id", "r", "--var", f"V={keys['var']}", env={"E": keys["env"]}
    )
    assert {call.headers["Authorization"].split()[1] for call in model.calls} == {*keys.values()}
    assert state["status"] == "paused"
    output = json.dumps([state, project.run_json_command("show", "r")])
    assert not any(key in output for key in keys.values())
    home = project.directory / ".perdure"
    files = {file: file.read_bytes() for file in home.rglob("*") if file.is_file()}
    [secrets] = [
        file for file, data in files.items() if any(key.encode() in data for key in keys.values())
    ]
    assert (secrets.name, stat.S_IMODE(secrets.stat().st_mode)) == ("secrets.json", 0o600)
    assert keys["env"].encode() not in files[secrets]


def test_an_unrelated_non_utf8_environment_variable_is_tolerated(isolated_project):
    isolated_project.write_file(chain(agent("A")))
    assert (
        isolated_project.run_json_command(*RUN_ARGUMENTS, env={"OLD_PLACE": "caf\udce9"})["output"]
        == "A(t)"
    )
