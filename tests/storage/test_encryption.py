import pytest
from temporalio.api.failure.v1 import Failure
from temporalio.converter import DataConverter

from perdure.errors import Invalid, UnavailableError
from perdure.storage.blobs import open_blob_store
from perdure.storage.cipher import Cipher
from perdure.temporal.codec import add_encryption

OLD_KEY, NEW_KEY = "o" * 32, "n" * 32


def build_key_environment(*keys):
    return {"PERDURE_ENCRYPTION_KEY": ",".join(keys)}


async def test_blob_encryption_hides_plaintext_and_is_deterministic(tmp_path):
    blobs, file = open_blob_store(tmp_path, build_key_environment(OLD_KEY)), tmp_path / "store/a"
    await blobs.write("a", b"plain words")
    ciphertext = file.read_bytes()
    await blobs.write("a", b"plain words")
    await blobs.create("empty", b"")

    assert b"plain" not in ciphertext
    assert file.read_bytes() == ciphertext
    assert (await blobs.read("a"), await blobs.read("empty")) == (b"plain words", b"")


async def test_key_rotation_keeps_older_blobs_readable(tmp_path):
    await open_blob_store(tmp_path, {}).write("plain", b"0")
    await open_blob_store(tmp_path, build_key_environment(OLD_KEY)).write("old", b"1")
    rotated_store = open_blob_store(tmp_path, build_key_environment(NEW_KEY, OLD_KEY))
    await rotated_store.write("new", b"2")

    assert [await rotated_store.read(name) for name in ("plain", "old", "new")] == [
        b"0",
        b"1",
        b"2",
    ]
    for environment in ({}, build_key_environment(OLD_KEY)):
        with pytest.raises(UnavailableError, match="not in PERDURE_ENCRYPTION_KEY"):
            await open_blob_store(tmp_path, environment).read("new")


async def test_truncated_or_renamed_blob_fails_authentication(tmp_path):
    blobs = open_blob_store(tmp_path, build_key_environment(OLD_KEY))
    await blobs.write("a", b"words")
    ciphertext = (tmp_path / "store/a").read_bytes()
    (tmp_path / "store/b").write_bytes(ciphertext)
    (tmp_path / "store/a").write_bytes(ciphertext[:-20])
    for name in "ab":
        with pytest.raises(UnavailableError, match="damaged"):
            await blobs.read(name)


def test_short_key_is_rejected():
    with pytest.raises(Invalid, match="openssl rand"):
        Cipher.from_environment(build_key_environment(OLD_KEY, "hunter2"))


async def test_payloads_and_failures_are_encrypted():
    converter = add_encryption(DataConverter.default, Cipher([OLD_KEY]))
    [payload] = await converter.encode(["plain words"])
    await converter.encode_failure(ValueError("plain cause"), failure := Failure())

    assert b"plain" not in payload.SerializeToString() + failure.SerializeToString()
    assert await converter.decode([payload]) == ["plain words"]
    assert "plain cause" in str(await converter.decode_failure(failure))
    with pytest.raises(UnavailableError, match="PERDURE_ENCRYPTION_KEY"):
        await add_encryption(DataConverter.default, Cipher()).decode([payload])
