"""Lookup and download of external executables."""

import asyncio
import io
import json
import shutil
import tarfile
from pathlib import Path

import pytest

from perdure.errors import UnavailableError
from perdure.system import executables

pytestmark = pytest.mark.integration


@pytest.fixture(autouse=True)
def _use_temporary_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(executables, "user_cache_path", lambda name: tmp_path / "cache")


@pytest.fixture
def channel(tmp_path, monkeypatch):
    """A local conda channel with versions 1 and 2 of one package."""
    directory = tmp_path / "channel/noarch"
    directory.mkdir(parents=True)
    packages = {}
    for version, content in (("1", "old"), ("2", "hi")):
        record = {"name": "hi", "version": version, "build": "0", "build_number": 0, "depends": []}
        record |= {"subdir": "noarch", "noarch": "generic"}
        files = {"bin/say-hi": content, "info/index.json": json.dumps(record)}
        packages[archive_name := f"hi-{version}-0.tar.bz2"] = record
        with tarfile.open(directory / archive_name, "w:bz2") as archive:
            for name, text in (files | {"info/files": "bin/say-hi"}).items():
                entry = tarfile.TarInfo(name)
                entry.size = len(text)
                archive.addfile(entry, io.BytesIO(text.encode()))
    (directory / "repodata.json").write_text(json.dumps({"packages": packages}))
    monkeypatch.setattr(executables, "CONDA_CHANNEL", directory.parent.as_uri())
    return directory.parent


async def test_a_pinned_version_replaces_another_cached_version(channel, monkeypatch):
    assert (await executables.ensure_executable("say-hi", "hi", print)).read_text() == "hi"
    monkeypatch.setattr(executables, "PINNED_VERSIONS", {"hi": "1"})
    path = await executables.ensure_executable("say-hi", "hi", print)
    assert path.read_text() == "old"
    assert executables.find_executable("say-hi", "hi") == path


async def test_executable_on_path_is_used():
    assert await executables.ensure_executable("sh", "none", pytest.fail) == Path(
        shutil.which("sh")
    )


async def test_executable_is_downloaded_once_after_an_interrupted_install(tmp_path, channel):
    (tmp_path / "cache/programs/hi/bin").mkdir(parents=True)
    (tmp_path / "cache/programs/hi/bin/say-hi").write_text("truncated")
    progress_messages = []
    paths = await asyncio.gather(
        *(executables.ensure_executable("say-hi", "hi", progress_messages.append) for _ in "ab")
    )
    assert [path.read_text() for path in paths] == [
        "hi",
        "hi",
    ] and "Fetching hi" in progress_messages[0]
    shutil.rmtree(channel)
    assert await executables.ensure_executable("say-hi", "hi", pytest.fail) == paths[0]


async def test_unreachable_channel_error_suggests_manual_installation(channel):
    shutil.rmtree(channel)
    with pytest.raises(UnavailableError, match="install say-hi yourself"):
        await executables.ensure_executable("say-hi", "hi", print)
