"""Direct access to the Temporal workflows of a run."""


async def get_workflow_handle(client, workflow_id):
    """Return the Temporal handle of `workflow_id`, using the Perdure `client`'s connection."""
    return (await client._session.get_temporal_client()).get_workflow_handle(workflow_id)


async def fetch_history_events(client, workflow_id):
    handle = await get_workflow_handle(client, workflow_id)
    return (await handle.fetch_history()).events
