import asyncio
import re
import threading
from uuid import uuid4

import pytest

import perdure
from perdure.storage.s3 import S3BlobStore
from support.graphs import agent, chain, dynamic_edge, edge, graph, human
from support.model import ModelReply
from support.network import relay_connection
from support.project import TIMEOUT_SECONDS, Project, wait_until

WORDS = [f"word{number:02}" for number in range(16)]
TOOLS = [{"name": name} for name in ("save_file", "read_text_file_snippet", "list_directory")]


def build_graph():
    agent_options = {
        "tooling": [{"type": "function", "config": {"tools": TOOLS}}],
        "memories": [{"name": "board", "top_k": 99}],
    }
    first, unit, last = (agent(name, **agent_options) for name in ("First", "Unit", "Last"))
    return graph(
        [first, human("Split"), unit, human("Check"), last],
        [
            ("First", "Split"),
            edge("Split", "Unit", dynamic=dynamic_edge()),
            ("Unit", "Check"),
            ("Check", "Last"),
        ],
        memory=[{"name": "board", "type": "blackboard", "config": {}}],
    )


def build_reply(call):
    [word] = [text for role, text in call.turns if role == "user"][-1:]
    if call.system == "First" and not call.results:
        return ModelReply(calls=[("save_file", {"path": "seed.txt", "content": "confidential"})])
    if call.system == "First":
        return "seeded"
    if call.system == "Unit" and not call.results:
        return ModelReply(calls=[("read_text_file_snippet", {"path": "seed.txt"})])
    if call.system == "Unit" and len(call.results) == 1:
        return ModelReply(
            calls=[("save_file", {"path": f"{word}.txt", "content": call.results[0]})]
        )
    if call.system == "Unit":
        return f"did {word}"
    return "\n".join(call.texts) if call.results else ModelReply(calls=[("list_directory", {})])


async def test_two_workers_without_a_shared_disk_execute_one_run(
    isolated_project, shared_server, s3_environment, model, tmp_path, request
):
    model.reply = build_reply
    environment = {
        **s3_environment,
        "TEMPORAL_ADDRESS": shared_server[1],
        "PERDURE_TASK_QUEUE": uuid4().hex,
        "PERDURE_ENCRYPTION_KEY": uuid4().hex,
    }

    def start_worker(name):
        (tmp_path / name).mkdir()
        worker_project = Project(tmp_path / name)
        request.addfinalizer(worker_project.close)
        return worker_project.spawn_command("worker", env=environment)

    def run_command(*arguments):
        return isolated_project.run_json_command(*arguments, env=environment)

    first_worker = start_worker("one")
    run = uuid4().hex
    run_command("run", isolated_project.write_file(build_graph()), "--task", "go", "--id", run)
    start_worker("two")
    assert run_command("answer", run, "--text", " ".join(WORDS))["status"] == "waiting"
    first_worker.kill()
    result = run_command("answer", run, "--text", "go on")["output"]

    files = ["seed.txt", *(f"{word}.txt" for word in WORDS)]
    assert sorted(set(re.findall(r"\w+\.txt", result))) == files
    assert sorted(re.findall(r"\d\. (seeded|did \w+)", result)) == [
        *(f"did {word}" for word in WORDS),
        "seeded",
    ]
    assert (
        isolated_project.run_command("files", run, "--to", "out", env=environment).returncode == 0
    )
    downloaded_files = sorted((isolated_project.directory / "out").iterdir())
    assert [path.name for path in downloaded_files] == files
    assert all("confidential" in path.read_text() for path in downloaded_files)

    unencrypted_store = S3BlobStore(environment["PERDURE_STORAGE"], environment)
    stored_blobs = [await unencrypted_store.read(name) for name in await unencrypted_store.list("")]
    assert stored_blobs and not any(
        re.search(b"confidential|word0|seed", data) for data in stored_blobs
    )


@pytest.mark.parametrize("expected_status", ["completed", "cancelled"])
async def test_model_response_is_kept_during_a_bucket_outage(
    isolated_project, shared_server, s3_environment, model, monkeypatch, expected_status
):
    environment = {"TEMPORAL_ADDRESS": shared_server[1], "PERDURE_TASK_QUEUE": uuid4().hex}
    for name, value in (s3_environment | environment).items():
        monkeypatch.setenv(name, value)
    port = int(s3_environment["AWS_ENDPOINT_URL"].rpartition(":")[2])
    bucket_is_down, connections, log_path = (
        threading.Event(),
        [],
        isolated_project.directory / "log",
    )

    async def handle_connection(reader, writer):
        connections.append(writer)
        writer.close() if bucket_is_down.is_set() else await relay_connection(
            reader, writer, "127.0.0.1", port
        )

    model.reply = lambda call: bucket_is_down.wait(TIMEOUT_SECONDS) and "long " * 1000
    async with (
        await asyncio.start_server(handle_connection, "127.0.0.1") as proxy,
        perdure.connect() as client,
    ):
        address = f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
        with log_path.open("w") as log_file:
            isolated_project.spawn_command(
                "worker", env={"AWS_ENDPOINT_URL": address}, stderr=log_file
            )
        run = await client.start(isolated_project.write_file(chain(agent("A"))), "go")
        await wait_until(lambda: model.calls)
        bucket_is_down.set()
        for connection in connections:
            connection.close()
        await wait_until(lambda: "Steps are waiting" in log_path.read_text())
        bucket_is_down.clear() if expected_status == "completed" else await run.cancel()
        assert ((await run.result()).status, len(model.calls)) == (expected_status, 1)
        isolated_project.close()
