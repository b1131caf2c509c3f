"""Temporal's terminate and reset operations on a run and on its child workflows."""

import asyncio
import threading
from uuid import uuid4

import pytest
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest

from support.graphs import agent, chain, human, map_graph, node, subgraph
from support.project import TIMEOUT_SECONDS, wait_until
from support.workflow_limits import override_workflow_limits

REVIEWED_TEAM = subgraph("Team", chain(agent("A"), human("First"), human("Second")))


@pytest.fixture
async def temporal(client):
    return await client._session.get_temporal_client()


@pytest.fixture(params=[False, True], ids=["first execution", "after continue-as-new"])
def continue_as_new(request, monkeypatch, temporal):
    """An async function that makes a waiting run continue as new, in one of the two variants."""

    async def continue_as_new(run):
        if request.param:
            handle = temporal.get_workflow_handle(run.id)
            execution_id = (await handle.describe()).run_id
            while (await handle.describe()).run_id == execution_id:
                await run.resume()
            await wait_for_status(run, "waiting")

    if request.param:
        override_workflow_limits(monkeypatch, max_history_events=90)
    return continue_as_new


async def wait_for_status(run, status, request_count=None):
    def is_reached(snapshot):
        return snapshot.status == status and request_count in (None, len(snapshot.requests))

    return await asyncio.wait_for(run.result(until=is_reached), TIMEOUT_SECONDS)


async def list_open_children(temporal, run):
    query = f"WorkflowId STARTS_WITH '{run.id}/' AND ExecutionStatus='Running'"
    return [execution.id async for execution in temporal.list_workflows(query)]


async def wait_until_children_closed(temporal, run):
    async def are_children_closed():
        return not await list_open_children(temporal, run)

    await wait_until(are_children_closed)


async def answer_until_completed(run):
    while (state := await asyncio.wait_for(run.result(), TIMEOUT_SECONDS)).requests:
        await run.answer("ok", request=state.requests[0].id)
    assert state.status == "completed", state.error
    return state


async def test_resume_redoes_a_terminated_unit(
    continue_as_new, run_graph, temporal, model, tmp_path
):
    run, _ = await run_graph(map_graph(REVIEWED_TEAM), "a b")
    state = await wait_for_status(run, "waiting", request_count=2)
    # The replacement asks this question again, although the run has closed its request id.
    await run.answer("ok", request=min(request.id for request in state.requests))
    await wait_for_status(run, "waiting", request_count=2)
    await continue_as_new(run)
    unit_id = f"{run.id}/" + min(request.id for request in state.requests).rpartition("/")[0]

    await temporal.get_workflow_handle(unit_id).terminate()

    state = await wait_for_status(run, "paused", request_count=1)
    assert state.error == f"Team.1: the workflow {unit_id} was terminated"
    await run.resume()
    await wait_for_status(run, "waiting", request_count=2)
    await answer_until_completed(run)
    assert len(model.calls) == 3
    await wait_until_children_closed(temporal, run)
    assert (await run.audit(tmp_path / "audit.zip")).run_status == "completed"


@pytest.mark.parametrize("on_failure", ["pause", "fail"])
async def test_terminated_subgraph_fails_its_step_and_keeps_its_usage(
    run_graph, temporal, on_failure
):
    run, _ = await run_graph(chain(REVIEWED_TEAM), on_failure=on_failure)
    [child_id] = (await temporal.get_workflow_handle(run.id).query("progress", 0))["children"]

    await temporal.get_workflow_handle(child_id).terminate()

    state = await wait_for_status(run, "paused" if on_failure == "pause" else "failed")
    assert state.error == f"Team.1: the workflow {child_id} was terminated"
    assert state.usage.calls == 1
    if on_failure == "pause":
        await run.resume()
        assert (await answer_until_completed(run)).usage.calls == 2


async def test_terminating_a_waiting_run_closes_its_descendants(
    continue_as_new, run_graph, temporal
):
    run, _ = await run_graph(map_graph(REVIEWED_TEAM), "a b")
    await continue_as_new(run)
    await wait_until(lambda: list_open_children(temporal, run))

    await temporal.get_workflow_handle(run.id).terminate()

    await wait_until_children_closed(temporal, run)


async def test_children_of_a_terminated_run_make_no_further_call(
    client, project, run_graph, temporal, model
):
    release_response = threading.Event()
    model.reply = lambda call: release_response.wait(TIMEOUT_SECONDS) and "late"
    graph = map_graph(subgraph("Team", chain(agent("A"), agent("B"))))
    run = await client.start(project.write_file(graph), "a b c")
    await wait_until(lambda: len(model.calls) == 3)
    await wait_until(lambda: list_open_children(temporal, run))

    await temporal.get_workflow_handle(run.id).terminate()

    await wait_until_children_closed(temporal, run)
    release_response.set()
    _, state = await run_graph(chain(agent("Later")))
    assert (state.status, len(model.calls)) == ("completed", 4)


async def test_reset_to_the_first_workflow_task_restarts_the_run(
    continue_as_new, run_graph, temporal, tmp_path
):
    script = "```python\nopen('log.txt', 'a').write('x')\nprint(open('log.txt').read())\n```"
    graph = chain(node("Append", "python"), subgraph("Team", chain(human("Review"))))
    run, _ = await run_graph(graph, script, sandbox=False)
    handle = temporal.get_workflow_handle(run.id)
    first_execution_id = (await handle.describe()).raw_info.first_run_id
    [first_output] = [step.outputs[0].text for step in await run.steps("Append")]
    await continue_as_new(run)
    [child_id] = (await handle.query("progress", 0))["children"]
    old_child = await temporal.get_workflow_handle(child_id).describe()

    await temporal.workflow_service.reset_workflow_execution(
        ResetWorkflowExecutionRequest(
            namespace=temporal.namespace,
            workflow_execution=WorkflowExecution(workflow_id=run.id, run_id=first_execution_id),
            workflow_task_finish_event_id=4,
            request_id=str(uuid4()),
        )
    )

    await answer_until_completed(run)
    old_handle = temporal.get_workflow_handle(child_id, run_id=old_child.run_id)
    assert (await old_handle.describe()).status.name == "TERMINATED"
    assert [step.outputs[0].text for step in await run.steps("Append")] == [first_output]
    await wait_until_children_closed(temporal, run)
    assert (await run.audit(tmp_path / "audit.zip")).run_status == "completed"
