"""The HTTP client for Google's SDK."""

import json
from collections.abc import AsyncIterator
from contextlib import suppress

import httpx2

from perdure.activities.models.error_codes import parse_error
from perdure.activities.runtime.http_client import NO_PROXY_MOUNTS, restrict_headers_to_origin


def build_http_client(base_url: str) -> httpx2.AsyncClient:
    """Without an explicit HTTP client, the SDK uses aiohttp and adds its own retries."""
    client = httpx2.AsyncClient(
        mounts=NO_PROXY_MOUNTS,
        follow_redirects=True,
        limits=httpx2.Limits(max_connections=1000),
        event_hooks={"response": [_check_response]},
    )
    restrict_headers_to_origin(client, base_url, ["x-goog-api-key"])
    return client


async def _check_response(response: httpx2.Response) -> None:
    """Inside HTTP 200, the SDK recognises only a streamed error that has an integer `code`."""
    if response.status_code != 200:
        return
    if response.request.url.params.get("alt") != "sse":
        _raise_if_error(await response.aread())
        return
    read_chunks = response.aiter_bytes

    async def read_checked_chunks() -> AsyncIterator[bytes]:
        pending = bytearray()
        async for chunk in read_chunks():
            pending += chunk
            if b"\n" in chunk:
                *lines, pending = pending.split(b"\n")
                for line in lines:
                    _raise_if_error(line)
            yield chunk
        _raise_if_error(pending)

    response.aiter_bytes = read_checked_chunks  # type: ignore[method-assign, assignment]


def _raise_if_error(data: bytes | bytearray) -> None:
    """`data` is a JSON body or one line of an event stream."""
    if b'"error"' in data:
        with suppress(ValueError):  # the SDK reports invalid JSON itself
            body = json.loads(data.removeprefix(b"data:"))
            if isinstance(body, dict) and body.get("error"):
                raise parse_error(body["error"])
