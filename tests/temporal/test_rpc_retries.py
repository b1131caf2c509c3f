"""Retries of calls to Temporal."""

from unittest.mock import AsyncMock

import pytest
from temporalio.service import RPCError, RPCStatusCode
from tenacity import wait_none

from perdure.temporal.rpc import retry_transient_rpc

retry_without_delay = retry_transient_rpc.retry_with(wait=wait_none())


async def test_a_transient_error_is_retried():
    call = AsyncMock(side_effect=[RPCError("down", RPCStatusCode.UNAVAILABLE, b""), "result"])
    assert await retry_transient_rpc(lambda: call()) == "result"


@pytest.mark.parametrize(
    ("status", "expected_attempts"), [(RPCStatusCode.NOT_FOUND, 1), (RPCStatusCode.UNAVAILABLE, 30)]
)
async def test_the_last_error_is_raised(status, expected_attempts):
    call = AsyncMock(side_effect=RPCError("failed", status, b""))
    with pytest.raises(RPCError, match="failed"):
        await retry_without_delay(call)
    assert call.await_count == expected_attempts
