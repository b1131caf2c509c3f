"""The retry policies for model requests and for the `http` node."""

from collections.abc import Iterator
from typing import Self

from pydantic import NonNegativeFloat, PositiveInt, model_validator

from perdure.graph.config.base import Config, OneOrMany

_TRANSIENT_ERROR_TYPES = (
    "RateLimitError",
    "APITimeoutError",
    "APIConnectionError",
    "ServiceUnavailableError",
    "TimeoutError",
    "InternalServerError",
    "RemoteProtocolError",
    "TransportError",
    "ConnectError",
    "ConnectTimeout",
    "ReadError",
    "ReadTimeout",
)
_TRANSIENT_ERROR_SUBSTRINGS = (
    "rate limit",
    "temporarily unavailable",
    "timeout",
    "server disconnected",
    "connection reset",
)


class BackoffConfig(Config):
    """The number of attempts, and the delay between them."""

    enabled: bool = True
    max_attempts: PositiveInt = 5
    """Maximum number of attempts, including the first."""
    min_wait_seconds: NonNegativeFloat = 1.0
    max_wait_seconds: NonNegativeFloat = 6.0
    """Maximum delay between attempts. A server's `Retry-After` header may exceed it."""

    @model_validator(mode="after")
    def _check_wait_range(self) -> Self:
        if self.min_wait_seconds > self.max_wait_seconds:
            raise ValueError("min_wait_seconds is above max_wait_seconds; raise max_wait_seconds")
        return self

    @property
    def attempt_limit(self) -> int:
        return self.max_attempts if self.enabled else 1


class HttpRetryConfig(BackoffConfig):
    """Retry policy of an `http` node."""

    max_attempts: PositiveInt = 3
    """Maximum number of attempts, including the first."""
    retry_on_status_codes: OneOrMany[int] | None = None
    """By default 408, 425, 429 and 503, and for an idempotent request also 500, 502 and 504."""


class RetryConfig(BackoffConfig):
    """Retry policy of each model call. An error that matches any `retry_on` list is retried."""

    non_retry_exception_types: OneOrMany[str] = ()
    """Exception classes that are never retried. Takes precedence over the `retry_on` lists."""
    retry_on_exception_types: OneOrMany[str] = _TRANSIENT_ERROR_TYPES
    """Exception class names, with or without their module. Subclasses also match."""
    retry_on_status_codes: OneOrMany[int] = (408, 409, 425, 429, 500, 502, 503, 504)
    retry_on_error_substrings: OneOrMany[str] = _TRANSIENT_ERROR_SUBSTRINGS
    """Case-insensitive substrings of the error message."""

    def is_retryable(self, error: BaseException, status: int | None, error_message: str) -> bool:
        """Whether to retry after `error`, given the HTTP `status` and the `error_message`."""
        type_names = {
            name.lower()
            for cause in _iterate_causes(error)
            for base in type(cause).__mro__
            for name in (base.__name__, f"{base.__module__}.{base.__name__}")
        }
        if any(name.lower() in type_names for name in self.non_retry_exception_types):
            return False
        if status in self.retry_on_status_codes:
            return True
        substrings = self.retry_on_error_substrings
        if substrings == _TRANSIENT_ERROR_SUBSTRINGS and status and 400 <= status < 500:
            substrings = ()  # "unknown parameter: timeout" is not a transient error
        return any(name.lower() in type_names for name in self.retry_on_exception_types) or any(
            substring.lower() in error_message.lower() for substring in substrings if substring
        )


def _iterate_causes(error: BaseException) -> Iterator[BaseException]:
    yield error
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    for cause in filter(None, (error.__cause__, *members)):
        yield from _iterate_causes(cause)
