import sys
from copy import replace

import pytest

from perdure.activities.sandbox.backends import detect_sandbox
from support.tool_harness import ToolHarness

SANDBOX_BACKENDS = ["bubblewrap", "landlock"] if sys.platform == "linux" else ["seatbelt"]


@pytest.fixture
def tool_harness(tmp_path):
    return ToolHarness(tmp_path)


async def select_sandbox(backend, harness):
    """Configure `harness` for `backend` (None disables the sandbox). Skip if it is unavailable."""
    harness.environment["PERDURE_SANDBOX"] = backend or ""
    harness.run_config = replace(harness.run_config, sandbox=bool(backend))
    if backend and (reason := (await detect_sandbox(harness.environment)).unavailable_reason):
        pytest.skip(reason)
    return harness


@pytest.fixture(params=SANDBOX_BACKENDS)
async def sandboxed_harness(request, tool_harness):
    """`tool_harness` with each sandbox backend of this platform."""
    return await select_sandbox(request.param, tool_harness)


@pytest.fixture(params=[*SANDBOX_BACKENDS, None])
async def any_sandbox_harness(request, tool_harness):
    """`tool_harness` with each sandbox backend, and with the sandbox disabled."""
    return await select_sandbox(request.param, tool_harness)
