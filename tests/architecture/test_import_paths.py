"""Every `module:name` string that refers to a higher layer can be imported."""

from inspect import iscoroutinefunction
from pkgutil import resolve_name
from typing import get_protocol_members

import pytest

from perdure.activities import memory
from perdure.activities.memory.base import MemoryBackend
from perdure.activities.models.providers.base import EmbeddingClient, ModelClient
from perdure.functions.catalog import load_catalog
from perdure.graph.providers import PROVIDERS
from perdure.graph.registry import get_registered_types


def test_node_executors_resolve():
    node_types = get_registered_types("node").values()
    traits = ("executor_path", "inherited_executor_path")
    paths = [getattr(node_type, trait, None) for node_type in node_types for trait in traits]
    executors = [resolve_name(path) for path in paths if path]
    assert executors
    assert all(map(iscoroutinefunction, executors))


@pytest.mark.parametrize("spec", PROVIDERS.values(), ids=list(PROVIDERS))
def test_provider_clients_resolve_and_implement_their_protocol(spec):
    assert resolve_name(spec.sdk_module)
    assert get_protocol_members(ModelClient) <= set(dir(resolve_name(spec.client_path)))
    if spec.embedding_client_path:
        client_class = resolve_name(spec.embedding_client_path)
        assert get_protocol_members(EmbeddingClient) <= set(dir(client_class))


def test_builtin_functions_resolve(tmp_path):
    catalog = load_catalog(None, {}, tmp_path)
    assert catalog.tools
    assert catalog.processors
    for entry in (*catalog.tools.values(), *catalog.processors.values()):
        assert callable(entry.function), entry.name


@pytest.mark.parametrize("path", memory._BACKEND_PATHS.values())
def test_memory_backends_resolve(path):
    assert issubclass(resolve_name(f"{memory.__name__}.{path}"), MemoryBackend)
