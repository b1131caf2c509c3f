import asyncio
import os
import time
from copy import replace
from datetime import timedelta

import pytest
from temporalio.api.common.v1 import Payload, Payloads
from temporalio.client import Schedule, ScheduleActionStartWorkflow, ScheduleSpec

import perdure
from perdure import verify_audit
from perdure.client.admin.garbage_collector import GarbageCollector
from perdure.errors import Invalid, UnavailableError
from perdure.storage.content_store import MissingBlobError
from perdure.storage.home import Home
from perdure.temporal.blob_references import BlobReferenceCollector
from support.graphs import agent, chain, human, map_graph, subgraph
from support.project import wait_until
from support.workflow_limits import override_workflow_limits

ZERO_AGE = timedelta(0)


@pytest.fixture
def project(isolated_project):
    """Use a separate home: pruning the shared one would delete other tests' runs."""
    return isolated_project


def list_content_files(project):
    return set(project.directory.glob(".perdure/store/content/*/*"))


def find_files_containing(project, text):
    return {path for path in list_content_files(project) if text.encode() in path.read_bytes()}


def backdate_files(paths):
    for path in paths:
        os.utime(path, (time.time() - 3600,) * 2)


async def test_prune_deletes_old_runs_and_only_unreferenced_content(
    run_graph, client, project, model, monkeypatch, tmp_path
):
    override_workflow_limits(monkeypatch, max_history_events=10)
    model.reply = lambda call: f"{call.texts[0][:20]} " * 500
    project.write_file("in both " * 300, "both.txt")
    project.write_file("only old " * 300, "old.txt")
    steps = [agent(name, role="A long role. " * 2000) for name in "ABC"]
    old, _ = await run_graph(
        map_graph(subgraph("Team", chain(*steps))),
        "secret shared planned",
        attach=["both.txt", "old.txt"],
    )
    waiting_graph = map_graph(
        subgraph("Team", chain(steps[0], human("Ask"), steps[1])), pattern="shared"
    )
    open_run, _ = await run_graph(waiting_graph, "shared", attach=["both.txt"])
    temporal, store = await client._session.get_temporal_client(), client._session.store
    scheduled_text = next(
        step.outputs[0].text for step in await old.steps("A") if "planned" in step.outputs[0].text
    )
    action = ScheduleActionStartWorkflow(
        "Later", await store.put_text(scheduled_text), id="later", task_queue="none"
    )
    await temporal.create_schedule("later", Schedule(action, ScheduleSpec()))

    async def is_listed():
        closed = [
            execution.close_time
            async for execution in temporal.list_workflows()
            if execution.id.startswith(old.id)
        ]
        return all(closed) and [schedule async for schedule in await temporal.list_schedules()]

    await wait_until(is_listed)
    run_directory = client._session.home.get_run_directory(old.id)
    (run_directory / "workspace/locked").mkdir(parents=True)
    (run_directory / "workspace/locked").chmod(0)
    assert (await client.prune()).runs == ()
    initial_files = list_content_files(project)
    backdate_files(initial_files)

    dry_run_result = await client.prune(ZERO_AGE, dry_run=True)
    assert list_content_files(project) == initial_files and run_directory.exists()
    result = await client.prune(ZERO_AGE)
    assert result == replace(dry_run_result, dry_run=False)
    assert result.runs == (old.id,) and result.histories > 7 and not result.deferred
    assert result.payloads == len(initial_files - list_content_files(project))
    assert not (
        find_files_containing(project, "secret")
        or find_files_containing(project, "only old")
        or run_directory.exists()
    )
    assert not await store.blobs.list(f"runs/{old.id}")
    assert find_files_containing(project, "in both") and find_files_containing(
        project, scheduled_text
    )

    async with perdure.connect(
        project.directory
    ) as uncached_client:  # A cache would mask lost blobs.
        assert not (await uncached_client.run(open_run.id).audit(tmp_path / "open.zip")).gaps
    await open_run.answer("go on")
    assert (await open_run.ending()).status == "completed"
    await open_run.audit(tmp_path / "kept.zip")
    assert not (await verify_audit(tmp_path / "kept.zip")).gaps
    assert [run.run_id for run in await client.runs()] == [open_run.id]


async def test_fork_survives_its_source_and_a_pending_notification_retains_its_run(
    run_graph, client, project, model
):
    model.reply = lambda call: f"{call.system} " * 1000
    source_run, _ = await run_graph(chain(agent("Draft"), human("Ask"), agent("Use")))
    await source_run.answer("yes")
    await source_run.ending()
    fork = await client.fork(source_run.id, "Ask")
    assert (await fork.result()).status == "waiting"
    # Without PERDURE_WEBHOOK_SECRET, the notification stays pending.
    project.write_file("PERDURE_WEBHOOK_URL=http://127.0.0.1:1\n", ".env")
    notifying_run, _ = await run_graph(chain(agent("Other")))
    backdate_files(list_content_files(project))

    async def list_prunable_runs():
        return (await client.prune(ZERO_AGE, dry_run=True)).runs

    await wait_until(list_prunable_runs)
    assert (await client.prune(ZERO_AGE)).runs == (source_run.id,)
    assert not find_files_containing(project, "Use Use")
    for run, histories in ((fork, 1), (notifying_run, 2)):
        audit = await asyncio.to_thread(project.run_json_command, "audit", "export", run.id)
        assert (audit["status"], audit["histories"]) == ("valid", histories)


