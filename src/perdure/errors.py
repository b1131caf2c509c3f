"""Errors whose message is written for the user and is printed without a traceback."""


class PerdureError(Exception):
    """The base class of Perdure's errors. The message states the cause and the remedy."""


class Invalid(PerdureError):
    """A file, option or answer failed validation. Nothing was run or changed."""


class UnavailableError(PerdureError):
    """Temporal, a worker or storage cannot be reached."""


class WorkerDrainingError(PerdureError):
    """An activity stopped waiting because its worker is shutting down. Another one retries it."""


class StepError(PerdureError):
    """A step failed for a cause that the user can fix. The run pauses with this message."""

    failure_code = "step_failed"
    """A value of `FailureCode`, which the packages below `wire` cannot import."""


class RunFailedError(PerdureError):
    """The run failed permanently and cannot be resumed."""
