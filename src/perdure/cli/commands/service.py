"""`perdure service` and `perdure stop`."""

from collections.abc import Awaitable, Callable

import typer

from perdure.cli import options, output
from perdure.cli.app import app, run_with_client
lazy from perdure.cli.formatting import format_timestamp
lazy from perdure.client.admin.service import ServiceClient
lazy from perdure.client.client import Perdure

_EXAMPLE = "Example: perdure service install"
service_app = typer.Typer(
    help="Keep timers and schedules firing after a reboot.", epilog=_EXAMPLE, no_args_is_help=True
)
app.add_typer(service_app, name="service")


@service_app.command("install", epilog=_EXAMPLE)
def install_service(json: options.JsonOption = False) -> None:
    """Install a systemd user unit or a launchd agent for this project."""
    _run_service_action(lambda service: service.install())
    output.print_progress("After a reboot, runs read their credentials from .env.")


@service_app.command("uninstall", epilog="Example: perdure service uninstall")
def uninstall_service(json: options.JsonOption = False) -> None:
    """Remove this project's service."""
    _run_service_action(lambda service: service.uninstall())


@service_app.command("status", epilog="Example: perdure service status")
def print_service_status(json: options.JsonOption = False) -> None:
    """Show whether the service is installed, and when the worker next starts."""
    _run_service_action(lambda service: None)


@service_app.command("start", epilog="Example: perdure service start")
def start_service(json: options.JsonOption = False) -> None:
    """Continue open runs, timers and schedules after a reboot or `perdure stop`."""
    _run_service_action(lambda service: service.start())


@app.command("stop", epilog="Example: perdure stop")
def stop_processes(json: options.JsonOption = False) -> None:
    """Stop the embedded server and its workers, after the calls in flight."""
    run_with_client(lambda client: client.service.stop())
    output.print_result(
        {"stopped": True}, "Stopped. `perdure service start` continues runs, timers and schedules."
    )


def _run_service_action(action: Callable[[ServiceClient], Awaitable[None] | None]) -> None:
    async def run_action(client: Perdure) -> None:
        if awaitable := action(client.service):
            await awaitable
        status = client.service.get_status()
        worker_state = "running" if status.worker_running else "not running"
        if status.next_wakeup:
            worker_state = f"starts at {format_timestamp(status.next_wakeup)}"
        service_state = f"installed in {status.file}" if status.installed else "not installed"
        output.print_result(dict(status), f"Service: {service_state}\nWorker: {worker_state}")

    run_with_client(run_action)
