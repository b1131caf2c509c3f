"""The `simple` store, which saves input and output pairs and searches them by similarity."""

import asyncio
from hashlib import sha256

from perdure.activities.memory.base import MemoryBackend, ResolvedMemoryWrite
from perdure.activities.memory.embedding import embed_entries, embed_query
from perdure.activities.memory.entries import MemoryEntry
from perdure.activities.memory.repositories import get_repository
from perdure.activities.memory.scoring import find_nearest_entries, rerank_entries
from perdure.graph.config.memory import MemoryBinding, SimpleMemoryConfig
from perdure.wire.memory import MemoryReadRequest

_MAX_INPUT_CHARACTERS = 400
_MAX_OUTPUT_CHARACTERS = 600


class SimpleMemoryBackend(MemoryBackend):
    config: SimpleMemoryConfig

    async def search_entries(
        self, query: str, binding: MemoryBinding, request: MemoryReadRequest
    ) -> list[MemoryEntry]:
        repository = get_repository(self.context, self.config, self.scope, self.name)
        entries = await repository.read_entries(self.config.max_items, request.as_of)
        if not (entries and query):
            return []
        query_embedding = await embed_query(self.context, self.config.embedding, query)

        def rank_entries() -> list[MemoryEntry]:
            candidates = find_nearest_entries(
                entries, query, query_embedding, 3 * binding.top_k, binding.similarity_threshold
            )
            return rerank_entries(candidates, query, binding.top_k)

        return await asyncio.to_thread(rank_entries)

    async def write_entries(self, writes: list[ResolvedMemoryWrite]) -> None:
        entries = [
            _build_entry(resolved_write) for resolved_write in writes if resolved_write.output_text
        ]
        await embed_entries(self.context, self.config.embedding, entries)
        repository = get_repository(self.context, self.config, self.scope, self.name)
        await repository.add_entries(entries, self.config.max_items)


def _build_entry(resolved_write: ResolvedMemoryWrite) -> MemoryEntry:
    """Truncate input and output separately, so that a long input cannot displace the output."""
    input_text, output_text = (
        " ".join(text.split()) for text in (resolved_write.input_text, resolved_write.output_text)
    )
    input_excerpt = _truncate_middle(input_text, _MAX_INPUT_CHARACTERS)
    output_excerpt = _truncate_middle(output_text, _MAX_OUTPUT_CHARACTERS)
    text = f"Input: {input_excerpt} Output: {output_excerpt}"
    return resolved_write.build_entry(
        text, fingerprint=sha256(f"{input_text}\0{output_text}".encode()).hexdigest()[:32]
    )


def _truncate_middle(text: str, max_length: int) -> str:
    return (
        text
        if len(text) <= max_length
        else f"{text[: max_length * 2 // 3]} … {text[-(max_length // 3) :]}"
    )
