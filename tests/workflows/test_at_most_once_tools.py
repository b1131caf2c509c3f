"""An agent's `at_most_once` tool calls across forks and resets."""

import json

import pytest

from support.agents import build_function_tooling, script_tool_calls
from support.effects import PaymentService, reset_to_start
from support.graphs import agent, chain, map_graph
from support.model import ModelReply

PAYER = agent("Payer", tooling=build_function_tooling({"name": "pay", "at_most_once": True}))


@pytest.fixture
def payments(project):
    return PaymentService(project)


def build_calls(*recipients):
    return [("pay", {"to": recipient, "amount": 5}) for recipient in recipients]


async def test_a_fork_and_a_reset_reuse_each_call_in_any_order(run_graph, client, model, payments):
    model.reply = script_tool_calls(build_calls("a", "b"), build_calls("a"))
    run, state = await run_graph(chain(PAYER))
    first, second, third = state.output.split("|")
    assert len(set(payments.list_keys())) == 3

    model.reply = script_tool_calls([("pay", {"amount": 5, "to": "b"})], build_calls("a", "a"))
    fork = await client.fork(run.id, "Payer")
    assert (await fork.result()).output.split("|") == [second, first, third]
    await reset_to_start(client, run.id)
    assert (await run.result()).output.split("|") == [second, first, third]

    assert payments.list_recipients() == ["a", "b", "a"]
    assert [(effect.is_reused, effect.sent_by) for effect in await fork.effects()] == [
        (True, run.id)
    ] * 3
    assert [effect.is_reused for effect in await run.effects()] == [False] * 3


@pytest.mark.parametrize(("choice", "expected"), [("repeat", ["a", "b"]), ("skip", ["a"])])
async def test_a_different_call_in_a_fork_asks_first(
    run_graph, client, model, payments, choice, expected
):
    model.reply = script_tool_calls(build_calls("a"))
    run, _ = await run_graph(chain(PAYER))
    model.reply = script_tool_calls(build_calls("b"))
    fork = await client.fork(run.id, "Payer")
    [request] = (await fork.result()).requests
    assert json.loads(request.inputs[0].text)["to"] == "b"
    assert payments.list_recipients() == ["a"]
    await fork.answer(choice=choice)
    assert (await fork.result()).status == "completed"
    assert payments.list_recipients() == expected


async def test_a_fork_of_one_unit_does_not_repeat_its_siblings(run_graph, client, model, payments):
    model.reply = lambda call: (
        call.results[0]
        if call.results
        else ModelReply(calls=build_calls(call.body["messages"][-1]["content"][-1]))
    )
    run, _ = await run_graph(map_graph(PAYER, max_parallel=1), "a b c")
    first_unit = min(effect.step for effect in await run.effects())
    fork = await client.fork(run.id, first_unit)
    assert (await fork.result()).status == "completed"
    assert payments.list_recipients() == ["a", "b", "c"]


async def test_a_repeated_call_does_not_make_the_next_call_ask(run_graph, model, payments):
    model.reply = script_tool_calls(build_calls("a"), build_calls("b"))
    payments.enable_fault("crash")
    run, state = await run_graph(chain(PAYER))
    assert state.status == "paused"
    await run.resume()
    [request] = (await run.result()).requests
    assert request.choices == ("repeat", "done", "skip")
    await run.answer(choice="repeat")
    assert (await run.result()).status == "completed"
    assert payments.list_recipients() == ["a", "a", "b"]
    assert [effect.status for effect in await run.effects()] == [
        "unknown",
        "completed",
        "completed",
    ]
