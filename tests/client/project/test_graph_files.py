"""Saving a graph file changes only the edited text, and never loses a concurrent save."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from perdure.client.project.graph_files import (
    GraphConflictError,
    GraphFileRepository,
    compute_version,
)
from perdure.client.project.project import Project
from perdure.errors import Invalid

TEXT = "graph:\n  description: café für 5 €\n  id: old\n  nodes: []\n"


@pytest.fixture
def repository(tmp_path):
    return GraphFileRepository(Project(tmp_path), tmp_path / ".perdure")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (TEXT, "utf-8-sig"),
        (TEXT, "cp1252"),
        ("\ufeff" + TEXT, "utf-16-le"),
        ("\ufeff" + TEXT.replace("\n", "\r\n"), "utf-16-be"),
        (TEXT.replace("\n", "\r"), "utf-8"),
        (TEXT.replace("\n", "\r\n", 1).rstrip(), "utf-8"),
    ],
)
def test_a_save_changes_only_the_edited_bytes(repository, tmp_path, text, encoding):
    (tmp_path / "g.yaml").write_bytes(text.encode(encoding))
    opened = repository.read_graph("g.yaml")
    from_browser = opened.replace("\r\n", "\n").replace("\r", "\n").replace("old", "new")
    version = repository.save_graph("g.yaml", from_browser, compute_version(opened))
    assert (tmp_path / "g.yaml").read_bytes() == text.replace("old", "new").encode(encoding)
    assert version == compute_version(repository.read_graph("g.yaml"))


def test_a_character_outside_the_encoding_is_rejected(repository, tmp_path):
    (tmp_path / "g.yaml").write_bytes(TEXT.encode("cp1252"))
    with pytest.raises(Invalid, match="cp1252, has no character '新'"):
        repository.save_graph("g.yaml", TEXT.replace("old", "新"), compute_version(TEXT))
    assert repository.read_graph("g.yaml") == TEXT


def test_only_one_of_several_concurrent_saves_succeeds(repository, tmp_path):
    (tmp_path / "g.yaml").write_text(TEXT, encoding="utf-8")
    barrier = Barrier(8)

    def save_edit(number):
        text = TEXT.replace("old", f"edit{number}")
        barrier.wait()
        try:
            repository.save_graph("g.yaml", text, compute_version(TEXT))
        except GraphConflictError:
            return None
        return text

    with ThreadPoolExecutor(8) as pool:
        saved_texts = list(filter(None, pool.map(save_edit, range(8))))
    assert saved_texts == [repository.read_graph("g.yaml")]
