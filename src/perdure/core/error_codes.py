"""The codes that error messages carry, and that `error` conditions list."""

from typing import Literal, get_args

ErrorCode = Literal[
    "timeout",
    "http_status",
    "model_error",
    "schema_mismatch",
    "context_overflow",
    "function_error",
    "expression_error",
    "rejected",
    "step_failed",
]
ERROR_CODES: tuple[ErrorCode, ...] = get_args(ErrorCode)
