"""Computes text embeddings with a model provider or a local model."""

import asyncio
from functools import lru_cache
from importlib import import_module
from itertools import batched
from threading import Lock
from typing import Any

import numpy as np

from perdure.activities.memory.entries import MemoryEntry, Vector, normalize_vector
from perdure.activities.models.embeddings import request_embeddings
from perdure.activities.runtime.context import ActivityContext
from perdure.errors import StepError
from perdure.graph.config.memory import EmbeddingConfig, EmbeddingParams

# OpenAI accepts 300,000 tokens per request, enough for 32 texts of the default `max_length`.
_BATCH_SIZE = 32
_local_model_lock = Lock()


def get_embedding_model_name(embedding: EmbeddingConfig) -> str:
    return (embedding.provider == "local" and embedding.params.model_path) or embedding.model


async def embed_query(
    context: ActivityContext, embedding: EmbeddingConfig | None, text: str
) -> tuple[Vector, str] | None:
    """Return the unit vector of `text` and the model name, or None if `embedding` is None."""
    if not embedding:
        return None
    [vector] = await _embed_texts(context, embedding, [text])
    return vector, get_embedding_model_name(embedding)


async def embed_entries(
    context: ActivityContext, embedding: EmbeddingConfig | None, entries: list[MemoryEntry]
) -> None:
    """Set the vector of each entry in place. Do nothing if `embedding` is None."""
    if embedding and entries:
        vectors = await _embed_texts(context, embedding, [entry.text for entry in entries])
        for entry, vector in zip(entries, vectors, strict=True):
            entry.set_embedding(vector, get_embedding_model_name(embedding))


async def _embed_texts(
    context: ActivityContext, embedding: EmbeddingConfig, texts: list[str]
) -> list[Vector]:
    segments_by_text = [_split_text(text, embedding.params) for text in texts]
    all_segments = [segment for segments in segments_by_text for segment in segments]
    batches = [list(batch) for batch in batched(all_segments, _BATCH_SIZE, strict=False)]
    embed_batches = _embed_with_local_model if embedding.provider == "local" else request_embeddings
    vectors = [
        normalize_vector(values) for values in await embed_batches(context, embedding, batches)
    ]
    valid_vectors = [vector for vector in vectors if vector is not None]
    if not len(valid_vectors) == len(vectors) == len(all_segments):
        raise StepError(f"the embedding model {embedding.model} gave no vector for some texts")
    vector_iterator = iter(valid_vectors)
    return [
        _average_vectors([next(vector_iterator) for _ in segments], embedding.params)
        for segments in segments_by_text
    ]


def _split_text(text: str, params: EmbeddingParams) -> list[str]:
    """Split `text` into segments of `max_length`. Without chunking, return only the first."""
    embed_all_segments = params.use_chunking and params.chunk_strategy in ("average", "weighted")
    offsets = range(0, len(text), params.max_length) if embed_all_segments else [0]
    return [text[offset : offset + params.max_length] for offset in offsets]


def _average_vectors(vectors: list[Vector], params: EmbeddingParams) -> Vector:
    weights = 1 / np.arange(1, len(vectors) + 1) if params.chunk_strategy == "weighted" else None
    average = normalize_vector(np.average(vectors, axis=0, weights=weights))
    return vectors[0] if average is None else average


async def _embed_with_local_model(
    context: ActivityContext, embedding: EmbeddingConfig, batches: list[list[str]]
) -> list[list[float]]:
    name = get_embedding_model_name(embedding)
    source = str(directory) if (directory := context.project_directory / name).is_dir() else name

    def encode_batch(batch: list[str]) -> Any:
        # Tokenizers are not thread-safe. The lock also prevents loading a model twice.
        with _local_model_lock:
            model = _load_local_model(source, embedding.params.device)
            return model.encode(batch, show_progress_bar=False).tolist()

    try:
        return [
            values for batch in batches for values in await asyncio.to_thread(encode_batch, batch)
        ]
    except (OSError, ValueError, RuntimeError) as error:
        raise StepError(f"the local embedding model {name} failed: {error}") from None


@lru_cache(2)
def _load_local_model(source: str, device: str) -> Any:
    return import_module("sentence_transformers").SentenceTransformer(source, device=device)