def test_recent_content_and_runs_without_history_are_deferred(project, model):
    key = {"PERDURE_ENCRYPTION_KEY": "k" * 40}
    model.reply = lambda call: "long " * 1000
    graph_file = project.write_file(chain(agent("A", role="A long role. " * 2000)))
    run_id = project.run_json_command("run", graph_file, "--task", "x", env=key)["run_id"]
    store = Home(project.directory / ".perdure", key).store
    asyncio.run(store.put(b"of a run that Temporal has forgotten"))
    asyncio.run(store.blobs.write("runs/forgotten/packages.json", b"{}"))
    initial_files = list_content_files(project)
    assert "unit" in project.run_json_command("prune", "--older-than", "30", env=key)["error"]
    assert (
        "PERDURE_ENCRYPTION_KEY" in project.run_json_command("prune", "--older-than", "0")["error"]
    )
    first_result = project.run_json_command("prune", "--older-than", "0", env=key)
    assert (first_result["runs"], first_result["payloads"], first_result["deferred"]) == (
        [run_id],
        0,
        len(initial_files),
    )
    assert list_content_files(project) == initial_files
    backdate_files(project.directory.glob(".perdure/store/**/*"))
    assert "forgotten" not in project.run_json_command("prune", "--dry-run", env=key)["runs"]
    assert "forgotten" in project.run_json_command("prune", "--older-than", "0", env=key)["runs"]
    assert not list_content_files(project)


async def test_put_refreshes_the_timestamp_of_a_blob_that_was_only_read(project):
    blob = await Home.from_project(project.directory).store.put(b"old")
    backdate_files(list_content_files(project))
    store = Home.from_project(project.directory).store
    await store.put(await store.get(blob))
    assert time.time() - list_content_files(project).pop().stat().st_mtime < 600


async def test_write_between_the_final_check_and_the_deletion_survives(project, monkeypatch):
    class FakeSession:
        home = Home.from_project(project.directory)
        store = home.store

    racing, lost = await FakeSession.store.put(b"racing"), await FakeSession.store.put(b"lost")
    backdate_files(list_content_files(project))
    collector = GarbageCollector(FakeSession, await FakeSession.store.blobs.list(""))
    await collector.write_tombstones()
    delete = FakeSession.store.blobs.delete

    async def delete_after_concurrent_write(names):
        if any(racing.sha256[2:] in name for name in names):
            await Home.from_project(project.directory).store.put(b"racing")
        await delete(names)

    monkeypatch.setattr(FakeSession.store.blobs, "delete", delete_after_concurrent_write)
    assert await collector.delete_unreferenced_blobs(dry_run=False) == (2, 0)
    assert await Home.from_project(project.directory).store.get(racing) == b"racing"
    with pytest.raises(MissingBlobError):
        await Home.from_project(project.directory).store.get(lost)


async def test_storage_shared_with_another_namespace_is_rejected(
    client, project, shared_server, monkeypatch
):
    await wait_until(lambda: client._session.store.blobs.list("namespaces"))
    monkeypatch.setenv("TEMPORAL_ADDRESS", shared_server[1])
    async with perdure.connect(project.directory) as other_client:
        with pytest.raises(Invalid, match="also serves another namespace"):
            await other_client.prune(dry_run=True)


async def test_cluster_prune_retains_embedded_run_secrets_and_ids_with_slashes(
    project, shared_server, monkeypatch
):
    monkeypatch.setenv("TEMPORAL_ADDRESS", shared_server[1])
    files = ("runs/embedded/secrets.json", "runs/gone/x", "store/runs/order/7/packages.json")
    for name in files:
        project.write_file("{}", f".perdure/{name}")
    backdate_files(project.directory.glob(".perdure/**/*"))
    async with perdure.connect(project.directory) as client:
        temporal = await client._session.get_temporal_client()
        run = await temporal.start_workflow("PerdureUnit", id="order/7", task_queue="none")
        await wait_until(lambda: anext(temporal.list_workflows("WorkflowId='order/7'"), None))
        result = await client.prune(timedelta(minutes=50), dry_run=True)
        await run.terminate()
    assert {"embedded", "gone", "order"} & {*result.runs} == {"gone"}


async def test_payload_of_an_unknown_codec_aborts_reference_collection(project):
    home = Home.from_project(project.directory)
    foreign_payloads = Payloads(
        payloads=[Payload(metadata={"encoding": b"binary/theirs"}, data=b"?")]
    )
    await BlobReferenceCollector(home.store, home.cipher).add_message(foreign_payloads, "TheirOwn")
    with pytest.raises(UnavailableError, match="codec that is not Perdure's"):
        await BlobReferenceCollector(home.store, home.cipher).add_message(
            foreign_payloads, "PerdureRun"
        )


def test_old_key_can_be_removed_after_its_runs_are_pruned(project, monkeypatch):
    def restart_with_keys(keys):
        project.kill_processes()
        monkeypatch.setenv("PERDURE_ENCRYPTION_KEY", keys)

    old, new = "o" * 32, "n" * 32
    restart_with_keys(old)
    project.run_json_command("people", "add", "ada")
    asyncio.run(Home.from_project(project.directory).store.blobs.write("workers/clock", b"now"))
    project.run_json_command("run", project.write_file(chain(agent("A"))), "--task", "long " * 400)
    restart_with_keys(f"{new},{old}")
    assert len(project.run_json_command("prune", "--older-than", "0")["runs"]) == 1
    restart_with_keys(new)
    assert "ada" in project.run_command("people", "list").stdout
    assert project.run_command("prune").returncode == 0
