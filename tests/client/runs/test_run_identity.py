"""A repeated run id must have the same graph id and task."""

import asyncio
from uuid import uuid4

import pytest

from perdure.errors import Invalid
from support.graphs import chain, node


def write_graph(project, graph_id):
    return project.write_file(chain(node("A", "passthrough"), id=graph_id), f"{graph_id}.yaml")


@pytest.mark.parametrize("task", ["short", "long " * 500], ids=["inline", "blob"])
async def test_start_rejects_another_graph_id_task_or_attachment(client, project, task):
    file, run_id, attach = write_graph(project, "first"), uuid4().hex, [("a.txt", b"a")]
    await (await client.start(file, task, id=run_id, attach=attach)).result()
    with pytest.raises(Invalid, match=r"another graph id \('first', not 'second'\)"):
        await client.start(write_graph(project, "second"), task, id=run_id)
    with pytest.raises(Invalid, match="another task"):
        await client.start(file, task + "!", id=run_id)
    with pytest.raises(Invalid, match="other attachments"):
        await client.start(file, task, id=run_id, attach=[("a.txt", b"b")])
    with pytest.raises(Invalid, match="cannot read the file"):
        await client.start("missing.yaml", task, id=run_id)
    assert (await client.start(file, task, id=run_id, attach=attach)).id == run_id
    (project.directory / file).unlink()
    assert (await client.start(file, task, id=run_id)).id == run_id


async def test_only_one_of_two_concurrent_starts_succeeds(client, project):
    file, run_id = write_graph(project, "first"), uuid4().hex
    starts = (client.start(file, task, id=run_id) for task in "ab")
    results = await asyncio.gather(*starts, return_exceptions=True)
    outcomes = {
        isinstance(result, Invalid): task for result, task in zip(results, "ab", strict=True)
    }
    assert outcomes.keys() == {True, False}
    assert (await client.run(run_id).result()).output == outcomes[False]


async def test_the_cli_and_fork_reject_the_id_of_another_run(client, project):
    file, run_id = write_graph(project, "first"), uuid4().hex
    await (await client.start(file, "a", id=run_id)).result()
    result = await asyncio.to_thread(
        project.run_json_command, "run", file, "--task", "b", "--id", run_id
    )
    assert result["status"] == "invalid"
    assert "another task" in result["error"]
    with pytest.raises(Invalid, match="is not a fork of"):
        await client.fork(run_id, "A", id=run_id)


@pytest.mark.parametrize("retry_failed", [False, True])
async def test_a_batch_rejects_another_graph_id(client, project, retry_failed):
    rows, batch_id = [{"task": "a"}], uuid4().hex
    await (await client.batch(write_graph(project, "first"), rows, id=batch_id)).run()
    batch = await client.batch(write_graph(project, "second"), rows, id=batch_id)
    with pytest.raises(Invalid, match="another graph id"):
        await batch.run(retry_failed=retry_failed)
