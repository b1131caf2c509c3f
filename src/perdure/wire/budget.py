"""The messages with which a model call reserves and settles a part of the run's budget."""

from typing import Annotated

from perdure.core.record import Record, stored_as
from perdure.wire.usage import Usage

BUDGET_HELD_ERROR_TYPE = "BudgetHeld"
"""The error type of a temporary rejection. If calls in flight caused it, the error's detail is the
`ReservationRequest` of the oldest one."""
type AttemptId = tuple[int, int]
"""A call's resume count, and Temporal's attempt number since the last resume."""


class CallerActivity(Record):
    """Temporal's ids of the activity that makes a model call."""

    workflow: str
    run: str
    activity: str


class ReservationRequest(Record):
    """The `reserve` update: a model call that is about to start."""

    key: str
    attempt: AttemptId = (0, 1)
    caller: CallerActivity | None = None
    input_tokens: int
    output_limit: int | None = None
    input_price: float = 0
    """US dollars per token, like `output_price`."""
    output_price: float = 0
    truncated_limit: int = 0
    """The reserved output limit that truncated the previous response to this request."""


class ReservationGrant(Record):
    output_limit: int | None = None
    """Set if the response must be limited to fewer tokens than requested."""
    default_output_limit: int | None = None
    """The reserved output tokens, if the request has no limit and the budget restricts output."""


class ReservationSettlement(Record):
    """The `settle` signal."""

    key: str
    attempt: AttemptId = (0, 1)
    usage: Usage = Usage()
    is_lost: Annotated[bool, stored_as("lost")] = False
    """The call was aborted or its worker died. It may be billed, so its reservation is charged."""
