"""Workers with separate home directories and one blob store, for workspace tests."""

from contextlib import asynccontextmanager

from perdure.activities.runtime.context import ActivityContext
from perdure.activities.runtime.resources import WorkerResources
from perdure.activities.workspace_sync import sync_workspace
from perdure.storage.home import Home
from perdure.wire.activity_spec import ActivityMetadata
from perdure.wire.run_config import RunConfig


class WorkspaceWorker:
    def __init__(self, directory, environment):
        self.home = Home(directory, environment)
        self.first_execution_id = "first"
        self.workspace = self.home.get_workspace_directory("run")
        self.restart()

    def restart(self):
        self.resources = WorkerResources(self.home, self.home.path)

    @asynccontextmanager
    async def run_step(self, name, run_id="run", directory="", needs_lease=True):
        metadata = ActivityMetadata(
            run_config=RunConfig(run_id=run_id, first_execution_id=self.first_execution_id),
            node="n",
            step=name,
            key="k",
            workspace_subdirectory=directory,
        )
        context = ActivityContext(self.resources, metadata)
        async with sync_workspace(context, needs_lease=needs_lease):
            yield context.workspace_directory

    async def write_files(self, name, **files):
        async with self.run_step(name) as workspace:
            for path, text in files.items():
                (workspace / path).write_text(text)

    async def read_files(self, run_id="run"):
        async with self.run_step("read", run_id) as workspace:
            paths = (path for path in workspace.rglob("*") if path.is_file())
            return {str(path.relative_to(workspace)): path.read_text() for path in paths}


def create_worker_pair(tmp_path, environment):
    (tmp_path / "shared").mkdir()
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "store").symlink_to(tmp_path / "shared")
    return WorkspaceWorker(tmp_path / "a", environment), WorkspaceWorker(
        tmp_path / "b", environment
    )
