import asyncio
import json
import os
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest

from perdure.errors import StepError
from perdure.storage.memories import copy_memories

pytestmark = pytest.mark.slow

parametrize_memory_path = pytest.mark.parametrize("path", [None, "notes.json"])


def read_saved_entries(file):
    return [build_item["content_summary"] for build_item in json.loads(file.read_bytes())]


@parametrize_memory_path
async def test_blackboard_returns_the_newest_entries(create_harness, path):
    harness = create_harness("blackboard", memory_path=path, max_items=3)
    assert await harness.read_prompt_block() == ""
    await harness.write_entries(("q", "one"), ("q", " \n"), ("q", "two"))
    await harness.write_entries(("q", "two"), ("q", "three"))

    assert await harness.read_prompt_block(top_k=2) == (
        "===== Related Memories =====\n--- notes ---\n1. three\n2. two\n===== End of Memory ====="
    )
    assert await harness.read_entries(top_k=9) == ["three", "two", "two"]


@parametrize_memory_path
async def test_concurrent_and_retried_writes_are_applied_once(create_harness, path):
    harness = create_harness("blackboard", memory_path=path)
    write_requests = [harness.build_write_request(("q", f"entry {index}")) for index in range(20)]

    async def write_on_new_worker(write_request):
        harness.restart_worker()
        await harness.send_write_request(write_request)

    await asyncio.gather(*map(write_on_new_worker, write_requests * 2))
    assert sorted(await harness.read_entries(top_k=99)) == sorted(
        f"entry {index}" for index in range(20)
    )


async def test_retry_does_not_restore_trimmed_entries(create_harness, tmp_path):
    harness = create_harness("blackboard", memory_path="notes.json", max_items=2)
    write_request = harness.build_write_request(*(("q", text) for text in "abcd"))
    await harness.send_write_request(write_request)
    await harness.send_write_request(write_request)
    assert read_saved_entries(tmp_path / "notes.json") == ["c", "d"]


WRITER_SCRIPT = """
import asyncio, pathlib, sys
from support.memory_harness import MemoryHarness
async def main():
    project_directory = pathlib.Path(sys.argv[1])
    harness = MemoryHarness(project_directory, "blackboard", sys.argv[2], memory_path="notes.json")
    for number in range(40):
        await harness.write_entries(("q", f"{sys.argv[2]} {number}"))
asyncio.run(main())
"""


def test_runs_in_separate_processes_share_a_file(tmp_path):
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])}
    writers = [
        subprocess.Popen(
            [sys.executable, "-c", WRITER_SCRIPT, tmp_path, run_id], cwd=tmp_path, env=environment
        )
        for run_id in "ab"
    ]
    assert [writer.wait() for writer in writers] == [0, 0]
    expected = [f"{run_id} {number}" for run_id in "ab" for number in range(40)]
    assert sorted(read_saved_entries(tmp_path / "notes.json")) == sorted(expected)


@parametrize_memory_path
async def test_read_with_as_of_excludes_later_entries(create_harness, path):
    harness = create_harness("blackboard", memory_path=path)
    await harness.write_entries(("q", "before"))
    snapshot_time = datetime.now(UTC)
    await harness.write_entries(("q", "after"))
    assert await harness.read_entries(as_of=snapshot_time, top_k=1) == ["before"]


async def test_run_memory_is_scoped_to_one_run_and_graph_and_copied_to_forks(create_harness):
    harness = create_harness("blackboard", memory_path="auto")
    write_request = harness.build_write_request(("q", "kept"), ("q", "dropped"))
    await harness.send_write_request(write_request)
    await copy_memories(harness.context.store, "run", "fork", {write_request.writes[0].step})

    assert await create_harness("blackboard", run_id="other").read_entries() == []
    assert await create_harness("blackboard", scope="Sub.1").read_entries() == []
    assert await create_harness("blackboard", run_id="fork").read_entries() == ["kept"]


@parametrize_memory_path
async def test_simple_store_ranks_by_embedding_similarity(
    create_harness, embedding, services, path
):
    harness = create_harness("simple", memory_path=path, embedding=embedding)
    await harness.write_entries(("my cat", "purrs"), ("my car", "rattles"), ("my car", "rattles"))
    await harness.write_entries(("my cat", "purrs"), ("my tax", ""))
    harness.restart_worker()

    assert await harness.read_entries("kitten", top_k=1) == ["Input: my cat Output: purrs"]
    assert len(await harness.read_entries("kitten", top_k=9)) == 2
    assert await harness.read_entries("invoice", similarity_threshold=0.5) == []
    assert {key for _, key, _ in services.requests} == {"Bearer the-secret-key"}


