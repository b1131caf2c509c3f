"""Builds agent tooling, scripts tool calls and inspects a run's history."""

from support.model import ModelReply


def build_function_tooling(*tools, **options):
    """Build an agent's `tooling`. Each item of `tools` is a name or a complete entry."""
    entries = [{"name": tool} if isinstance(tool, str) else tool for tool in tools]
    return [{"type": "function", "config": {"tools": entries}, **options}]


def script_tool_calls(*rounds, then=None):
    """Build a `reply` that calls each of `rounds`, then returns `then` or the joined results."""

    def reply(call):
        result_count = len(call.results)
        for calls in rounds:
            if result_count <= 0:
                return ModelReply(calls=calls)
            result_count -= len(calls)
        return then or "|".join(call.results)

    return reply


async def get_event_details(run, kind):
    steps = await run.steps()
    return [event.detail for step in steps for event in step.notes if event.kind == kind]


async def fetch_history(run):
    handle = (await run._session.get_temporal_client()).get_workflow_handle(run.id)
    return await handle.fetch_history()


async def list_scheduled_activities(run):
    """Return the names of the non-local activities that the run scheduled."""
    scheduled = (
        event.activity_task_scheduled_event_attributes
        for event in (await fetch_history(run)).events
    )
    return [
        attributes.activity_type.name.removeprefix("perdure.")
        for attributes in scheduled
        if attributes.ByteSize()
    ]
