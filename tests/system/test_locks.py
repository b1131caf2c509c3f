"""Shared and exclusive file locks."""

import pytest

from perdure.system.locks import acquire_lock_sync, is_locked, is_locked_exclusively, lock_file


def test_shared_locks_exclude_only_an_exclusive_lock(tmp_path):
    path = tmp_path / "new/file.lock"
    with acquire_lock_sync(path, shared=True), acquire_lock_sync(path, shared=True):
        assert is_locked(path) and not is_locked_exclusively(path)
        with pytest.raises(TimeoutError, match=r"file\.lock within 0\.05 seconds"):
            acquire_lock_sync(path, timeout_seconds=0.05)
    assert not is_locked(path)


async def test_lock_file_is_exclusive_and_keeps_the_content(tmp_path):
    path = tmp_path / "file.lock"
    path.write_bytes(b"content")
    async with lock_file(path) as file:
        assert file.read() == b"content"
        assert is_locked_exclusively(path)
    assert not is_locked(path)
