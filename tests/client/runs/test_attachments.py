"""Files that are attached to a run's task."""

import gzip
from pathlib import Path

import pytest

import perdure
from perdure.core.paths import guess_mime_type
from support.graphs import agent, chain


async def test_a_text_attachment_is_decoded_identically_from_any_encoding(run_graph, model):
    endings = {"utf-8": "", "utf-8-sig": "\r\n", "utf-16": "\n\n", "utf-32": " \n"}
    for encoding, ending in endings.items():
        await run_graph(
            chain(agent("A")), attach=[("note.txt", f"你\r好{ending}".encode(encoding))]
        )
    assert len({call.texts[0] for call in model.calls}) == 1
    assert [call.texts[0].endswith("]\n你\n好") for call in model.calls] == [True] * 4
    for name in ("Invoice (final).csv", "हिंदी.log"):
        await run_graph(chain(agent("A")), attach=[(name, "café;5 €".encode("cp1252"))])
        assert model.calls[-1].texts[0].endswith(f"/{name}]\ncafé;5 €")
    with pytest.raises(perdure.Invalid, match=r"note\.txt:1: this is not text"):
        await run_graph(chain(agent("A")), attach=[("note.txt", b"\0\1\2\3\xff")])


@pytest.mark.parametrize("attachment", ["notes.md", Path("notes.md"), ("notes.md", b"Dear all")])
async def test_a_single_value_is_accepted_for_a_list_option(project, run_graph, attachment):
    project.write_file("Dear all", "notes.md")
    run, state = await run_graph(chain(agent("A")), attach=attachment, allow="network")
    assert "Dear all" in state.output
    await run.fetch(await run.files(), "out")
    assert [file.name for file in Path("out").rglob("*.md")] == ["notes.md"]


async def test_an_upload_must_be_bytes(run_graph):
    with pytest.raises(perdure.Invalid, match="as bytes"):
        await run_graph(chain(agent("A")), attach=[("a.txt", "text")])


async def test_a_compressed_file_is_not_decoded_as_text(run_graph):
    _, state = await run_graph(chain(agent("A")), attach=[("rows.csv.gz", gzip.compress(b"a,b"))])
    assert "rows.csv.gz" in state.output


def test_supported_mime_types_do_not_depend_on_the_system_table(monkeypatch):
    monkeypatch.setattr("mimetypes.guess_type", lambda name: (None, None))
    assert guess_mime_type("photo.WEBP") == "image/webp"
