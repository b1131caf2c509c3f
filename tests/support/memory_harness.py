"""A harness that calls the memory activities without Temporal."""

import re
from copy import replace
from datetime import UTC, datetime
from itertools import count

from perdure.activities import memory
from perdure.activities.runtime.context import ActivityContext
from perdure.activities.runtime.resources import WorkerResources
from perdure.core.messages import Message, MessageBundle
from perdure.graph.config.memory import MemoryBinding, MemoryStore
from perdure.storage.home import Home
from perdure.wire.activity_spec import ActivityMetadata
from perdure.wire.memory import MemoryReadRequest, MemoryStores, MemoryWrite, MemoryWriteRequest
from perdure.wire.run_config import RunConfig


class MemoryHarness:
    """Calls the memory activities on one store, named `notes`."""

    step_counter = count()

    def __init__(self, project_directory, store_type, run_id="run", scope="", **config):
        metadata = ActivityMetadata(
            run_config=RunConfig(run_id=run_id, project="."), node="A", step="A.1", key="k"
        )
        resources = WorkerResources(
            Home(project_directory / ".perdure", {}), project_directory, {"KEY": "the-secret-key"}
        )
        self.context, self.scope = ActivityContext(resources, metadata), scope
        self.stores = MemoryStores(
            stores=[MemoryStore(name="notes", type=store_type, config=config)]
        )

    def build_write_request(self, *pairs):
        writes = [
            MemoryWrite(
                store="notes",
                step=f"A.{next(self.step_counter)}",
                inputs=MessageBundle(recent=[Message(text=question)]),
                output=Message(text=answer, source="A"),
                agent="a poet",
            )
            for question, answer in pairs
        ]
        return MemoryWriteRequest(scope=self.scope, timestamp=datetime.now(UTC), writes=writes)

    async def send_write_request(self, write_request):
        await memory.write_memory(self.context, self.stores, write_request)

    async def write_entries(self, *pairs):
        await self.send_write_request(self.build_write_request(*pairs))

    async def read_prompt_block(self, query="anything", as_of=None, **binding_options):
        request = MemoryReadRequest(
            scope=self.scope,
            bindings=[MemoryBinding(name="notes", **binding_options)],
            inputs=MessageBundle(recent=[Message(text=query)]),
            agent="a poet",
            as_of=as_of,
        )
        result = await memory.read_memory(self.context, self.stores, request)
        return await self.context.store.get_text(result.text)

    async def read_entries(self, *args, **binding_options):
        return re.findall(
            r"^\d+\. (.*)", await self.read_prompt_block(*args, **binding_options), re.MULTILINE
        )

    def restart_worker(self):
        """Discard the in-memory caches, as a new worker process would."""
        self.context = ActivityContext(replace(self.context.resources), self.context.metadata)
