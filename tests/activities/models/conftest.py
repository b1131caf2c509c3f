import pytest

from support.agent_harness import AgentHarness
from support.model import FakeModel


@pytest.fixture
async def harness(tmp_path):
    with FakeModel() as model:
        yield (harness := AgentHarness(tmp_path, model))
        await harness.create_context().resources.close()


@pytest.fixture(params=["chat", "responses", "gemini"])
def protocol(request, harness):
    """Configure `harness` for each model protocol."""
    harness.model.responses = request.param == "responses"
    harness.provider = "gemini" if request.param == "gemini" else "openai"
    return request.param
