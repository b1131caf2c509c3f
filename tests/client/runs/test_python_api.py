"""Entry points and option validation of the Python API."""

import asyncio

import pytest

import perdure
from support.graphs import agent, chain, human, literal


async def test_events_resume_from_a_cursor_and_log_output_hides_text(run_graph):
    run, _ = await run_graph(chain(agent("Quiet") | {"log_output": False}, literal("B", "shown")))
    events = [event async for event in run.events()]
    assert [event async for event in run.events(after=2)] == events[2:]
    steps = await run.steps()
    assert "Quiet(task)" not in repr((events, steps)) and steps[1].outputs[0].text == "shown"


async def test_the_synchronous_run_function_returns_the_final_state(project, client):
    state = await asyncio.to_thread(perdure.run, project.write_file(chain(agent("A"))), "hi")
    assert (state.status, state.output) == ("completed", "A(hi)")


async def test_an_unknown_option_is_rejected_before_any_model_call(
    project, client, run_graph, model
):
    run, _ = await run_graph(chain(human("Ask"), agent("A")))
    file, unknown_options = project.write_file(chain(agent("A"))), {"budgets": "calls=1"}
    for attempt in (
        client.start(file, "t", **unknown_options),
        client.batch(file, [{"task": "t"}], **unknown_options),
        client.fork(run.id, "Ask", **unknown_options),
        client.schedules.create("never", file, "t", every="1d", **unknown_options),
        run.resume(**unknown_options),
    ):
        with pytest.raises(perdure.Invalid, match=r"budgets.*budget"):
            await attempt
    with pytest.raises(perdure.Invalid, match=r"done"):
        await client.runs(status="done")
    assert not model.calls
