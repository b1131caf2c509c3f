"""File names of attachments."""

import pytest

from perdure.client.runs.attachments import store_attachments
from perdure.errors import Invalid
from perdure.storage.home import Home


async def test_attached_directory_with_non_utf8_file_name_is_rejected(tmp_path):
    (tmp_path / "docs").mkdir()
    try:
        (tmp_path / "docs" / "caf\udce9.txt").write_text("x")
    except OSError:
        pytest.skip("this file system takes only UTF-8 names")
    with pytest.raises(Invalid, match=r"docs/caf\?\.txt: its name is not UTF-8"):
        await store_attachments(Home.from_project(tmp_path).store, ["docs"], tmp_path)


async def test_attachment_name_may_start_with_a_tilde(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "~draft.txt").write_text("x")
    paths = ["~draft.txt", "~/~draft.txt"]
    [file] = await store_attachments(Home.from_project(tmp_path).store, paths, tmp_path)
    assert file.name == "~draft.txt"
