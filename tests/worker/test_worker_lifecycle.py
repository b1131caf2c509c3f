"""Workers that crash, are suspended, drain or have an outdated configuration."""

import asyncio
import re
import signal
import threading
import uuid

import psutil
from temporalio.api.enums.v1 import PendingActivityState
from temporalio.service import RPCError, RPCStatusCode

import perdure
from support.graphs import agent, chain, literal, map_graph, node
from support.model import echo_request
from support.project import wait_until, wait_until_sync
from support.workflow_handles import get_workflow_handle

RUN_ARGUMENTS = ("run", "graph.yaml", "--task", "t")


def get_worker_process(project):
    processes = project.list_processes("worker.background")
    [worker] = [process for process in processes if process.name() != "sh"]
    return worker


def is_started(activity):
    return activity.state == PendingActivityState.PENDING_ACTIVITY_STATE_STARTED


def wait_for_activity(workflow_id, predicate):
    """Block until a pending activity of `workflow_id` satisfies `predicate`."""

    async def poll_activities():
        async with perdure.connect() as client:
            handle = await get_workflow_handle(client, workflow_id)

            async def has_matching_activity():
                try:
                    description = await handle.describe()
                except RPCError as error:
                    if error.status != RPCStatusCode.NOT_FOUND:
                        raise
                    return False
                return any(map(predicate, description.raw_description.pending_activities))

            await wait_until(has_matching_activity)

    asyncio.run(poll_activities())


def suspend_worker_until_retry(project, run_id):
    """Suspend the worker until the heartbeat times out, then wait until it starts the retry."""
    worker = get_worker_process(project)
    worker.suspend()
    try:
        wait_for_activity(run_id, lambda activity: activity.attempt > 1)
    finally:
        worker.resume()
    wait_for_activity(run_id, lambda activity: activity.attempt > 1 and is_started(activity))


def block_model_reply(model, node_id):
    """Block the model's reply to the agent `node_id` until the returned event is set."""
    release = threading.Event()
    model.reply = lambda call: (call.system != node_id or release.wait(90)) and echo_request(call)
    return release


def test_status_reports_no_worker_after_a_crash_and_resume_repeats_no_finished_call(
    isolated_project, model
):
    project, release = isolated_project, block_model_reply(model, "B")
    project.write_file(chain(agent("A"), agent("B")))
    assert project.run_json_command(*RUN_ARGUMENTS, "--id", "r", "--detach")["status"] == "running"
    wait_until_sync(lambda: len(model.calls) == 2)
    project.close()
    assert "no worker" in project.run_json_command("status", "r")["reason"]
    release.set()
    assert project.run_json_command("resume", "r")["output"] == "B(A(t))"
    assert [call.system for call in model.calls] == ["A", "B", "B"]


def test_a_run_survives_sigint_to_its_command_and_sigkill_to_its_worker(project, model):
    release, run_id = block_model_reply(model, "A"), uuid.uuid4().hex
    project.write_file(chain(agent("A")))
    command = project.spawn_command(*RUN_ARGUMENTS, "--id", run_id)
    wait_until_sync(lambda: model.calls)
    command.send_signal(signal.SIGINT)
    assert f"perdure resume {run_id}" in command.communicate()[1] and command.returncode == 130
    get_worker_process(project).kill()
    wait_until_sync(lambda: len(model.calls) == 2)
    release.set()
    assert project.run_json_command("watch", run_id)["output"] == "A(t)"


def test_a_worker_suspended_past_the_heartbeat_timeout_does_not_repeat_the_call(project, model):
    release = block_model_reply(model, "A")
    project.write_file(chain(agent("A")))
    run_id = project.run_json_command(*RUN_ARGUMENTS, "--detach")["run_id"]
    wait_until_sync(lambda: model.calls)
    suspend_worker_until_retry(project, run_id)
    release.set()
    assert (project.run_json_command("watch", run_id)["output"], len(model.calls)) == ("A(t)", 1)


