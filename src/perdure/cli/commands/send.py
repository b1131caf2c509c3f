"""`perdure send`."""

from typing import Annotated

import typer

from perdure.cli import options
from perdure.cli.app import app, run_with_client
lazy from perdure.cli.follow import follow_run
lazy from perdure.client.client import Perdure


@app.command("send", epilog="""Example: perdure send RUN paid --data '{"amount": 120}'""")
def send_event(
    run_id: options.RunIdArgument,
    event: Annotated[str, typer.Argument(metavar="EVENT", help="The `event` of a wait node.")],
    data: Annotated[
        str | None, typer.Option(metavar="JSON", help="The event's data; - reads standard input.")
    ] = None,
    key: Annotated[str | None, typer.Option(help="Selects the wait with this `key`.")] = None,
    id: Annotated[str | None, typer.Option(help="An event with a repeated id is ignored.")] = None,
    detach: options.DetachOption = False,
    json: options.JsonOption = False,
) -> int:
    """Send an event to a run, then follow the run."""
    data_json = None if data is None else options.read_text_argument(data)

    async def send_and_follow(client: Perdure) -> int:
        run = client.run(run_id)
        await run.send(event, data_json=data_json, key=key, id=id)
        return await follow_run(client, run, detach=detach)

    return run_with_client(send_and_follow)
