"""Connects to the configured Temporal cluster, or else to the home's embedded server."""

from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from temporalio.client import Client
from temporalio.envconfig import ClientConfig
from temporalio.runtime import LoggingConfig, Runtime, TelemetryConfig
from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_fixed

from perdure.errors import UnavailableError
from perdure.storage.home import Home
from perdure.worker.embedded.port_reservation import reserve_ports
from perdure.worker.embedded.server import EmbeddedServer
from perdure.worker.embedded.worker_pool import WorkerPool

_MAX_CONNECT_ATTEMPTS = 5


class _ConnectError(UnavailableError):
    """`Client.connect` failed, or the embedded server's ports cannot be reserved."""


@dataclass(frozen=True)
class TemporalConnection:
    """A connected client, with the task queue of the project."""

    client: Client
    task_queue: str
    ui_url: str | None
    """The URL of Temporal UI, if it is known."""
    server: EmbeddedServer | None = None

    async def get_codec_port(self) -> int | None:
        """Return the port on which the embedded server's UI expects the codec endpoint."""
        if not self.server:
            return None
        _, _, codec_port, *_ = await self.server.wait_for_ports()
        return codec_port


def load_cluster_settings(home: Home) -> dict[str, Any] | None:
    """Read the `TEMPORAL_*` variables and Temporal's configuration file.

    Returns:
        Keyword arguments for `Client.connect`, or None if no address is configured.

    Raises:
        UnavailableError: The settings are invalid or cannot be read.
    """
    environment = {
        name: value for name, value in home.environment.items() if name.startswith("TEMPORAL_")
    }
    try:
        settings = ClientConfig.load_client_connect_config(
            environment.get("TEMPORAL_PROFILE"), override_env_vars=environment
        )
    except (RuntimeError, ValueError, OSError) as error:
        raise UnavailableError(f"Temporal's settings cannot be read: {error}") from None
    return dict(settings) if settings.get("target_host") else None


@asynccontextmanager
async def open_connection(
    home: Home, project: Path, on_progress: Callable[[str], None], **options: Any
) -> AsyncIterator[TemporalConnection]:
    """Connect to Temporal. An embedded server keeps running until the context exits.

    Args:
        home: The home, whose environment selects the cluster.
        project: The project directory, which selects the task queue on an embedded server.
        on_progress: Called with a message for the user before the server is downloaded.
        options: Additional keyword arguments for `Client.connect`.

    Raises:
        UnavailableError: Temporal cannot be reached or started.
    """
    if settings := load_cluster_settings(home):
        task_queue = home.environment.get("PERDURE_TASK_QUEUE") or "perdure"
        client = await _connect_client({**settings, **options})
        yield TemporalConnection(client, task_queue, home.environment.get("PERDURE_TEMPORAL_UI"))
        return
    server = EmbeddedServer(home, on_progress)
    async with server.keep_running():
        with ExitStack() as port_reservations:
            yield await _connect_to_embedded_server(
                server, WorkerPool(home, project).task_queue, options, port_reservations
            )


# The server may be killed just after it became ready; its supervisor then restarts it.
@retry(
    retry=retry_if_exception_type(_ConnectError),
    stop=stop_after_attempt(_MAX_CONNECT_ATTEMPTS),
    wait=wait_fixed(0.3),
    reraise=True,
)
async def _connect_to_embedded_server(
    server: EmbeddedServer, task_queue: str, options: dict[str, Any], port_reservations: ExitStack
) -> TemporalConnection:
    grpc_port, ui_port, *_ = ports = await server.wait_for_ports()
    if server.files.has_reserved_ports():
        try:
            port_reservations.enter_context(reserve_ports(*ports))
        except OSError as error:
            raise _ConnectError(
                f"cannot reserve the embedded server's ports {ports} ({error.strerror}); another "
                "user may have bound one. Run `perdure stop`, then repeat the command"
            ) from None
    client = await _connect_client({"target_host": f"127.0.0.1:{grpc_port}", **options})
    return TemporalConnection(client, task_queue, f"http://127.0.0.1:{ui_port}", server)


@cache
def _get_error_only_runtime() -> Runtime:
    """Return a runtime that logs only errors. The default one warns about each retried call."""
    return Runtime(telemetry=TelemetryConfig(logging=LoggingConfig(filter="error")))


async def _connect_client(settings: dict[str, Any]) -> Client:
    try:
        return await Client.connect(**settings, runtime=_get_error_only_runtime())
    except (RuntimeError, ValueError) as error:
        cause = "connection refused" if "refused" in str(error) else str(error)[:300]
        raise _ConnectError(
            f"Temporal at {settings['target_host']} does not answer ({cause}); check "
            "TEMPORAL_ADDRESS and the TLS settings, or unset it to use the embedded server"
        ) from None
