"""Polls an open run: its snapshot, and the model replies in its activities' heartbeats."""

import asyncio
import logging
import time
from collections.abc import Callable, Container
from typing import Any

from temporalio.client import WorkflowFailureError
from temporalio.service import RPCError

from perdure.client.runs.pending_activities import (
    find_unpolled_activity,
    iterate_pending_activities,
)
from perdure.client.runs.state import RunDescription, describe_run, get_stall_reason
from perdure.client.session import ClientSession
from perdure.graph.nodes.activity import RESERVED_ACTIVITY_PREFIX
from perdure.wire.runs import RunSnapshot

logger = logging.getLogger(__name__)

_STALL_CHECK_INTERVAL_SECONDS = 3
_MIN_RUN_AGE_SECONDS = 0.01  # a younger run has not updated its snapshot yet
_BACKOFF_FACTOR = 1.3
_MAX_POLL_INTERVAL_SECONDS = 0.5
_MAX_POLLS_PER_SECOND = 25  # shared by all the runs that one client follows


async def wait_for_snapshot(
    session: ClientSession,
    run_id: str,
    predicate: Callable[[RunSnapshot], bool],
    interval_seconds: float,
    started_at: float,
) -> RunDescription:
    """Poll a run's memo with exponential backoff, and immediately when its workflow closes.

    Args:
        session: The client's session. Its `on_progress` gets any stall reason.
        run_id: The run to poll.
        predicate: The condition to wait for.
        interval_seconds: The initial polling interval.
        started_at: The `time.monotonic()` at which this client started the run, or `-inf`.

    Returns:
        The first description whose snapshot satisfies `predicate`.
    """
    close_task = asyncio.create_task(_wait_for_close(session, run_id))
    seconds_since_stall_check, reported_reason = 0.0, None

    async def wait_for_next_poll() -> None:
        min_interval_seconds = session.follower_count / _MAX_POLLS_PER_SECOND
        await asyncio.wait([close_task], timeout=max(interval_seconds, min_interval_seconds))

    session.follower_count += 1
    try:
        if time.monotonic() - started_at < _MIN_RUN_AGE_SECONDS:
            await wait_for_next_poll()
        while not predicate((description := await describe_run(session, run_id)).snapshot):
            session.check_workers()
            is_check_due = seconds_since_stall_check > _STALL_CHECK_INTERVAL_SECONDS
            if is_check_due:
                stall_reason = await (
                    find_unpolled_activity(session, run_id)
                    if session.worker_pool
                    else get_stall_reason(session, description)
                )
                if stall_reason and stall_reason != reported_reason:
                    session.on_progress(f"Waiting: {stall_reason}")
                seconds_since_stall_check, reported_reason = 0, stall_reason
            await wait_for_next_poll()
            if close_task.done():
                close_task = asyncio.create_task(_wait_for_close(session, run_id, interval_seconds))
            seconds_since_stall_check += interval_seconds
            interval_seconds = min(interval_seconds * _BACKOFF_FACTOR, _MAX_POLL_INTERVAL_SECONDS)
        return description
    finally:
        session.follower_count -= 1
        close_task.cancel()


async def _wait_for_close(session: ClientSession, run_id: str, delay_seconds: float = 0) -> None:
    await asyncio.sleep(delay_seconds)
    try:
        await (await session.get_temporal_client()).get_workflow_handle(run_id).result()
    except WorkflowFailureError:
        pass  # the next snapshot reports the failure
    except RPCError as error:
        logger.info("run %s: the long poll for the workflow result failed: %s", run_id, error)


async def read_streaming_output(
    session: ClientSession, run_id: str, hidden_nodes: Container[str]
) -> dict[str, tuple[int, str]]:
    """Implement `Run.get_streaming_output`, for the run's workflow and its nearest descendants."""
    client = await session.get_temporal_client()
    heartbeats: dict[str, dict[str, Any]] = {}
    async for activity in iterate_pending_activities(session, run_id):
        if not activity.activity_type.name.startswith(RESERVED_ACTIVITY_PREFIX):
            continue  # The heartbeats of a user's activity have their own format.
        details = await client.data_converter.decode(activity.heartbeat_details.payloads)
        heartbeats |= {heartbeat["step"]: heartbeat for heartbeat in details}
    return {
        step_id: (heartbeat["length"], heartbeat["tail"])
        for step_id, heartbeat in heartbeats.items()
        if heartbeat["length"] and heartbeat["node"] not in hidden_nodes
    }
