"""Budget parsing, reservation and enforcement."""

from copy import replace

import pytest
from temporalio.client import WorkflowHandle, WorkflowUpdateFailedError
from temporalio.service import RPCError, RPCStatusCode

import perdure
from perdure.graph.config.budget import Budget
from perdure.wire.budget import ReservationRequest, ReservationSettlement
from perdure.wire.run_config import RunConfig
from perdure.wire.state import WorkflowState
from perdure.wire.usage import Usage
from perdure.workflows.budget import BudgetTracker
from support.graphs import agent, chain, edge, graph, human, map_graph, subgraph
from support.model import ModelReply
from support.workflow_handles import get_workflow_handle

FIFTY_WORDS = " ".join(f"w{n}" for n in range(50))


def build_endless_loop(name="A", **config):
    return graph(
        [agent(name, **config)], [edge(name, name, carry_data=False)], max_iterations=10**6
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("$2.50", {"dollars": 2.5}),
        ("usd=3, 1.5M tokens", {"dollars": 3, "tokens": 1_500_000}),
        ("tokens=200,000,calls=5", {"tokens": 200_000, "calls": 5}),
        ("1 call", {"calls": 1}),
    ],
)
def test_budget_strings_are_parsed(text, expected):
    assert Budget.model_validate(text) == Budget(**expected)


async def test_an_invalid_or_unpriced_budget_is_rejected_before_any_call(run_graph, model):
    for budget, expected_error in (
        ("5", "not a budget"),
        ("calls=0", "greater than 0"),
        ("$1", "--price m="),
    ):
        with pytest.raises(perdure.Invalid, match=expected_error):
            await run_graph(build_endless_loop(), budget=budget)
    assert model.calls == []


async def test_an_endless_loop_pauses_at_the_graph_budget_and_resume_raises_it(run_graph, model):
    definition = build_endless_loop()
    definition["graph"]["budget"] = {"calls": 3}
    run, state = await run_graph(definition)
    assert (state.status, len(model.calls)) == ("paused", 3) and "3 of 3 calls" in state.error
    await run.resume(budget="calls=5")
    assert ((await run.result()).status, len(model.calls)) == ("paused", 5)


@pytest.mark.parametrize(
    ("budget", "max_call_count", "task"),
    [
        ("calls=60", 60, FIFTY_WORDS),
        ("tokens=30k", 30, FIFTY_WORDS[:30]),
        ("dollars=0.04", 20, FIFTY_WORDS[:30]),
    ],
    ids=["calls", "tokens", "dollars"],
)
async def test_concurrent_endless_units_stay_within_the_budget(
    run_graph, model, budget, max_call_count, task
):
    model.reply = lambda call: ModelReply("ok", tokens=(500, 500))
    definition = map_graph(subgraph("Sub", build_endless_loop()), max_parallel=50, on_error="skip")
    _, state = await run_graph(definition, task, budget=budget, prices={"m": (1, 3)})
    assert state.status == "paused" and "budget" in state.error
    assert max_call_count - 1 <= len(model.calls) <= max_call_count


async def test_the_usage_of_running_subgraphs_is_reported_and_counts_against_a_budget_added_later(
    run_graph, model
):
    inner = subgraph("Inner", chain(agent("B"), human("Ask"), agent("C"), agent("D")))
    run, state = await run_graph(chain(subgraph("Outer", chain(agent("A"), inner))))
    assert (state.status, state.usage.calls) == ("waiting", 2)
    await run.resume(budget="calls=3")
    await run.answer("go on")
    state = await run.result()
    assert (state.status, state.usage.calls, len(model.calls)) == ("paused", 3, 3)
    await run.resume(budget="calls=4")
    assert (await run.result()).usage.calls == 4


async def test_a_reservation_for_an_abandoned_attempt_is_rejected(run_graph, client):
    """Temporal delivers signals to a workflow before updates that were sent earlier."""
    run, _ = await run_graph(chain(human("Ask"), agent("A")), budget="calls=1")
    handle = await get_workflow_handle(client, run.id)
    await handle.signal("settle", ReservationSettlement(key="k", is_lost=True))
    with pytest.raises(WorkflowUpdateFailedError):
        await handle.execute_update("reserve", ReservationRequest(key="k", input_tokens=9))
    await handle.execute_update(
        "reserve", ReservationRequest(key="k", attempt=(0, 2), input_tokens=9)
    )
    await handle.signal("settle", ReservationSettlement(key="k", attempt=(0, 2)))
    await run.answer("go on")
    assert (await run.result()).status == "completed"


async def test_an_unsettled_reservation_counts_as_spent(run_graph, model, monkeypatch):
    """Simulates a worker crash after which the call ends without reporting its usage."""
    signal = WorkflowHandle.signal

    async def signal_with_failing_settlement(handle, name, *inputs, **options):
        if name == "settle" and not inputs[0].is_lost:
            raise RPCError("gone", RPCStatusCode.INTERNAL, b"")
        await signal(handle, name, *inputs, **options)

    monkeypatch.setattr(WorkflowHandle, "signal", signal_with_failing_settlement)
    definition = chain(subgraph("Sub", chain(agent("A"))), agent("B"), agent("C"))
    run, state = await run_graph(definition, budget="calls=2")
    assert state.status == "paused" and "C.1" in state.error and "2 of 2 calls" in state.error
    await run.resume(budget="calls=3")
    assert ((await run.result()).output, len(model.calls)) == ("C(B(A(task)))", 3)


def test_each_attempt_at_a_call_is_counted_once():
    state = WorkflowState(RunConfig(run_id="r", budget=Budget(calls=5)))
    tracker, request = BudgetTracker(state), ReservationRequest(key="k", input_tokens=9)
    tracker.reserve_budget(request)
    tracker.reserve_budget(request)  # the same attempt, retried after a lost response
    tracker.reserve_budget(replace(request, attempt=(1, 1)))
    tracker.settle_reservation(ReservationSettlement(key="k"))
    assert state.budget.reservations and state.budget.spent.calls == 1
    tracker.settle_reservation(ReservationSettlement(key="k", attempt=(1, 1), usage=Usage(calls=1)))
    assert not state.budget.reservations and state.budget.spent.calls == 2


async def test_max_tokens_is_capped_at_the_remaining_budget(run_graph, model):
    model.script_replies(ModelReply("half", finish="length", tokens=(20, 900)), "whole")
    run, state = await run_graph(chain(agent("A")), budget="tokens=1000")
    limit = model.calls[0].body.get("max_tokens") or model.calls[0].body["max_completion_tokens"]
    assert 900 <= limit < 1000 and "larger --budget" in state.error
    await run.resume(budget="tokens=100k")
    assert (await run.result()).output == "whole"
