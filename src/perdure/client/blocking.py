"""`perdure.run`, the synchronous entry point."""

from pathlib import Path
from typing import Unpack

from anyio.from_thread import start_blocking_portal

from perdure.client.client import connect
from perdure.client.models import RunState
from perdure.client.options import StartOptions
from perdure.graph.loading.values import GraphSource


def run(
    graph: GraphSource,
    task: str = "",
    *,
    project: str | Path = ".",
    home: str | Path | None = None,
    **options: Unpack[StartOptions],
) -> RunState:
    """Start a run, and block until it ends or its status is `waiting` or `paused`.

    Args:
        graph: A mapping, a config model, or a file path relative to `project`.
        task: The text that the graph's start nodes receive.
        project: The directory that holds `.env` and `functions/`.
        home: The data directory. By default, `PERDURE_HOME` or `.perdure` in `project`.
        **options: See `StartOptions`.

    Returns:
        The run's state. A failure is reported in its `status`, not raised.

    Raises:
        Invalid: The graph, an option or an attachment is invalid.
        PerdureError: Temporal or storage is unavailable.
    """

    async def start_and_wait() -> RunState:
        async with connect(project, home) as client:
            return await (await client.start(graph, task, **options)).result()

    # The portal has its own thread, so this also works inside an event loop, as in a notebook.
    with start_blocking_portal() as portal:
        return portal.call(start_and_wait)
