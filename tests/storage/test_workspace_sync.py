import asyncio
import os
import shutil

import pytest

from perdure.errors import Invalid
from perdure.storage import workspace_directory
from perdure.storage.workspace_log import list_workspace_files, read_change_sets, seed_workspace
from support.workspaces import create_worker_pair

pytestmark = pytest.mark.integration


async def test_files_directories_modes_and_deletions_are_replicated(tmp_path, storage_environment):
    worker_a, worker_b = create_worker_pair(tmp_path, storage_environment)
    async with worker_a.run_step("1") as workspace:
        for directory in ("empty", "old/deep", ".venv", "src/__pycache__"):
            (workspace / directory).mkdir(parents=True)
        for path in ("old/deep/x", ".venv/x", "src/__pycache__/x", "src/größe 1.sh"):
            (workspace / path).write_text("x")
        (workspace / "src/größe 1.sh").chmod(0o755)
    async with worker_b.run_step("2") as workspace:
        assert (workspace / "empty").is_dir()
        assert os.access(workspace / "src/größe 1.sh", os.X_OK)
        shutil.rmtree(workspace / "old")
        (workspace / "old").write_text("a file now")

    assert await worker_b.read_files() == {"old": "a file now", "src/größe 1.sh": "x"}
    assert (await worker_a.read_files())["old"] == "a file now"
    assert list(await list_workspace_files(worker_a.home.store, "run")) == ["old", "src/größe 1.sh"]
    assert len(await read_change_sets(worker_a.home.store, "run")) == 2


async def test_retry_on_another_worker_replaces_files_of_a_cancelled_attempt(workers):
    worker_a, worker_b = workers
    with pytest.raises(asyncio.CancelledError):
        async with worker_a.run_step("1") as workspace:
            (workspace / "out").write_text("half")
            raise asyncio.CancelledError
    await worker_b.write_files("1", out="whole")
    assert await worker_a.read_files() == {"out": "whole"}


async def test_failed_step_records_its_files(workers):
    worker_a, worker_b = workers
    with pytest.raises(KeyError):
        async with worker_a.run_step("1") as workspace:
            (workspace / "out").write_text("kept")
            raise KeyError
    assert await worker_b.read_files() == {"out": "kept"}


async def test_workspace_is_restored_after_restart_or_directory_deletion(workers):
    worker_a, worker_b = workers
    await worker_a.write_files("1", x="1", y="1")
    await worker_b.write_files("2", x="2")
    worker_a.restart()
    worker_b.restart()
    assert await worker_a.read_files() == {"x": "2", "y": "1"}
    shutil.rmtree(worker_a.workspace)
    assert await worker_a.read_files() == {"x": "2", "y": "1"}
    assert len(await read_change_sets(worker_a.home.store, "run")) == 2


async def test_run_that_reuses_a_pruned_id_starts_empty(workers):
    worker_a, _ = workers
    await worker_a.write_files("1", old="1")
    blobs = worker_a.home.store.blobs
    await blobs.delete(list(await blobs.list("runs/run")))
    worker_a.first_execution_id = "second"
    assert await worker_a.read_files() == {}


async def test_symlinks_and_fifos_are_not_followed(workers, tmp_path):
    worker_a, worker_b = workers
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "private").write_text("private")
    async with worker_a.run_step("1") as workspace:
        (workspace / "directory").symlink_to(outside)
        (workspace / "file").symlink_to(outside / "private")
        os.mkfifo(workspace / "pipe")
    assert await list_workspace_files(worker_a.home.store, "run") == {}

    async with worker_b.run_step("2") as workspace:
        (workspace / "directory").mkdir()
        for path in ("directory/private", "file"):
            (workspace / path).write_text("new")
    files = await worker_a.read_files()
    assert (files["directory/private"], files["file"]) == ("new", "new")
    assert [path.read_text() for path in outside.iterdir()] == ["private"]


async def test_hash_cache_skips_unchanged_files_and_detects_rapid_edits(workers, monkeypatch):
    worker_a, worker_b = workers
    for text in "123":
        await worker_a.write_files(text, x=text)
        assert await worker_b.read_files() == {"x": text}
    monkeypatch.setattr(workspace_directory, "CLOCK_TICK_NS", 0)
    await worker_a.write_files("4")
    monkeypatch.setattr(workspace_directory, "file_digest", None)
    await worker_a.write_files("5")


async def test_unit_with_a_subdirectory_records_only_that_subdirectory(workers):
    worker_a, worker_b = workers
    await worker_a.write_files("0", top="0")
    async with (
        worker_a.run_step("1", directory="Map/1") as first_workspace,
        worker_a.run_step("2", directory="Map/10") as second_workspace,
    ):
        (first_workspace / "x").write_text("1")
        (second_workspace / "x").write_text("2")
    assert await worker_b.read_files() == {"top": "0", "Map/1/x": "1", "Map/10/x": "2"}
    assert list(await list_workspace_files(worker_a.home.store, "run", {"1"})) == ["Map/1/x"]


async def test_fork_is_seeded_with_the_files_of_selected_steps(workers):
    worker_a, worker_b = workers
    await worker_a.write_files("1", x="first")
    async with worker_a.run_step("2") as workspace:
        (workspace / "y").write_text("made by 2, recorded when 3 ends")
        await worker_a.write_files("3")
    await worker_a.write_files("4", x="second", z="late")
    store = worker_a.home.store
    files = await list_workspace_files(store, "run", {"1", "2"})
    await seed_workspace(store, "fork", files)
    await seed_workspace(store, "fork", files)

    assert await worker_b.read_files("fork") == {
        "x": "first",
        "y": "made by 2, recorded when 3 ends",
    }
    assert await list_workspace_files(store, "fork", set()) == files
    with pytest.raises(Invalid, match="has files already"):
        await seed_workspace(store, "run", files)
