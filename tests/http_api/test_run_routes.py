"""The routes that start, monitor and control runs."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

from support.graphs import agent, chain, graph, human, literal, map_graph, node, subgraph
from support.model import ModelReply, echo_request
from support.project import TIMEOUT_SECONDS, wait_until_sync


def stream_events(api_server, run_id, **options):
    with api_server.api.stream("GET", f"runs/{run_id}/events", **options) as response:
        fields = {}
        for line in response.iter_lines():
            if line:
                fields.update([line.split(": ", 1)])
            elif "event" in fields:
                yield fields.pop("event"), fields.pop("id", None), json.loads(fields.pop("data"))


def test_concurrent_starts_with_one_id_create_one_run(api_server):
    data = {
        "graph": api_server.project.write_file(chain(agent("A"))),
        "task": "one\r\ntwo",
        "id": "once",
    }
    with ThreadPoolExecutor() as pool:
        responses = list(pool.map(lambda _: api_server.api.post("runs", data=data), range(3)))
    assert [reply.json()["run_id"] for reply in responses] == ["once"] * 3
    assert api_server.wait_until_not_running("once")["output"] == "A(one\ntwo)"
    assert api_server.api.post("runs", data=data).json()["status"] == "completed"
    assert len(api_server.model.calls) == 1


def test_event_stream_resumes_after_2000_events(api_server):
    nodes = [
        human("Go"),
        literal("Tick", "tick"),
        node("Count", "loop_counter", max_iterations=550),
    ]
    edges = [
        ("Go", "Tick"),
        ("Tick", "Count"),
        ("Count", "Tick"),
        ("Tick", "Tick"),
        ("Count", "End"),
    ]
    state = api_server.run_graph(graph([*nodes, literal("End", "end")], edges))
    run_id, [request] = state["run_id"], state["requests"]
    stream = stream_events(api_server, run_id)
    before = list(islice(stream, 2))
    stream.close()
    answer = {"digest": request["digest"], "text": "go"}
    api_server.api.post(f"runs/{run_id}/request/answer", params={"id": request["id"]}, data=answer)
    assert api_server.wait_until_not_running(run_id)["steps"]["Tick"] == 550
    *after, end = stream_events(api_server, run_id, headers={"Last-Event-ID": before[-1][1]})
    assert end == ("end", None, {"status": "completed"})
    assert len(after) > 2000
    assert [int(id) for _, id, _ in before + after] == list(range(1, len(after) + 3))
    assert before + after == list(stream_events(api_server, run_id))[:-1]
    finished = [data["step"] for _, _, data in after if data["kind"] == "finished"]
    assert {f"Tick.{number}" for number in range(1, 551)} <= {*finished}


def test_running_units_and_subgraphs_are_reported(api_server):
    release = threading.Event()
    slow_reply = ModelReply(
        "first half, second half", on_half_streamed=lambda: release.wait(TIMEOUT_SECONDS)
    )
    api_server.model.reply = lambda call: slow_reply if "slow" in call.texts else echo_request(call)
    team = subgraph("Team/1", chain(agent("Writer"), agent("Editor")))
    run_id = api_server.post_run(map_graph(team), "quick slow").json()["run_id"]

    def get_run_resource(resource, **params):
        return api_server.api.get(f"runs/{run_id}/{resource}", params=params).json()

    try:
        tails = next(
            data for kind, _, data in stream_events(api_server, run_id) if kind == "output" and data
        )
        assert slow_reply.text.startswith(tails["Team%2F1.1/unit-2/Writer.1"]["tail"])
        wait_until_sync(
            lambda: get_run_resource("steps", units=True)["by_status"] == {"done": 1, "running": 1}
        )
        nodes = get_run_resource("overview")["nodes"]
        assert (nodes["Team%2F1"]["units"], nodes["Team%2F1"]["units_finished"]) == (2, 1)
        assert nodes["Team%2F1/Writer"]["status"] == "running"
        assert nodes["Team%2F1/Writer"]["fired"] == {"Team%2F1/Editor": 1}
        assert all(f'data-key="{key}"' in get_run_resource("origin")["svg"] for key in nodes)
    finally:
        release.set()
    api_server.wait_until_not_running(run_id)
    assert [
        unit["unit"] for unit in get_run_resource("steps", units=True, text="SLOW")["steps"]
    ] == ["unit-2"]
    assert get_run_resource("overview")["nodes"]["Team%2F1/Editor"]["finished"] == 2
    critical = {bar["id"] for bar in get_run_resource("timeline")["bars"] if bar["critical"]}
    unit = "Team%2F1.1/unit-2"
    assert critical == {"In.1", "Team%2F1.1", unit, f"{unit}/Writer.1", f"{unit}/Editor.1"}


def test_step_includes_tool_arguments_and_omits_unlogged_output(api_server):
    content = "line\n" * 500
    tools = [{"type": "function", "config": {"tools": [{"name": "save_file"}]}}]
    call = ModelReply(calls=[("save_file", {"path": "a.txt", "content": content})])
    api_server.model.script_replies(call, "saved", "a private reply", "public")
    nodes = agent("A", tooling=tools), {**agent("B"), "log_output": False}, agent("C")
    run_id = api_server.run_graph(chain(*nodes))["run_id"]
    step = api_server.api.get(f"runs/{run_id}/step", params={"id": "A.1"}).json()
    [tool] = [event["detail"] for event in step["notes"] if event["kind"] == "tool"]
    assert json.loads(tool["arguments"])["content"] == content
    assert step["usage"]["calls"] == 2
    for path in ("steps", "step?id=B.1", "step?id=C.1", "events"):
        response = api_server.api.get(f"runs/{run_id}/{path}")
        assert response.status_code == 200
        assert "private" not in response.text


def test_budget_resume_fork_reuse_and_cancel(api_server):
    steps = chain(agent("A"), agent("B"))
    paused = api_server.run_graph(steps, budget="calls=1")
    run_id = paused["run_id"]
    assert (paused["status"], len(api_server.model.calls)) == ("paused", 1)
    assert api_server.api.get(f"runs/{run_id}/overview").json()["nodes"]["B"]["status"] == "failed"
    assert api_server.api.post(f"runs/{run_id}/resume", json={"budget": "lots"}).status_code == 400
    api_server.api.post(f"runs/{run_id}/resume", json={"budget": "calls=5"})
    assert api_server.wait_until_not_running(run_id)["output"] == "B(A(task))"
    assert api_server.run_graph(steps, reuse=run_id)["output"] == "B(A(task))"
    api_server.model.script_replies("otherwise")
    fork = api_server.api.post(f"runs/{run_id}/fork", json={"at": "B.1", "model": "other"}).json()
    assert api_server.wait_until_not_running(fork["run_id"])["output"] == "otherwise"
    assert [call.body["model"] for call in api_server.model.calls] == ["m", "m", "other"]
    edited = api_server.project.write_file(chain(agent("A"), agent("B", role="edited")))
    edited_fork = api_server.api.post(
        f"runs/{run_id}/fork", json={"at": "B", "graph": edited}
    ).json()
    api_server.wait_until_not_running(edited_fork["run_id"])
    assert [call.system for call in api_server.model.calls[3:]] == ["edited"]
    diff = api_server.api.get(f"runs/{fork['run_id']}/diff", params={"against": run_id}).json()
    assert list(diff["outputs"]) == ["B.1"]

    waiting_run_id = api_server.run_graph(chain(human("Ask"), id="asks"))["run_id"]
    assert api_server.api.post(f"runs/{waiting_run_id}/cancel").json()["status"] == "cancelled"
    query = {"status": "cancelled", "graph": "asks"}
    runs = wait_until_sync(lambda: api_server.api.get("runs", params=query).json())
    assert [run["run_id"] for run in runs] == [waiting_run_id]


def test_all_waiting_units_are_listed(api_server):
    team = subgraph("Team", chain(human("Ask")))
    run_id = api_server.run_graph(map_graph(team, max_parallel=40), "word " * 40)["run_id"]
    units = api_server.api.get(f"runs/{run_id}/steps", params={"units": True, "offset": 38}).json()
    assert units["by_status"] == {"waiting": 40}
    assert [unit["unit"] for unit in units["steps"]] == ["unit-39", "unit-40"]
    human_steps = api_server.api.get(f"runs/{run_id}/steps", params={"node": "Team/Ask"}).json()
    assert human_steps["by_status"] == {"waiting": 40}


def test_downloaded_audit_archive_verifies(api_server):
    run_id = api_server.run_graph(chain(agent("A")))["run_id"]
    archive = api_server.project.directory / "audit.zip"
    archive.write_bytes(api_server.api.get(f"runs/{run_id}/audit").content)
    assert api_server.project.run_command("audit", "verify", archive).returncode == 0


def test_empty_filters_are_ignored(api_server):
    run_id = api_server.run_graph(chain(agent("A")))["run_id"]
    wait_until_sync(lambda: run_id in api_server.api.get("runs?status=&graph=&limit=").text)
    steps = api_server.api.get(f"runs/{run_id}/steps?node=&units=&status=&text=&offset=&limit=")
    assert steps.json()["total"] == 1


def test_form_fields_are_normalized_and_not_expanded(api_server):
    assert api_server.run_graph(chain(agent("A")), "\ufefffrom a file", model=" ")["output"] == (
        "A(from a file)"
    )
    api_server.run_graph(chain(agent("A")), model="${secret:PRIVATE_NOTE}")
    assert [call.body["model"] for call in api_server.model.calls] == [
        "m",
        "${secret:PRIVATE_NOTE}",
    ]
