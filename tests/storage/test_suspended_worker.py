"""A worker that is suspended on another machine does not have its model calls repeated."""

import asyncio
import signal
import threading
from uuid import uuid4

import perdure
from perdure.storage.home import Home
from support.graphs import agent, graph, node
from support.project import TIMEOUT_SECONDS, Project, wait_until

SUSPENSION_SECONDS = 14
CALL_COUNT = 8  # The suspended worker's open polls receive the first retries.


async def test_model_call_of_a_suspended_worker_is_not_repeated(
    isolated_project, shared_server, s3_environment, model, monkeypatch, tmp_path, request
):
    environment = {"TEMPORAL_ADDRESS": shared_server[1], "PERDURE_TASK_QUEUE": uuid4().hex}
    for name, value in (s3_environment | environment).items():
        monkeypatch.setenv(name, value)

    def start_worker(name):
        (tmp_path / name).mkdir()
        worker_project = Project(tmp_path / name)
        request.addfinalizer(worker_project.close)
        return worker_project.spawn_command("worker", env={"PERDURE_HOME": ".perdure"})

    is_suspended = threading.Event()
    model.reply = lambda call: is_suspended.wait(TIMEOUT_SECONDS) and "done"
    first_worker = start_worker("one")
    async with perdure.connect() as client:
        names = [f"A{index}" for index in range(CALL_COUNT)]
        nodes = [node("In", "passthrough"), *map(agent, names)]
        path = isolated_project.write_file(graph(nodes, [("In", name) for name in names]))
        run = await client.start(path, "go")
        await wait_until(lambda: len(model.calls) == CALL_COUNT)
        await wait_until(
            lambda: Home.from_project(isolated_project.directory).store.blobs.list("workers")
        )
        first_worker.send_signal(signal.SIGSTOP)
        try:
            is_suspended.set()
            start_worker("two")
            await asyncio.sleep(SUSPENSION_SECONDS)
            await wait_until((tmp_path / "two/.perdure/activities.lock").exists)  # It has a retry.
        finally:
            first_worker.send_signal(signal.SIGCONT)
        assert ((await run.result()).status, len(model.calls)) == ("completed", CALL_COUNT)
