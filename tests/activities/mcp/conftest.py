import asyncio

import pytest

from perdure.activities.mcp import connections
from perdure.activities.runtime.context import ActivityContext
from perdure.activities.runtime.resources import WorkerResources
from perdure.storage.home import Home
from perdure.wire.activity_spec import ActivityMetadata
from perdure.wire.run_config import RunConfig


@pytest.fixture
async def create_context(tmp_path):
    def create_context(run_id="run", **environment):
        metadata = ActivityMetadata(
            run_config=RunConfig(run_id=run_id, project="."), node="n", step="n.1", key="k"
        )
        return ActivityContext(
            WorkerResources(Home(tmp_path / "home", {}), tmp_path, environment), metadata
        )

    yield create_context
    for connection in list(connections._open_connections.values()):
        connection.close()
    await asyncio.gather(*connections._connection_tasks)
