import asyncio
from hashlib import sha256

import pytest

from perdure.errors import StepError
from perdure.storage import workspace_lease
from perdure.storage.content_store import MissingBlobError, get_content_blob_name
from support.workspaces import create_worker_pair


@pytest.fixture
def cluster_workers(tmp_path, s3_environment):
    return create_worker_pair(tmp_path, s3_environment)


def append_to_log(workspace, text):
    with (workspace / "log").open("a") as log:
        log.write(text)


async def test_parallel_steps_on_two_workers_run_once_and_lose_no_update(cluster_workers):
    executed_units = []

    async def run_unit(index):
        async with cluster_workers[index % 2].run_step(f"unit-{index}") as workspace:
            executed_units.append(index)
            append_to_log(workspace, "ok\n")
            (workspace / "rewritten").write_text("header\nrow\n")
            counter = workspace / "counter"
            counter.write_text(str(int(counter.read_text()) + 1))
            await asyncio.sleep(0.01)

    await cluster_workers[0].write_files("0", rewritten="header\n", counter="0")
    await asyncio.gather(*map(run_unit, range(10)))
    assert sorted(executed_units) == list(range(10))
    expected = {"log": "ok\n" * 10, "rewritten": "header\nrow\n", "counter": "10"}
    assert [await worker.read_files() for worker in cluster_workers] == [expected, expected]


async def test_steps_of_one_replica_or_in_disjoint_directories_do_not_wait(cluster_workers):
    worker_a, worker_b = cluster_workers
    async with (
        asyncio.timeout(60),
        worker_a.run_step("1", directory="Map/1") as first_workspace,
        worker_a.run_step("2", directory="Map/1"),
        worker_b.run_step("3", directory="Map/10") as second_workspace,
    ):
        append_to_log(first_workspace, "a")
        append_to_log(second_workspace, "b")
    assert await worker_b.read_files() == {"Map/1/log": "a", "Map/10/log": "b"}


async def test_step_without_a_lease_neither_waits_nor_pauses(cluster_workers):
    worker_a, worker_b = cluster_workers
    async with (
        asyncio.timeout(60),
        worker_a.run_step("1", needs_lease=False) as workspace,
    ):
        (workspace / "attachments").mkdir()
        (workspace / "attachments/image").write_text("a")
        await worker_b.write_files("2", log="b")
    assert await worker_b.read_files() == {"attachments/image": "a", "log": "b"}


async def test_lease_times_out_while_another_replica_holds_a_parent_directory(workers):
    blobs = workers[0].home.store.blobs
    async with workspace_lease.WorkspaceLease(blobs, "run", "a", "").hold(None):
        with pytest.raises(StepError, match="held the workspace lease"):
            async with workspace_lease.WorkspaceLease(blobs, "run", "b", "Map/1").hold(0):
                pass
    assert await blobs.list("runs/run/leases") == {}


@pytest.mark.parametrize("theirs", ["start\nb\n", "start\na\n"])
async def test_step_whose_lease_expired_pauses(cluster_workers, monkeypatch, theirs):
    monkeypatch.setattr(workspace_lease, "_RENEWAL_INTERVAL_SECONDS", 600)
    monkeypatch.setattr(workspace_lease, "EXPIRY_POLL_COUNT", 2)
    worker_a, worker_b = cluster_workers
    await worker_a.write_files("0", log="start\n")
    with pytest.raises(StepError, match="another worker changed 'log'"):
        async with worker_a.run_step("1") as workspace:
            append_to_log(workspace, "a\n")
            await worker_b.write_files("2", log=theirs)

    files = await worker_b.read_files()
    assert files.pop("log") == theirs
    assert set(files.values()) == {"start\na\n"} - {theirs}
    assert all(name.startswith("log.conflict-") for name in files)


async def test_two_attempts_of_one_step_append_once(workers):
    worker_a, worker_b = workers
    await worker_a.write_files("0", log="start\n")
    async with worker_a.run_step("1") as first_attempt, worker_b.run_step("1") as retry:
        append_to_log(first_attempt, "done\n")
        append_to_log(retry, "done\n")
    assert await worker_b.read_files() == {"log": "start\ndone\n"}


async def test_append_is_applied_once_despite_storage_errors(workers, monkeypatch):
    worker_a, worker_b = workers
    await worker_a.write_files("0", log="start\n")
    blobs, create = worker_a.home.store.blobs, worker_a.home.store.blobs.create

    async def create_with_lost_response(name, data):
        await create(name, data)
        return await create(name, data)

    monkeypatch.setattr(blobs, "create", create_with_lost_response)
    async with worker_a.run_step("1") as workspace:
        append_to_log(workspace, "done\n")
    await worker_b.write_files("2", late="late")
    await blobs.delete([get_content_blob_name(sha256(b"late").hexdigest())])
    with pytest.raises(MissingBlobError):
        await worker_a.read_files()
    await worker_a.home.store.put(b"late")
    assert await worker_a.read_files() == {"log": "start\ndone\n", "late": "late"}


async def test_conflict_found_by_another_worker_of_the_same_home_pauses_the_step(workers):
    worker_a, worker_b = workers
    await worker_a.write_files("0", log="start\n")
    with pytest.raises(StepError, match="another worker changed 'log'"):
        async with worker_a.run_step("1") as workspace:
            append_to_log(workspace, "a\n")
            await worker_b.write_files("2", log="start\nb\n")
            worker_a.restart()  # The new worker has no in-memory record of step 1.
            await worker_a.read_files()
    assert sorted((await worker_b.read_files()).values()) == ["start\na\n", "start\nb\n"]
