"""Config of a graph's memory stores and of an agent's bindings to them."""

from collections.abc import Mapping
from typing import Literal, Self

from pydantic import (
    Field,
    PositiveInt,
    SerializeAsAny,
    ValidationInfo,
    model_validator,
)

from perdure.core.extras import require_extra
from perdure.graph.config.base import Config, Encoding, NonBlankStr, OneOrMany, get_load_context
from perdure.graph.config.tagged_union import ConfigClass, TaggedUnion
from perdure.graph.providers import EMBEDDING_PROVIDER_NAMES

MemoryStage = Literal["pre_gen_thinking", "gen", "post_gen_thinking", "finished"]


class EmbeddingParams(Config):
    max_length: PositiveInt = 8191
    """Maximum number of characters of one text that are sent to the model."""
    use_chunking: bool = False
    """Embed a longer text in chunks and combine the vectors, instead of truncating it."""
    chunk_strategy: str = "average"
    """`average`, or `weighted` to favor earlier chunks. Any other value uses the first chunk."""
    model_path: str | None = None
    """For the `local` provider: a directory or a model name. The default is `model`."""
    device: str = "cpu"


class EmbeddingConfig(Config):
    provider: Literal[*EMBEDDING_PROVIDER_NAMES, "local"]  # type: ignore[valid-type]
    model: NonBlankStr
    api_key: str | None = None
    base_url: str | None = None
    params: EmbeddingParams = Field(default_factory=EmbeddingParams)

    @model_validator(mode="after")
    def _check_extra_installed(self, info: ValidationInfo) -> Self:
        if self.provider == "local" and get_load_context(info):
            require_extra("embeddings", "a local embedding model")
        return self


class StoreConfig(Config):
    """The `config` of a store."""


class WritableStoreConfig(StoreConfig):
    memory_path: str | None = None
    """A JSON file that runs share. Without it, or with `auto`, each run has its own memory."""
    max_items: PositiveInt = 1000
    """Maximum number of entries. The oldest are removed first."""

    @property
    def shared_path(self) -> str | None:
        return None if self.memory_path == "auto" else self.memory_path


class SimpleMemoryConfig(WritableStoreConfig):
    """Stores each input with its response, and retrieves the most similar entries."""

    embedding: EmbeddingConfig | None = None
    """The embedding model. Without one, entries are ranked by word overlap."""


class BlackboardConfig(WritableStoreConfig):
    """Stores each response, and retrieves the most recent entries."""


class FileSource(Config):
    path: NonBlankStr
    """A text file, or a directory of text files."""
    file_types: OneOrMany[str] = ()
    """Suffixes such as `.md`. The default is every text file."""
    recursive: bool = True
    encoding: Encoding = "utf-8"


class FileMemoryConfig(StoreConfig):
    """A read-only store that retrieves passages from your files."""

    file_sources: OneOrMany[FileSource] = Field(min_length=1)
    index_path: str | None = None
    """A JSON file that caches the embeddings between runs."""
    memory_path: str | None = None
    """An alias of `index_path`."""
    embedding: EmbeddingConfig | None = None
    """The embedding model. Without one, passages are ranked by word overlap."""


class Mem0Config(StoreConfig):
    """The hosted Mem0 service."""

    api_key: NonBlankStr
    org_id: str | None = None
    project_id: str | None = None
    user_id: str | None = None
    agent_id: str | None = None
    """If neither this nor `user_id` is set, it defaults to the agent's `role`."""
    host: str = "https://api.mem0.ai"


class MemoryStore(TaggedUnion):
    """An entry of `graph.memory`."""

    name: NonBlankStr
    config: SerializeAsAny[StoreConfig]

    @classmethod
    def get_config_models(cls) -> Mapping[str, ConfigClass]:
        return {
            "simple": SimpleMemoryConfig,
            "file": FileMemoryConfig,
            "blackboard": BlackboardConfig,
            "mem0": Mem0Config,
        }


class MemoryBinding(Config):
    """An entry of an agent's `memories`."""

    name: NonBlankStr
    """The name of a store in the same graph's `memory`."""
    top_k: PositiveInt = 3
    """Maximum number of entries to retrieve."""
    similarity_threshold: float = -1
    read: bool = True
    write: bool = True
    retrieve_stage: OneOrMany[MemoryStage] = ()
    """The stages at which the store is read. The default is every stage."""

    def is_read_at_stage(self, stage: MemoryStage) -> bool:
        return self.read and stage != "finished" and stage in (self.retrieve_stage or (stage,))
