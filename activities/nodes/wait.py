"""Activities that render a wait node's templates, and validate and date an external event."""

import asyncio
from datetime import UTC

from temporalio import activity

from perdure.activities.runtime.context import ActivityContext
from perdure.activities.runtime.registry import register_activity
from perdure.activities.templates import load_template_variables
from perdure.errors import StepError
from perdure.graph.external_events import validate_event_data
from perdure.graph.nodes.wait import Wait
from perdure.wire.activity_spec import EmptyPayload
from perdure.wire.nodes.wait import RENDER_WAIT, RenderedWait, render_wait_templates
from perdure.wire.templates import TemplateScope
from perdure.wire.waits import (
    ACCEPT_EVENT,
    EVENT_SIGNAL,
    GET_SIGNAL_TIME,
    AcceptedEventData,
    AwaitedEvents,
    ExternalEvent,
    SignalPosition,
    SignalTime,
)


@register_activity(RENDER_WAIT)
async def render_wait(context: ActivityContext, config: Wait, scope: TemplateScope) -> RenderedWait:
    variables = await load_template_variables(context, scope)
    return await asyncio.to_thread(render_wait_templates, config, variables)


@register_activity(ACCEPT_EVENT)
async def accept_event(
    context: ActivityContext, awaited_events: AwaitedEvents, event: ExternalEvent
) -> AcceptedEventData:
    """Validate the event's data, and store it if it is long, which bounds the buffer's size."""
    data_json = await context.store.get_text(event.data_json)
    schema_digests = await asyncio.to_thread(validate_event_data, awaited_events.items, data_json)
    return AcceptedEventData(
        data_json=await context.store.put_text(data_json), schema_digests=schema_digests
    )


@register_activity(GET_SIGNAL_TIME)
async def get_event_signal_time(
    context: ActivityContext, _: EmptyPayload, position: SignalPosition
) -> SignalTime:
    """Return when the Temporal server received the `event` signal at `position`."""
    run_id, index = context.metadata.run_config.run_id, 0
    handle = activity.client().get_workflow_handle(run_id, run_id=position.execution_id)
    async for event in handle.fetch_history_events():
        if event.workflow_execution_signaled_event_attributes.signal_name == EVENT_SIGNAL:
            if index == position.index:
                return SignalTime(received_at=event.event_time.ToDatetime(UTC))
            index += 1
    raise StepError(f"the event signal is not in the history of the run {run_id}")
