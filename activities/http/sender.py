"""Sends the request of an http node: retries, redirects and the classification of failures."""

import asyncio
import logging
from contextlib import aclosing
from contextvars import ContextVar
from dataclasses import dataclass
from http import HTTPStatus
from itertools import count
from typing import Any

lazy import httpx2

from perdure.activities.effects import UnknownOutcomeError
from perdure.activities.http.response import build_response_message
from perdure.activities.runtime.context import ActivityContext
from perdure.activities.runtime.http_client import get_origin, parse_retry_after
from perdure.core.messages import Message
from perdure.graph.nodes.http import MAX_RETRY_AFTER_SECONDS, HttpNode
from perdure.wire.failures import CodedStepError, FailureCode

logger = logging.getLogger(__name__)

MAX_REDIRECTS = 10
_MAX_ERROR_BODY_BYTES = 64 * 1024
_MAX_QUOTED_CHARACTERS = 500
_CROSS_ORIGIN_HEADERS = frozenset(
    {"host", "accept", "accept-encoding", "user-agent", "content-type", "content-length"}
)
_IS_SENDING = ContextVar("is_sending", default=False)

# httpx logs each URL, which may contain a credential.
logging.getLogger("httpx2").addFilter(lambda _: not _IS_SENDING.get())


class HttpAttemptError(CodedStepError):
    """One attempt failed. `retry_after_seconds` is None if it must not be retried."""

    def __init__(
        self, message: str, code: FailureCode, retry_after_seconds: float | None = None
    ) -> None:
        super().__init__(message, code)
        self.retry_after_seconds = retry_after_seconds


async def send_http_request(
    context: ActivityContext, config: HttpNode, request: httpx2.Request, summary: str
) -> Message:
    """Send `request` under the node's retry policy.

    Args:
        context: The current activity.
        config: The node's config.
        request: The request, with its credentials.
        summary: Names the request in error messages. It has no credentials.

    Returns:
        The node's output.

    Raises:
        UnknownOutcomeError: The request is an effect, and the server may have processed it.
        CodedStepError: Any other failure.
    """
    retry, client = config.retry_policy, await context.resources.get_http_client()
    backoff_seconds = retry.min_wait_seconds
    for attempt_number in count(1):
        attempt = HttpAttempt(context, config, client)
        try:
            return await attempt.send_request(request)
        except HttpAttemptError as error:
            message, delay_seconds = f"{summary}: {error}", error.retry_after_seconds
            if config.is_effect and (attempt.is_unanswered or attempt.is_accepted):
                raise UnknownOutcomeError(message, error.code) from None
            if (
                delay_seconds is None
                or delay_seconds > MAX_RETRY_AFTER_SECONDS
                or attempt_number >= retry.attempt_limit
            ):
                raise CodedStepError(message, error.code) from None
            logger.info("%s: retrying after %s", context.metadata.step, error.code)
        await asyncio.sleep(max(delay_seconds, backoff_seconds))
        backoff_seconds = min(2 * backoff_seconds, retry.max_wait_seconds)
    raise AssertionError("count() is infinite")


@dataclass
class HttpAttempt:
    """One request with its redirects."""

    context: ActivityContext
    config: HttpNode
    client: httpx2.AsyncClient
    is_unanswered: bool = False
    """A request was written to a connection, and its status has not arrived."""
    is_accepted: bool = False
    """The server has processed the request, so a later failure does not make it safe to repeat."""

    async def send_request(self, request: httpx2.Request) -> Message:
        """Return the node's output. Raises `HttpAttemptError`."""
        request.extensions["trace"] = self._trace_connection
        try:
            async with asyncio.timeout(self.config.timeout):
                with _IS_SENDING.set(True):
                    response, body = await self._follow_redirects(request)
        except TimeoutError:
            message = f"no complete response within the timeout of {self.config.timeout:g} s"
            raise HttpAttemptError(message, FailureCode.TIMEOUT, 0) from None
        except httpx2.RequestError as error:
            message = f"the connection failed ({type(error).__name__}: {error})"
            raise HttpAttemptError(message, FailureCode.STEP_FAILED, 0) from None
        return await build_response_message(self.context, response, body)

    async def _trace_connection(self, event_name: str, details: dict[str, Any]) -> None:
        if event_name.endswith("send_request_headers.started"):
            self.is_unanswered = details["request"].method != b"CONNECT"  # a proxy's tunnel

    async def _follow_redirects(self, request: httpx2.Request) -> tuple[httpx2.Response, bytes]:
        for _ in range(MAX_REDIRECTS + 1):
            async with aclosing(await self.client.send(request, stream=True)) as response:
                self.is_unanswered = False
                self.is_accepted |= response.is_success or response.status_code in (302, 303)
                if response.is_success:
                    return response, await self._read_success_body(response)
                if not response.next_request:
                    raise await self._build_status_error(response)
                request = self._prepare_redirect(response, response.next_request)
        raise HttpAttemptError(f"more than {MAX_REDIRECTS} redirects", FailureCode.HTTP_STATUS)

    async def _read_success_body(self, response: httpx2.Response) -> bytes:
        limit = self.config.max_response_bytes
        if len(body := await _read_body(response, limit)) > limit:
            raise HttpAttemptError(
                f"the response (HTTP {response.status_code}) is larger than "
                f"max_response_bytes, which is {limit:,}",
                FailureCode.STEP_FAILED,
            )
        return body

    def _prepare_redirect(
        self, response: httpx2.Response, redirect: httpx2.Request
    ) -> httpx2.Request:
        prefix = f"HTTP {response.status_code} redirects to {redirect.url.host}"
        if self.config.is_effect and not self.is_accepted and response.status_code == 301:
            message = f"{prefix}, and a client would send GET there; correct the url"
            raise HttpAttemptError(message, FailureCode.HTTP_STATUS)
        if get_origin(redirect.url) != get_origin(response.url):
            content = f"{redirect.url} {redirect.read().decode()}"
            if self.context.secrets.redact(content) != content:
                message = f"{prefix}, another origin, and the URL or the body has a credential"
                raise HttpAttemptError(message, FailureCode.HTTP_STATUS)
            for name in set(redirect.headers) - _CROSS_ORIGIN_HEADERS:
                del redirect.headers[name]
        return redirect

    async def _build_status_error(self, response: httpx2.Response) -> HttpAttemptError:
        status = response.status_code
        body = (await _read_body(response, _MAX_ERROR_BODY_BYTES)).decode(errors="replace")
        excerpt = self.context.secrets.redact(body)[:_MAX_QUOTED_CHARACTERS].strip()
        is_retryable = status in self.config.get_retryable_statuses()
        return HttpAttemptError(
            f"HTTP {status} {response.reason_phrase}" + (f": {excerpt}" if excerpt else ""),
            FailureCode.CREDENTIAL_ERROR
            if status == HTTPStatus.UNAUTHORIZED
            else FailureCode.HTTP_STATUS,
            (parse_retry_after(response.headers) or 0) if is_retryable else None,
        )


async def _read_body(response: httpx2.Response, limit_bytes: int) -> bytes:
    """Read the body, and stop as soon as it exceeds `limit_bytes`."""
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > limit_bytes:
            break
    return bytes(body)
