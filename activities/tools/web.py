"""Tools that search and read the web through the Serper and Jina Reader APIs."""

import asyncio
import json
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

import httpx2
from pydantic import PositiveInt

from perdure.activities.runtime.context import ActivityContext
from perdure.activities.runtime.http_client import create_http_client
from perdure.activities.runtime.secret_resolver import SecretResolver
from perdure.functions import tool

REQUEST_TIMEOUT_SECONDS = 120.0
_MAX_RESPONSE_BYTES = 2 * 2**20
_MAX_EXCERPT_CHARACTERS = 300
_MAX_ATTEMPTS = 4
_MAX_RETRY_DELAY_SECONDS = 60


@tool(read_only=True)
async def web_search(
    query: str,
    page: PositiveInt = 1,
    language: str = "en",
    country: str = "us",
    *,
    _activity_context: ActivityContext,
) -> str:
    """Search the web, and return the results as Markdown."""
    api_key = _activity_context.environment.get("SERPER_DEV_API_KEY", "").strip()
    endpoint = _activity_context.environment.get("PERDURE_SEARCH_URL")
    if not api_key and not endpoint:
        raise ValueError("web search is not set up; the operator must set SERPER_DEV_API_KEY")
    body = await _fetch_with_retries(
        _activity_context.secrets,
        "POST",
        endpoint or "https://google.serper.dev/search",
        headers={"X-API-KEY": api_key} if api_key else {},
        json={"q": query, "page": page, "hl": language, "gl": country},
    )
    search_response = json.loads(body) if body.lstrip().startswith("{") else None
    if search_response is None or (
        "organic" not in search_response
        and ("message" in search_response or "error" in search_response)
    ):
        excerpt = _redact_and_truncate(_activity_context.secrets, body)
        raise RuntimeError(f"the search service gave no results but said: {excerpt}")
    return "\n\n".join(_format_search_sections(search_response)) or "Nothing was found."


@tool(read_only=True)
async def read_webpage_content(url: str, *, _activity_context: ActivityContext) -> str:
    """Return the text of a web page."""
    page_url = url.strip() if "://" in url else f"https://{url.strip()}"
    if urlsplit(page_url).scheme not in ("http", "https") or not urlsplit(page_url).hostname:
        raise ValueError(f"{url} is not an http or https address")
    reader_url = _activity_context.environment.get("PERDURE_READER_URL") or "https://r.jina.ai"
    api_key = _activity_context.environment.get("JINA_API_KEY", "").strip().removeprefix("Bearer ")
    # Escaping `..` prevents path traversal out of the reader's base path.
    request_url = f"{reader_url.rstrip('/')}/{page_url.replace('/..', '/%2E%2E')}"
    headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
    return await _fetch_with_retries(_activity_context.secrets, "GET", request_url, headers=headers)


def _redact_and_truncate(resolver: SecretResolver, text: str) -> str:
    """Redact before truncating, because a truncated credential would not be recognized."""
    return resolver.redact(text)[:_MAX_EXCERPT_CHARACTERS]


async def _fetch_with_retries(
    resolver: SecretResolver, method: str, url: str, **request_options: Any
) -> str:
    """Return the response body. Retry on HTTP 429, which is frequent without a reader API key."""
    async with await create_http_client(timeout=None) as client:
        for attempt in range(1, _MAX_ATTEMPTS + 1):
            response, text = await _send_request(client, method, url, request_options)
            if response.status_code != 429 or attempt == _MAX_ATTEMPTS:
                break
            retry_after = response.headers.get("retry-after", "")
            delay_seconds = int(retry_after) if retry_after.isdecimal() else 10 * attempt
            await asyncio.sleep(min(delay_seconds, _MAX_RETRY_DELAY_SECONDS))
    if not response.is_success:
        excerpt = _redact_and_truncate(resolver, text)
        raise RuntimeError(f"{response.url.host} answered {response.status_code}: {excerpt}")
    return text


async def _send_request(
    client: httpx2.AsyncClient, method: str, url: str, request_options: dict[str, Any]
) -> tuple[httpx2.Response, str]:
    """Return the response and its decoded body, truncated to `_MAX_RESPONSE_BYTES`."""
    body = bytearray()
    try:
        async with (
            asyncio.timeout(REQUEST_TIMEOUT_SECONDS),
            client.stream(method, url, **request_options) as response,
        ):
            async for chunk in response.aiter_bytes():
                body += chunk
                if len(body) > _MAX_RESPONSE_BYTES:
                    body[_MAX_RESPONSE_BYTES:] = b"\n[The rest was left out.]"
                    break
    except (TimeoutError, httpx2.TransportError) as error:
        cause = str(error) or "the connection was closed"
        if isinstance(error, TimeoutError):
            cause = f"no answer within {REQUEST_TIMEOUT_SECONDS:g} seconds"
        raise ConnectionError(f"{urlsplit(url).hostname} could not be reached: {cause}") from None
    return response, body.decode(response.encoding or "utf-8", errors="replace")


def _format_search_sections(search_response: dict[str, Any]) -> Iterator[str]:
    if knowledge_graph := search_response.get("knowledgeGraph"):
        attribute_lines = [
            f"- {name}: {value}"
            for name, value in (knowledge_graph.get("attributes") or {}).items()
        ]
        yield "\n".join(
            [
                f"## {knowledge_graph.get('title', '')}",
                knowledge_graph.get("description", ""),
                *attribute_lines,
            ]
        )
    for key, heading in (("organic", "Results"), ("peopleAlsoAsk", "Related questions")):
        if items := search_response.get(key):
            yield f"## {heading}"
            for number, item in enumerate(items, 1):
                label = item.get("question") or item.get("title", "")
                yield f"{number}. [{label}]({item.get('link', '')})\n   {item.get('snippet', '')}"
    if related_searches := search_response.get("relatedSearches"):
        yield "\n".join(
            ["## Related searches", *(f"- {item.get('query')}" for item in related_searches)]
        )
