"""The `blackboard` store, which returns the newest outputs regardless of the query."""

from hashlib import sha256

from perdure.activities.memory.base import MemoryBackend, ResolvedMemoryWrite
from perdure.activities.memory.entries import MemoryEntry
from perdure.activities.memory.repositories import get_repository
from perdure.graph.config.memory import BlackboardConfig, MemoryBinding
from perdure.storage.memories import read_root_execution_id
from perdure.wire.memory import MemoryReadRequest


class BlackboardMemoryBackend(MemoryBackend):
    config: BlackboardConfig

    async def search_entries(
        self, query: str, binding: MemoryBinding, request: MemoryReadRequest
    ) -> list[MemoryEntry]:
        repository = get_repository(self.context, self.config, self.scope, self.name)
        newest_entries = await repository.read_entries(
            min(binding.top_k, self.config.max_items), request.as_of
        )
        return newest_entries[::-1]

    async def write_entries(self, writes: list[ResolvedMemoryWrite]) -> None:
        run_config = self.context.metadata.run_config
        execution_id = run_config.first_execution_id
        # A run forked inside a map writes for inherited units, which the source run may already
        # have written. Fingerprints from the root execution id deduplicate those entries.
        if self.config.shared_path and any(
            resolved_write.write.step != self.context.metadata.step for resolved_write in writes
        ):
            execution_id = await read_root_execution_id(
                self.context.store, run_config.run_id, execution_id
            )

        def build_entry(resolved_write: ResolvedMemoryWrite) -> MemoryEntry:
            fingerprint_parts = (
                execution_id,
                self.scope,
                self.name,
                resolved_write.write.step,
                resolved_write.output_text,
            )
            fingerprint = sha256(repr(fingerprint_parts).encode()).hexdigest()[:32]
            return resolved_write.build_entry(resolved_write.output_text, fingerprint=fingerprint)

        entries = [
            build_entry(resolved_write) for resolved_write in writes if resolved_write.output_text
        ]
        repository = get_repository(self.context, self.config, self.scope, self.name)
        await repository.add_entries(entries, self.config.max_items)
