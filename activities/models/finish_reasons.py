"""Classifies the finish reason of a response. An unknown reason is a failure."""

from perdure.activities.models.providers.base import Completion

NORMAL_REASONS = frozenset(
    {"stop", "tool_calls", "tool_call", "function_call", "tool_use", "end_turn", "stop_sequence"}
    | {"eos", "eos_token", "end", "complete", "completed"}
)
TOKEN_LIMIT_REASONS = frozenset(
    {"length", "model_length", "max_tokens", "max_output_tokens", "max_completion_tokens"}
    | {"token_limit", "context_length", "model_context_window_exceeded"}
)
_REFUSAL_REASONS = frozenset(
    {"content_filter", "content_filtered", "refusal", "safety", "sensitive", "recitation"}
    | {"guardrail_intervened", "prohibited_content", "blocklist"}
)


def apply_finish_reason(completion: Completion, finish_reason: str) -> None:
    """Set `failure_kind` and `failure_reason` unless the lowercase `finish_reason` is normal."""
    if finish_reason in TOKEN_LIMIT_REASONS:
        completion.failure_kind = "cut"
    elif finish_reason in _REFUSAL_REASONS:
        completion.failure_kind = "refused"
        completion.failure_reason = finish_reason.replace("_", " ")
    elif finish_reason not in NORMAL_REASONS:
        completion.failure_kind = "incomplete"
        completion.failure_reason = f"finish reason '{finish_reason}'"
