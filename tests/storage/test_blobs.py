import asyncio
import socket
from datetime import UTC, datetime, timedelta

import pytest

from perdure.errors import Invalid, UnavailableError
from perdure.storage import s3
from perdure.storage.append_log import AppendLog
from perdure.storage.blobs import open_blob_store

pytestmark = pytest.mark.integration


async def test_write_read_list_and_delete(tmp_path, storage_environment):
    blobs = open_blob_store(tmp_path, storage_environment)
    for name in ("runs/a/files/1", "runs/a/x", "runs/ab/x"):
        await blobs.write(name, name.encode())
    await blobs.write("runs/a/x", b"")

    assert await blobs.read("runs/a/x") == b""
    modified_times = await blobs.list("runs/a")
    assert set(modified_times) == {"runs/a/files/1", "runs/a/x"}
    assert abs(modified_times["runs/a/x"] - datetime.now(UTC)) < timedelta(minutes=5)

    await blobs.delete([*modified_times, "runs/a/never-there"])
    await blobs.delete([])
    assert list(await blobs.list("")) == ["runs/ab/x"]
    with pytest.raises(FileNotFoundError):
        await blobs.read("runs/a/x")


async def test_concurrent_log_appends_get_distinct_indexes(tmp_path, storage_environment):
    async def append_entry(data):
        log, index = AppendLog(open_blob_store(tmp_path, storage_environment), "log"), 0
        while not await log.append(index, data):
            index += 1

    entries = [b"%d" % number for number in range(5)]
    await asyncio.gather(*map(append_entry, entries))
    assert sorted(
        await AppendLog(open_blob_store(tmp_path, storage_environment), "log").read()
    ) == sorted(entries)


async def test_wrong_s3_credentials_report_access_denied(tmp_path, s3_environment):
    blobs = open_blob_store(tmp_path, {**s3_environment, "AWS_SECRET_ACCESS_KEY": "wrong"})
    for operation in (
        blobs.read("x"),
        blobs.write("x", b""),
        blobs.create("x", b""),
        blobs.list(""),
    ):
        with pytest.raises(UnavailableError, match="access was denied"):
            await operation


async def test_missing_bucket_is_distinguished_from_a_missing_blob(tmp_path, s3_environment):
    blobs = open_blob_store(tmp_path, {**s3_environment, "PERDURE_STORAGE": "s3://absent"})
    with pytest.raises(UnavailableError, match="bucket does not exist"):
        await blobs.read("x")


async def test_unresponsive_bucket_times_out(tmp_path, monkeypatch):
    for name in ("READ_TIMEOUT", "RETRY_TIMEOUT"):
        monkeypatch.setattr(s3, name, timedelta(seconds=0.2))
    with socket.create_server(("127.0.0.1", 0)) as unresponsive_socket:
        environment = {
            "PERDURE_STORAGE": "s3://bucket",
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{unresponsive_socket.getsockname()[1]}",
            "AWS_ACCESS_KEY_ID": "id",
            "AWS_SECRET_ACCESS_KEY": "secret",
        }
        blobs = open_blob_store(tmp_path, environment)
        operations = (
            blobs.read("x"),
            blobs.write("x", b""),
            blobs.create("x", b""),
            blobs.list(""),
            blobs.delete(["x"]),
        )
        errors = await asyncio.wait_for(asyncio.gather(*operations, return_exceptions=True), 30)
    assert all(
        isinstance(error, UnavailableError) and "does not answer" in str(error) for error in errors
    ), errors


@pytest.mark.parametrize("url", ["bucket", "gs://bucket", "s3://", "s3://a:b@c", "s3://b/../c"])
def test_malformed_storage_url_is_rejected(tmp_path, url):
    with pytest.raises(Invalid, match="s3://bucket/prefix"):
        open_blob_store(tmp_path, {"PERDURE_STORAGE": url})
