"""Startup, sharing and shutdown of the embedded Temporal server."""

import asyncio
import json
import shutil
import stat

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest

import perdure
from support.graphs import agent, chain, human
from support.project import wait_until_sync

RUN_ARGUMENTS = ("run", "graph.yaml", "--task", "t")


def test_commands_share_one_server_that_stops_when_idle_and_survives_a_project_move(
    isolated_project, tmp_path
):
    project, home = isolated_project, isolated_project.directory / ".perdure"
    project.write_file(chain(agent("A"), human("H")))
    commands = [
        project.spawn_command(*RUN_ARGUMENTS, "--id", run_id, "--json")
        for run_id in ("x", "x", "y")
    ]
    assert [json.loads(process.communicate()[0])["status"] for process in commands] == [
        "waiting"
    ] * 3
    assert len(project.list_processes("start-dev")) == 1
    assert {run["run_id"] for run in project.run_json_command("list")["runs"]} == {"x", "y"}
    assert stat.S_IMODE(home.stat().st_mode) == 0o700

    async def fetch_retention_days():
        async with perdure.connect() as client:
            service = (await client._session.get_temporal_client()).workflow_service
            response = await service.describe_namespace(
                DescribeNamespaceRequest(namespace="default")
            )
            return response.config.workflow_execution_retention_ttl.ToTimedelta().days

    assert asyncio.run(fetch_retention_days()) == 3650
    wait_until_sync(lambda: not project.list_processes())
    project.directory = shutil.move(project.directory, tmp_path / "moved é")
    assert project.run_json_command("answer", "x", "--text", "días")["output"] == "días"


def test_a_new_server_indexes_all_search_attributes(isolated_project):
    isolated_project.write_file(chain(human("H")))
    run_id = isolated_project.run_json_command(*RUN_ARGUMENTS)["run_id"]

    async def list_matching_run_ids():
        async with perdure.connect() as client:
            query = "PerdureStatus='waiting' AND PerdureAwaiting='anyone' AND TaskQueue!='other'"
            return [
                run.id
                async for run in (await client._session.get_temporal_client()).list_workflows(query)
            ]

    wait_until_sync(lambda: asyncio.run(list_matching_run_ids()) == [run_id])
