"""Answering a request when the disk is full."""

import shutil
from types import SimpleNamespace

import pytest

from perdure.errors import UnavailableError
from support.graphs import chain, human


async def test_an_answer_on_a_full_disk_fails_and_can_be_retried(run_graph, client, monkeypatch):
    run, _ = await run_graph(chain(human("Ask")))
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=0))
        with pytest.raises(UnavailableError, match="is full; free some space"):
            await client.run(run.id).answer("yes")
    await run.answer("yes")
    assert (await run.result()).output == "yes"
