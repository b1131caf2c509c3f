"""What `prune` keeps of the effect ledger."""

import json
import os
from datetime import timedelta

import pytest

from support.agents import build_function_tooling, script_tool_calls
from support.effects import PaymentService
from support.graphs import agent, chain, human, node


@pytest.fixture
def project(isolated_project):
    """Use a separate home: pruning the shared one would delete other tests' runs."""
    return isolated_project


async def test_the_ledger_is_kept_until_the_last_fork_is_pruned(run_graph, client, project, model):
    payments, store = PaymentService(project), project.directory / ".perdure/store"
    model.reply = script_tool_calls([("pay", {"to": "a" * 2000})])
    tooling = build_function_tooling({"name": "pay", "at_most_once": True})
    keyed = node("Keyed", "function", name="pay", arguments={"to": "b" * 2000}, idempotency_key="k")
    run, _ = await run_graph(chain(human("Ask"), keyed, agent("Payer", tooling=tooling)))
    await run.answer("go")
    expected = (await run.result()).output
    fork = await client.fork(run.id, "Ask")
    await fork.result()
    for path in store.glob("content/*/*"):
        os.utime(path, (0, 0))

    assert (await client.prune(timedelta(0))).runs == (run.id,)
    await fork.answer("go")
    assert ((await fork.result()).output, len(payments.list_calls())) == (expected, 2)
    assert (await client.prune(timedelta(0))).runs == (fork.id,)
    assert [path for path in store.glob("effects/runs/**/*") if path.is_file()] == []
    _, state = await run_graph(chain(keyed))
    assert (json.loads(state.output)["paid"], len(payments.list_calls())) == ("b" * 2000, 2)
