import pytest

from support.memory_harness import MemoryHarness
from support.memory_services import MemoryServices


@pytest.fixture
def create_harness(tmp_path):
    return lambda store_type, **config: MemoryHarness(tmp_path, store_type, **config)


@pytest.fixture
def services():
    with MemoryServices() as server:
        yield server


@pytest.fixture
def embedding(services):
    url = f"{services.url}/v1"
    return {"provider": "openai", "model": "topics", "base_url": url, "api_key": "${secret:KEY}"}