async def test_simple_store_without_embedding_ranks_by_keywords(create_harness):
    harness = create_harness("simple")
    await harness.write_entries(("the cat", "purrs"), ("the car", "rattles"), ("猫が好き", "はい"))
    assert await harness.read_entries("where is the CAR?", top_k=1) == [
        "Input: the car Output: rattles"
    ]
    assert await harness.read_entries("猫") == ["Input: 猫が好き Output: はい"]
    assert await harness.read_entries("zebra") == await harness.read_entries("?!") == []


async def test_long_input_is_truncated_and_secrets_are_redacted(create_harness, tmp_path):
    await create_harness("simple", memory_path="n.json").write_entries(
        ("word " * 9000, "It is the-secret-key.")
    )
    [text] = read_saved_entries(tmp_path / "n.json")
    assert text.endswith("Output: It is [redacted].") and len(text) < 500


async def test_long_query_is_embedded_in_chunks(create_harness, embedding, services):
    params = {"use_chunking": True, "max_length": 40}
    harness = create_harness("simple", embedding={**embedding, "params": params})
    await harness.write_entries(("cat", "a"), ("car", "b"))
    assert await harness.read_entries(f"{'x ' * 20}engine", top_k=1) == ["Input: car Output: b"]
    assert max(map(len, services.embedded_texts)) == 40


@pytest.mark.parametrize(
    "response",
    [(401, {}), (200, {"data": [{"index": 0, "embedding": [0, 0]}]}), (200, {}), (200, "")],
)
async def test_failed_embedding_is_reported_and_saves_nothing(
    create_harness, embedding, services, response
):
    harness = create_harness("simple", embedding=embedding)
    services.scripted_responses = [response]
    with pytest.raises(StepError, match="topics"):
        await harness.write_entries(("cat", "purrs"))
    assert await harness.read_entries("cat") == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_chatdev_memory_file_loads_and_keeps_its_entries(
    create_harness, embedding, tmp_path, encoding
):
    def build_item(text, vector):
        extra = {"timestamp": 1.7e9, "output_snapshot": {"text": text, "blocks": []}}
        return {"id": text, "content_summary": text, "metadata": {}, "embedding": vector, **extra}

    items = [
        build_item("on felines", [2, 0, 0, 0]),
        build_item("zebra, not embedded", [0, 0, 0, 0]),
    ]
    items.append(build_item("okapi, by another model", [1, 0]))
    file = tmp_path / "old.json"
    file.write_text(json.dumps(items, indent=2), encoding)
    harness = create_harness("simple", memory_path="old.json", embedding=embedding)

    for query, text in [("kitten", "on felines"), ("zebra", "zebra"), ("okapi", "okapi")]:
        assert (await harness.read_entries(query, top_k=1))[0].startswith(text)
    await harness.write_entries(("car", "rattles"))
    assert json.loads(file.read_bytes())[:3] == items


@pytest.mark.parametrize("content", [b'[{"id": "a"', b'{"a": 1}', b"[1]", b"\xff\xfe\x00"])
async def test_unreadable_file_is_never_overwritten(create_harness, tmp_path, content):
    (file := tmp_path / "notes.json").write_bytes(content)
    harness = create_harness("blackboard", memory_path="notes.json")
    for operation in (harness.read_entries(), harness.write_entries(("q", "a"))):
        with pytest.raises(StepError, match="it was left as it is"):
            await operation
    assert file.read_bytes() == content


@pytest.mark.skipif(not os.environ.get("PERDURE_TEST_REAL_MODELS"), reason="downloads a model")
async def test_real_embedding_model_finds_paraphrases(create_harness):
    model = {"provider": "local", "model": "sentence-transformers/all-MiniLM-L6-v2"}
    harness = create_harness("simple", embedding=model)
    entries_by_query = {
        "automobile trouble": ("My car will not start.", "Charge the battery."),
        "baking a loaf": ("How does bread rise?", "Yeast makes gas in the dough."),
        "sick puppy": ("My dog is vomiting.", "Take him to the vet."),
    }
    await harness.write_entries(*entries_by_query.values())
    for query, (question, _) in entries_by_query.items():
        assert question in (await harness.read_entries(query, top_k=1))[0]
    assert await harness.read_entries("medieval poetry", similarity_threshold=0.3) == []
