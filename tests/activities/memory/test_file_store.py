import asyncio
import json
from copy import replace

import pytest

from perdure.activities.memory.chunking import split_into_chunks
from perdure.errors import StepError
from perdure.wire.run_config import ModelOverrides


@pytest.fixture
def documents_directory(tmp_path):
    (subdirectory := tmp_path / "docs/deep").mkdir(parents=True)
    (subdirectory / "car.txt").write_text("The car needs oil.")
    (subdirectory.parent / "cat.md").write_text("The cat sleeps.")
    (subdirectory.parent / ".env").write_text("The password is swordfish.")
    (subdirectory.parent / "picture.png").write_bytes(b"\x89PNG\0\0The")
    return subdirectory.parent


async def test_only_new_chunks_are_embedded(
    create_harness, documents_directory, embedding, services
):
    config = {"file_sources": {"path": "docs"}, "index_path": "docs/index.json"}
    harness = create_harness("file", embedding=embedding, **config)
    results = await asyncio.gather(*(harness.read_entries("kitten", top_k=1) for _ in range(3)))
    assert results == [["The cat sleeps."]] * 3

    harness.restart_worker()
    (documents_directory / "deep/car.txt").unlink()
    (documents_directory / "tax.md").write_text("The tax is due.")
    assert await harness.read_entries("invoice", similarity_threshold=0.5) == ["The tax is due."]
    assert await harness.read_entries("engine", similarity_threshold=0.5) == []
    chunks = [text for text in services.embedded_texts if text.startswith(("The", "{"))]
    assert sorted(chunks) == ["The car needs oil.", "The cat sleeps.", "The tax is due."]
    assert len(json.loads((documents_directory / "index.json").read_bytes())["contents"]) == 2


async def test_chatdev_index_file_is_reused(
    create_harness, documents_directory, embedding, services, tmp_path
):
    item = {"id": "0", "content_summary": "The cat sleeps.", "embedding": [1, 0, 0, 0]}
    index = {"file_metadata": {}, "contents": [item], "config": {"chunk_size": 500}}
    (tmp_path / "i.json").write_text(json.dumps(index))
    sources = {"path": "docs/cat.md"}
    harness = create_harness(
        "file", file_sources=sources, memory_path="i.json", embedding=embedding
    )
    assert await harness.read_entries("kitten") == ["The cat sleeps."]
    assert services.embedded_texts == ["kitten"]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ({}, {"cat", "car"}),
        ({"recursive": False}, {"cat"}),
        ({"file_types": "TXT"}, {"car"}),
        ({"file_types": "*"}, {"cat", "car"}),
        ({"file_types": ".md, *.txt"}, {"cat", "car"}),
    ],
)
async def test_sources_apply_filters_and_exclude_hidden_and_binary_files(
    create_harness, documents_directory, source, expected
):
    results = await create_harness("file", file_sources={"path": "docs", **source}).read_entries(
        "the", top_k=9
    )
    assert {text.split()[1] for text in results} == expected


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_files_with_a_bom_and_crlf_are_decoded(create_harness, tmp_path, encoding):
    (tmp_path / "a.txt").write_bytes("Ein Café.\r\nZwei.".encode(encoding))
    block = await create_harness("file", file_sources={"path": "a.txt"}).read_prompt_block("café")
    assert "1. Ein Café.\nZwei.\n" in block


async def test_unreadable_source_or_index_raises_step_error(
    create_harness, documents_directory, embedding, tmp_path
):
    with pytest.raises(StepError, match="absent does not exist"):
        await create_harness("file", file_sources={"path": "absent"}).read_entries()
    (tmp_path / "i.json").write_text("[1]")
    with pytest.raises(StepError, match="left as it is"):
        config = {"file_sources": {"path": "docs"}, "index_path": "i.json"}
        await create_harness("file", embedding=embedding, **config).read_entries()
    (documents_directory / "old.txt").write_bytes("Café".encode("cp1252"))
    with pytest.raises(StepError, match=r"old\.txt is not ascii"):
        await create_harness(
            "file", file_sources={"path": "docs", "encoding": "ascii"}
        ).read_entries()
    assert await create_harness("file", file_sources={"path": "docs"}).read_entries("café")
    assert await create_harness(
        "file", file_sources={"path": "docs", "encoding": "cp1252"}
    ).read_entries("café")


def test_chunks_overlap_and_end_at_sentence_boundaries():
    text = "".join(f"Sentence {number} has 3.5 words. " for number in range(200))
    first_chunk, *remaining_chunks = chunks = list(split_into_chunks(text))
    assert first_chunk + "".join(chunk[50:] for chunk in remaining_chunks) == text
    assert all(250 < len(chunk) <= 500 for chunk in chunks[:-1])
    assert all(chunk.endswith("words.") for chunk in chunks[:-1])


async def test_tilde_without_a_matching_user_is_not_expanded(create_harness, tmp_path):
    (tmp_path / "~draft.txt").write_text("The cat sleeps.")
    assert await create_harness("file", file_sources={"path": "~draft.txt"}).read_entries("cat")


async def test_embedding_resolves_key_and_base_url_like_a_model_call(
    create_harness, documents_directory, embedding, services
):
    def create_with_environment(environment, **overrides):
        harness = create_harness("file", file_sources={"path": "docs"}, embedding=embedding)
        harness.context.resources.environment = environment
        run_config = replace(
            harness.context.metadata.run_config, overrides=ModelOverrides(**overrides)
        )
        harness.context.metadata = replace(harness.context.metadata, run_config=run_config)
        return harness

    await create_with_environment({"KEY": "the-secret-key\n"}).read_entries("cat")
    assert services.requests[-1][1] == "Bearer the-secret-key"
    assert await create_with_environment({}, base_url=embedding["base_url"]).read_entries("cat")
    embedding["base_url"] = "127.0.0.1:1/v1"
    with pytest.raises(StepError, match="is not a URL such as"):
        await create_with_environment({"KEY": "the-secret-key"}).read_entries("cat")
