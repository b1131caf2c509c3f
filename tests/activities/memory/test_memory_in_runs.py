import json
import re
import threading

from support.graphs import agent, chain, dynamic_edge, edge, graph, map_graph, node
from support.project import TIMEOUT_SECONDS

BLACKBOARD_STORE = {"name": "board", "type": "blackboard", "config": {"memory_path": "board.json"}}
MEMORY_BINDINGS = [{"name": "board", "top_k": 9}]


def extract_memory_entries(call):
    return re.findall(r"^\d+\. (.*)", "\n".join(call.texts), re.MULTILINE)


async def test_units_read_a_snapshot_and_write_in_unit_order(run_graph, model, project):
    entries_by_input, last_unit_replied = {}, threading.Event()

    def build_reply(call):
        word = call.texts[-1] if call.system == "Unit" else call.system
        entries_by_input[word] = extract_memory_entries(call)
        if word == "a":
            last_unit_replied.wait(TIMEOUT_SECONDS)
        if word == "d":
            last_unit_replied.set()
        return "a b c d" if word == "First" else f"reply to {word}"

    model.reply = build_reply
    nodes = [agent(name, memories=MEMORY_BINDINGS) for name in ("First", "Unit", "Last")]
    edges = [edge("First", "Unit", dynamic=dynamic_edge(max_parallel=2)), ("Unit", "Last")]
    _, state = await run_graph(graph(nodes, edges, memory=[BLACKBOARD_STORE]))

    assert state.status == "completed"
    assert [entries_by_input[word] for word in "abcd"] == [["a b c d"]] * 4
    assert len(entries_by_input["Last"]) == 5
    saved_items = json.loads((project.directory / "board.json").read_bytes())
    assert [item["content_summary"] for item in saved_items] == [
        "a b c d",
        *(f"reply to {word}" for word in [*"abcd", "Last"]),
    ]


async def test_forks_inside_a_map_append_only_new_entries(run_graph, client, model, project):
    def read_saved_entries():
        items = json.loads((project.directory / "board.json").read_bytes())
        return [item["content_summary"] for item in items]

    model.reply = lambda call: f"{call.texts[-1]}{len(model.calls)}"
    definition = map_graph(agent("M", memories=[{"name": "board", "read": False}]), max_parallel=1)
    definition["graph"]["memory"] = [BLACKBOARD_STORE]
    run, _ = await run_graph(definition, "a b")
    for _ in range(2):
        run = await client.fork(run.id, "M.1/unit-2")
        await run.result()
    assert read_saved_entries() == ["a1", "b2", "b3", "b4"]

    model.calls.clear()
    await run_graph(definition, "a")
    assert read_saved_entries()[4:] == ["a1"]


async def test_failed_write_pauses_the_run_and_reuses_the_model_response(run_graph, model, project):
    calls = []
    model.reply = lambda call: calls.append(call) or "the answer"
    project.write_file("not JSON", "board.json")
    writer = agent("A", memories=[{"name": "board", "read": False}])
    run, state = await run_graph(chain(writer, memory=[BLACKBOARD_STORE]))
    assert state.status == "paused"
    assert "cannot read the memory file" in str(state)

    (project.directory / "board.json").unlink()
    await run.resume()
    state = await run.ending()
    assert (state.status, state.output, len(calls)) == ("completed", "the answer", 1)


def test_validate_rejects_a_missing_embeddings_extra(project):
    project.write_file(
        "import sys\nsys.modules['sentence_transformers'] = None\n", "sitecustomize.py"
    )
    config = {"embedding": {"provider": "local", "model": "m"}}
    store = {"name": "notes", "type": "simple", "config": config}
    graph_file = project.write_file(chain(node("A", "passthrough"), memory=[store]))
    process = project.run_command(
        "validate", graph_file, env={"PYTHONPATH": str(project.directory)}
    )
    assert process.returncode != 0
    assert "pip install '.[embeddings]'" in process.stdout + process.stderr


async def test_base_url_password_is_redacted_from_errors(run_graph, model, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", model.url.replace("//", "//me:url-password@"))
    embedding = {"provider": "openai", "model": "none"}
    definition = chain(agent("A", memories=[{"name": "notes"}]))
    definition["graph"]["memory"] = [
        {"name": "notes", "type": "simple", "config": {"embedding": embedding}}
    ]
    _, state = await run_graph(definition, on_failure="fail")
    assert "embedding with none at http://[redacted]@127.0.0.1" in state.error