def test_cancel_kills_code_that_outlived_its_heartbeat_timeout(project):
    def list_script_processes():
        processes = psutil.process_iter(["cmdline"])
        return [
            process
            for process in processes
            if f"{run_id}/workspace/P.py" in str(process.info["cmdline"])
        ]

    code = literal("Code", "import time; time.sleep(600)")
    project.write_file(chain(code, node("P", "python", timeout_seconds=600)))
    run_id = project.run_json_command(*RUN_ARGUMENTS, "--detach")["run_id"]
    wait_until_sync(list_script_processes)
    suspend_worker_until_retry(project, run_id)
    project.write_file(chain(literal("Code", "import time; time.sleep(600)"), node("P", "python")))
    project.run_json_command(
        *RUN_ARGUMENTS, "--detach"
    )  # an idle worker would exit and kill the code
    assert project.run_json_command("cancel", run_id)["status"] == "cancelled"
    wait_until_sync(lambda: not list_script_processes(), 30)


def test_a_worker_with_an_outdated_encryption_key_is_reported_by_pid(isolated_project, model):
    project, release = isolated_project, block_model_reply(model, "A")
    project.write_file(chain(agent("A")))
    project.run_json_command(*RUN_ARGUMENTS, "--detach")
    wait_until_sync(lambda: model.calls)
    project.write_file(f"PERDURE_ENCRYPTION_KEY={'k' * 32}\n", ".env")
    error = project.run_json_command(*RUN_ARGUMENTS)["error"]
    assert "PERDURE_ENCRYPTION_KEY" in error
    release.set()
    worker = psutil.Process(int(re.search(r"kill (\d+)", error)[1]))
    assert worker in project.list_processes("worker.background")
    worker.terminate()
    wait_until_sync(lambda: not project.list_processes("worker.background"))
    assert project.run_json_command(*RUN_ARGUMENTS)["output"] == "A(t)"


def test_a_cluster_worker_uses_its_own_api_key_and_drains_on_sigterm(
    isolated_project, shared_server, model, monkeypatch
):
    project, release = isolated_project, block_model_reply(model, "A")
    monkeypatch.setenv("TEMPORAL_ADDRESS", shared_server[1])
    monkeypatch.setenv("PERDURE_TASK_QUEUE", uuid.uuid4().hex)
    project.write_file(chain(agent("A", api_key="${API_KEY}"), agent("B")))
    assert (
        "on a cluster"
        in project.run_json_command(*RUN_ARGUMENTS, "--var", "API_KEY=typed")["error"]
    )
    state = project.run_json_command(*RUN_ARGUMENTS, "--detach")
    assert "no worker" in state["reason"]
    worker = project.spawn_command("worker", env={"API_KEY": "on-the-worker"})
    wait_until_sync(lambda: model.calls)
    worker.terminate()
    assert "Finishing" in "".join(worker.stderr.readline() for _ in range(2))
    release.set()
    assert worker.wait(60) == 0
    project.spawn_command("worker")
    assert project.run_json_command("watch", state["run_id"])["output"] == "B(A(t))"
    assert [call.headers["Authorization"] for call in model.calls][:-1] == ["Bearer on-the-worker"]


def test_a_worker_drains_while_calls_wait_for_a_budget_reservation(
    isolated_project, shared_server, model, monkeypatch
):
    project, release = isolated_project, block_model_reply(model, "M")
    monkeypatch.setenv("TEMPORAL_ADDRESS", shared_server[1])
    monkeypatch.setenv("PERDURE_TASK_QUEUE", uuid.uuid4().hex)
    project.write_file(map_graph(agent("M")))
    state = project.run_json_command(
        *RUN_ARGUMENTS[:-1], "a b c d e f", "--budget", "tokens=9000", "--detach"
    )
    worker = project.spawn_command("worker")
    wait_until_sync(lambda: model.calls)
    for index in range(1, 7):
        wait_for_activity(f"{state['run_id']}/M.1/unit-{index}", is_started)
    worker.terminate()
    assert "Finishing" in "".join(worker.stderr.readline() for _ in range(2))
    release.set()
    assert worker.wait(60) == 0
    assert len(model.calls) < 6
    project.spawn_command("worker")
    assert (project.run_json_command("watch", state["run_id"])["status"], len(model.calls)) == (
        "completed",
        6,
    )
