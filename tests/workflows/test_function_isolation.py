"""Crashes of user functions and of workers, in runs."""

from copy import replace

import pytest
from temporalio.testing import ActivityEnvironment

from perdure.activities.runtime.context import ActivityContext
from perdure.activities.runtime.deduplication import MAX_RESTARTS, run_deduplicated
from perdure.activities.runtime.resources import WorkerResources
from perdure.errors import StepError
from perdure.storage.home import Home
from perdure.wire.activity_spec import ActivityMetadata, EmptyPayload
from perdure.wire.run_config import RunConfig
from support.agents import build_function_tooling, script_tool_calls
from support.graphs import agent, chain, edge, graph, node
from support.project import wait_until

FUNCTION = """
import asyncio, os
from pathlib import Path
from perdure.functions import tool

@tool(at_most_once={at_most_once})
async def send(text="", _context=None):
    log = Path(__file__).parents[2] / "calls.txt"
    is_first_call = not log.exists()
    with log.open("a") as file:
        print(_context["idempotency_key"] if _context else "key", file=file)
    if is_first_call:
        {failure}
    return "sent" if _context else True
"""


def write_function(project, subdirectory, failure="os._exit(9)", at_most_once=False):
    source = FUNCTION.format(failure=failure, at_most_once=at_most_once)
    project.write_file(source, f"functions/{subdirectory}/sender.py")


def read_call_keys(project):
    return (project.directory / "calls.txt").read_text().splitlines()


async def test_a_crashed_tool_pauses_its_step_and_is_not_retried(run_graph, project, model):
    write_function(project, "function_calling")
    model.reply = script_tool_calls([("send", {})])
    run, state = await run_graph(chain(agent("A", tooling=build_function_tooling("send"))))
    assert (state.status, state.error, len(read_call_keys(project))) == (
        "paused",
        "A.1: the function 'send' in sender.py crashed: its process exited with code 9",
        1,
    )
    await run.resume()
    assert ((await run.result()).output, len(model.calls)) == ("sent", 2)


async def test_a_tool_that_raises_cancelled_error_runs_once(run_graph, project, model):
    write_function(project, "function_calling", "raise asyncio.CancelledError")
    model.reply = script_tool_calls([("send", {})])
    _, state = await run_graph(chain(agent("A", tooling=build_function_tooling("send"))))
    assert "raised CancelledError" in state.output
    assert len(read_call_keys(project)) == 1


@pytest.mark.parametrize(
    ("rule", "choice", "expected_outputs", "expected_call_count"),
    [
        ("process", "repeat", ["sent"], 2),
        ("process", "done", ["task"], 1),
        ("process", "skip", [], 1),
        ("condition", "done", ["task"], 1),
        ("condition", "skip", [], 1),
    ],
)
async def test_an_at_most_once_edge_function_is_repeated_only_on_request(
    run_graph, project, rule, choice, expected_outputs, expected_call_count
):
    write_function(project, "edge_processor" if rule == "process" else "edge", at_most_once=True)
    edges = [edge("A", "B", **{rule: {"type": "function", "config": {"name": "send"}}})]
    run, state = await run_graph(graph([node("A", "passthrough"), node("B", "passthrough")], edges))
    assert "the function 'send' in sender.py crashed" in state.error
    await run.resume()

    async def list_requests():
        return (await run.state()).requests

    await wait_until(list_requests)
    await run.answer(choice=choice)
    await run.result()
    steps = [step for step in await run.steps() if step.node == "B"]
    assert [output.text for step in steps for output in step.outputs] == expected_outputs
    keys = read_call_keys(project)
    assert keys == keys[:1] * expected_call_count


async def test_an_activity_is_restarted_a_limited_number_of_times(tmp_path):
    run_config = RunConfig(run_id="run", project=str(tmp_path))
    metadata = ActivityMetadata(run_config=run_config, node="A", step="A.1", key="call")
    resources = WorkerResources(Home.from_project(tmp_path, ".perdure"), tmp_path)
    resources.home.path.mkdir()
    executions = []

    async def lose_worker():
        executions.append(environment.info.attempt)
        raise ConnectionAbortedError

    environment = ActivityEnvironment()
    # The gaps are attempts that reached no worker, which do not count.
    attempts = range(1, 10 * (MAX_RESTARTS + 2), 10)
    for attempt in attempts:
        environment.info = replace(environment.info, attempt=attempt)
        context = ActivityContext(resources, metadata, attempt)
        with pytest.raises(StepError if attempt == attempts[-1] else ConnectionAbortedError):
            await environment.run(run_deduplicated, context, EmptyPayload, lose_worker)
    assert executions == list(attempts[:-1])
