"""The executor of the http node."""

from perdure.core.messages import Message
from perdure.graph.nodes.http import MAX_RETRY_AFTER_SECONDS, HttpNode
from perdure.wire.activity_spec import ACTIVITY_TIMEOUT_SECONDS
from perdure.wire.nodes.http import SEND_HTTP
from perdure.workflows.nodes.context import StepContext
from perdure.workflows.nodes.effects import run_effect


async def run_http(step: StepContext, config: HttpNode, inputs: list[Message]) -> list[Message]:
    retry = config.retry_policy
    attempt_seconds = config.timeout + max(retry.max_wait_seconds, MAX_RETRY_AFTER_SECONDS)
    return await run_effect(
        step,
        config,
        SEND_HTTP,
        summary=f"http {config.method}",
        timeout_seconds=ACTIVITY_TIMEOUT_SECONDS + retry.attempt_limit * attempt_seconds,
    )
