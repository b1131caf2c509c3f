"""Timers without a running server, `perdure stop`, and the deletion of a home in use."""

import shutil
import time

import psutil

from perdure.worker.embedded.wakeup import list_sleepers
from support.graphs import agent, chain, node
from support.project import wait_until_sync
from support.webhooks import run_webhook_receiver

RUN_ARGUMENTS = ("run", "graph.yaml", "--task", "t")


def wait_until_only_sleeper_runs(project):
    def get_only_sleeper():
        processes = project.list_processes()
        return processes == project.list_processes("sleeper.py") and processes

    [sleeper] = wait_until_sync(get_only_sleeper)
    return sleeper


def test_a_deadline_fires_from_the_sleeper_with_the_credentials_of_its_run(isolated_project, model):
    project, api_key = isolated_project, "sk-only-in-memory-0123456789"
    ask = node("Ask", "human", choices=["yes", "no"], timeout="45s", on_timeout="yes")
    project.write_file(chain(node("Ask", "human")), "other.yaml")
    project.write_file(chain(ask, agent("A")))
    # The worker inherits its own environment from this command, which lacks `api_key`.
    project.run_json_command("run", "other.yaml", "--task", "t")
    state = project.run_json_command(*RUN_ARGUMENTS, env={"OPENAI_API_KEY": api_key})
    assert state["status"] == "waiting"
    sleeper = wait_until_only_sleeper_runs(project)
    assert not model.calls and sleeper.memory_info().rss < 20 * 2**20
    files = [path for path in project.directory.rglob("*") if path.is_file()]
    assert not [path for path in files if api_key.encode() in path.read_bytes()]
    [call] = wait_until_sync(lambda: model.calls)
    assert call.headers["Authorization"] == f"Bearer {api_key}"


def test_a_deadline_fires_after_serve_is_killed(isolated_project, model):
    project = isolated_project
    ask = node("Ask", "human", choices=["yes", "no"], timeout="8s", on_timeout="yes")
    project.write_file(chain(ask, agent("A")))
    serve = project.spawn_command("serve", "--port", "0")
    serve.stdout.readline()
    assert project.run_json_command(*RUN_ARGUMENTS)["status"] == "waiting"
    serve.kill()
    serve.wait()
    assert not model.calls and not project.list_processes("worker.background")
    wait_until_sync(lambda: model.calls)


def test_a_reminder_and_an_escalation_fire_after_the_background_worker_is_terminated(
    isolated_project,
):
    project, timers = isolated_project, {"request.reminded", "request.escalated"}
    ask = node("Ask", "human", remind_every="15s", escalate={"after": "15s", "to": ["cfo"]})
    project.write_file(chain(ask))
    with run_webhook_receiver(project) as receiver:
        assert project.run_json_command(*RUN_ARGUMENTS)["status"] == "waiting"
        [worker_file] = project.directory.glob(".perdure/workers/perdure/*.worker")
        worker = psutil.Process(int(worker_file.name.split("-")[1]))
        worker.terminate()
        wait_until_sync(lambda: worker not in project.list_processes())
        assert not timers & receiver.get_event_types()
        wait_until_sync(lambda: timers <= receiver.get_event_types())


def test_serve_leaves_a_sleeper_for_a_schedule_and_stop_ends_it(isolated_project):
    project = isolated_project
    project.write_file(chain(agent("A")))
    serve = project.spawn_command("serve", "--port", "0")
    serve.stdout.readline()
    arguments = ("schedule", "create", "yearly", "graph.yaml", "--task", "t", "--cron", "0 9 1 7 *")
    project.run_json_command(*arguments)
    wait_until_sync(lambda: project.run_json_command("schedule", "list")["schedules"])
    serve.terminate()
    assert serve.wait(60) == 0
    [sleeper] = list_sleepers(project.directory / ".perdure/workers/perdure").values()
    assert time.gmtime(sleeper.wake_at)[1:6] == (7, 1, 8, 59, 45)
    assert project.run_json_command("stop") == {"stopped": True}
    assert not project.list_processes()


def test_a_scheduled_run_uses_the_environment_of_schedule_create(isolated_project, model):
    project = isolated_project
    project.write_file(chain(agent("A")))
    project.run_json_command(*RUN_ARGUMENTS)
    arguments = ("schedule", "create", "often", "graph.yaml", "--task", "t", "--every", "2s")
    project.run_json_command(*arguments, env={"OPENAI_API_KEY": "sk-of-the-schedule"})
    wait_until_sync(lambda: model.calls[-1].headers["Authorization"].endswith("of-the-schedule"))
    project.run_json_command("stop")
    assert not project.list_processes()


def test_deleting_a_home_ends_its_processes_and_does_not_recreate_it(isolated_project, model):
    project, home = isolated_project, isolated_project.directory / ".perdure"
    model.reply = lambda call: wait_until_sync(lambda: not home.exists()) and "late"
    project.write_file(chain(agent("A")))
    command = project.spawn_command(*RUN_ARGUMENTS)
    wait_until_sync(lambda: model.calls)
    shutil.rmtree(home)
    assert "was deleted" in command.communicate(timeout=60)[1]
    wait_until_sync(lambda: not project.list_processes())
    assert not home.exists()
