import asyncio
import threading

from support.graphs import agent, chain, map_graph, subgraph
from support.project import TIMEOUT_SECONDS, wait_until


async def test_cancel_closes_the_orphaned_children_of_a_terminated_run(client, project, model):
    release_response = threading.Event()
    model.reply = lambda call: release_response.wait(TIMEOUT_SECONDS) and "late"
    graph_file = project.write_file(map_graph(subgraph("Team", chain(agent("A"), agent("B")))))
    run = await client.start(graph_file, "a b")
    same_prefix_run = await client.start(graph_file, "c", id=f"{run.id}-2")
    temporal = await client._session.get_temporal_client()

    async def list_open_children():
        executions = temporal.list_workflows("ExecutionStatus='Running'")
        return [
            execution.id async for execution in executions if execution.id.startswith(f"{run.id}/")
        ]

    async def are_all_children_listed():
        return len(model.calls) == 3 and len(await list_open_children()) == 5  # with the guard

    await wait_until(are_all_children_listed)
    await temporal.get_workflow_handle(run.id).terminate()
    assert "terminated" in (await run.cancel()).error
    assert "Team.1" in [step.id for step in await run.steps()]
    release_response.set()

    assert (await asyncio.wait_for(same_prefix_run.result(), TIMEOUT_SECONDS)).status == "completed"
    assert (await list_open_children(), len(model.calls)) == ([], 4)
