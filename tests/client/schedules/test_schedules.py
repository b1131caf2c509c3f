import asyncio
import threading
import time
from uuid import uuid4

import pytest

from perdure.errors import Invalid
from support.graphs import agent, chain, human
from support.model import echo_request
from support.project import TIMEOUT_SECONDS, wait_until, wait_until_sync

SINGLE_AGENT_GRAPH = chain(agent("A"))


@pytest.fixture
def schedule_id():
    return f"s-{uuid4().hex[:8]}"


@pytest.fixture
def schedules(client):
    return client.schedules


async def test_each_trigger_starts_a_separate_run_unless_paused(
    project, client, model, schedules, schedule_id
):
    task = "long " * 5000
    await schedules.create(
        schedule_id, project.write_file(SINGLE_AGENT_GRAPH), task, every="1s", overlap="allow"
    )
    await wait_until(lambda: len(model.calls) >= 2)
    paused = await schedules.pause(schedule_id)
    assert (paused.paused, paused.upcoming) == (True, ())
    await wait_until(lambda: len(model.calls) >= paused.started)
    await asyncio.sleep(2)  # two intervals must elapse without a trigger
    runs = (await schedules.get(schedule_id)).recent_runs
    states = [await client.run(run).ending() for run in runs]
    assert {state.output for state in states} == {f"A({task})"}
    assert len(model.calls) == paused.started
    await schedules.resume(schedule_id)
    await wait_until(lambda: len(model.calls) > paused.started)
    await schedules.delete(schedule_id)
    with pytest.raises(Invalid, match="there is no schedule"):
        await schedules.get(schedule_id)


async def test_default_overlap_policy_skips_while_a_run_is_open(
    project, model, schedules, schedule_id
):
    release = threading.Event()
    model.reply = lambda call: release.wait(TIMEOUT_SECONDS) and echo_request(call)
    await schedules.create(schedule_id, project.write_file(SINGLE_AGENT_GRAPH), "task", every=1)

    async def has_skipped():
        return model.calls and (await schedules.get(schedule_id)).overlaps_skipped >= 2

    await wait_until(has_skipped)
    await schedules.delete(schedule_id)
    assert len(model.calls) == 1
    release.set()


async def test_cancel_overlap_policy_cancels_the_previous_run(
    project, client, schedules, schedule_id
):
    await schedules.create(
        schedule_id, project.write_file(chain(human("H"))), "t", every=1, overlap="cancel"
    )

    async def list_earlier_runs():
        return (await schedules.get(schedule_id)).recent_runs[:-1]

    first_run_id, *_ = await wait_until(list_earlier_runs)
    await schedules.delete(schedule_id)
    assert (await client.run(first_run_id).state()).status == "cancelled"


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({}, "either --cron"),
        ({"cron": "61 * * * *"}, "Temporal refused the schedule"),
        ({"cron": "0 0 9 * * *"}, "has 6 fields"),
        ({"cron": "0 9 30 2 *"}, "never comes"),
        ({"cron": "0 9 * * *", "timezone": "Europe/Berlim"}, "such as Europe/Berlin"),
        ({"every": "often"}, "--every takes a time"),
        ({"every": "1d", "timezone": "Asia/Tokyo"}, "use --cron"),
        ({"every": "1d", "attach": [("a.txt", b"a")]}, "takes no attachments"),
        ({"every": "1d", "variables": {"API_KEY": "sk-typed-0123"}}, "keeps no credential"),
    ],
)
async def test_invalid_schedule_is_rejected(
    project, schedules, schedule_id, monkeypatch, options, expected_message
):
    monkeypatch.setenv("API_KEY", "sk-test-0123456789")
    with pytest.raises(Invalid, match=expected_message):
        await schedules.create(
            schedule_id,
            project.write_file(chain(agent("A", api_key="${API_KEY}"))),
            "task",
            **options,
        )
    with pytest.raises(Invalid, match="there is no schedule"):
        await schedules.get(schedule_id)


def test_cli_creates_lists_pauses_and_deletes_a_schedule(project, schedule_id):
    create_arguments = [
        "schedule",
        "create",
        schedule_id,
        project.write_file(SINGLE_AGENT_GRAPH),
        "--task",
        "t",
        "--cron",
        "30 9 1 1 *",
    ]
    created = project.run_json_command(
        *create_arguments, "--timezone", "Asia/Shanghai", "--overlap", "queue-one"
    )
    assert created["upcoming"][0].endswith("-01-01T09:30:00+08:00")
    assert created["overlap"] == "queue-one"
    assert "exists" in project.run_json_command(*create_arguments)["error"]
    list_process = wait_until_sync(
        lambda: (
            schedule_id in (process := project.run_command("schedule", "list")).stdout and process
        )
    )
    assert not list_process.stderr
    paused = project.run_command("schedule", "pause", schedule_id)
    assert ("paused" in paused.stdout, paused.stderr) == (True, "")
    assert project.run_json_command("schedule", "delete", schedule_id) == {"deleted": schedule_id}
    assert project.run_json_command("schedule", "resume", schedule_id)["status"] == "invalid"


def test_missed_trigger_runs_after_a_restart(isolated_project, model):
    arguments = [
        "schedule",
        "create",
        "often",
        isolated_project.write_file(SINGLE_AGENT_GRAPH),
        "--task",
        "t",
    ]
    isolated_project.run_json_command(*arguments, "--every", "3s", "--overlap", "allow")
    while isolated_project.kill_processes():
        pass
    call_count = len(model.calls)
    due_timestamp = (int(time.time()) // 3 + 1) * 3
    wait_until_sync(lambda: time.time() > due_timestamp + 1)
    assert len(model.calls) == call_count
    isolated_project.spawn_command("worker")
    missed_run_id = time.strftime("often-%Y-%m-%dT%H:%M:%SZ", time.gmtime(due_timestamp))
    wait_until_sync(
        lambda: isolated_project.run_json_command("status", missed_run_id)["output"] == "A(t)"
    )
