"""Starts and stops the embedded server's processes, and registers them for reboots."""

import os
import sys
from datetime import UTC, datetime
from hashlib import sha256

from perdure.client.session import ClientSession
from perdure.core.record import Record
from perdure.errors import Invalid
from perdure.storage.cipher import ENCRYPTION_KEY_VARIABLE
from perdure.storage.dotenv import read_dotenv
from perdure.system import user_service
from perdure.worker.embedded.server import get_minimal_environment
from perdure.worker.embedded.shutdown import stop_home_processes
from perdure.worker.embedded.supervisor import ServerFiles
from perdure.worker.embedded.wakeup import list_sleepers
from perdure.worker.embedded.worker_pool import WorkerPool


class ServiceStatus(Record):
    """Whether a project's timers will fire, now and after a reboot."""

    installed: bool
    file: str
    """The path of the systemd unit or launchd agent."""
    worker_running: bool
    next_wakeup: datetime | None
    """When the sleeper starts a worker. None if a worker is running or there is no sleeper."""


class ServiceClient:
    """Manages the background processes of the embedded server. Get it from `Perdure.service`.

    Each method raises `Invalid` if a cluster is configured.
    """

    def __init__(self, session: ClientSession) -> None:
        self._session = session

    async def start(self) -> None:
        """Start the project's worker, which continues open runs and schedules the next wakeup."""
        pool = self._get_pool()
        if ServerFiles(pool.home.path / "temporal").database.exists():
            await self._session.ensure_project_worker(pool.name)
            await pool.wait_until_ready()

    async def stop(self) -> None:
        """Stop every worker, sleeper and server of the home, after the running activities.

        Raises:
            UnavailableError: A client, including this one, is connected to the server.
        """
        await stop_home_processes(self._get_pool().home)

    def install(self) -> None:
        """Register `perdure service start` to run after each reboot. No credential is written.

        Raises:
            Invalid: The storage settings are not in `.env`, so the service could not open the home.
            UnavailableError: The service manager is missing or failed.
        """
        service, dotenv = self._build_service(), read_dotenv(self._get_pool().project)
        for name in (ENCRYPTION_KEY_VARIABLE, "PERDURE_STORAGE"):
            if os.environ.get(name) and os.environ[name] != dotenv.get(name):
                raise Invalid(f"the service cannot read {name} from this shell; set it in .env")
        if warning := user_service.install_service(service):
            self._session.on_progress(warning)

    def uninstall(self) -> None:
        """Remove the service. Running processes are not affected."""
        user_service.uninstall_service(self._build_service())

    def get_status(self) -> ServiceStatus:
        """Return the status, without starting any Perdure process."""
        pool, service = self._get_pool(), self._build_service()
        has_worker = bool(pool.list_worker_files())
        wake_times = [sleeper.wake_at for sleeper in list_sleepers(pool.directory).values()]
        return ServiceStatus(
            installed=user_service.is_service_enabled(service),
            file=str(service.path),
            worker_running=has_worker,
            next_wakeup=datetime.fromtimestamp(min(wake_times), UTC)
            if wake_times and not has_worker
            else None,
        )

    def _get_pool(self) -> WorkerPool:
        if not self._session.worker_pool:
            raise Invalid(
                "this applies only to the embedded server, and a Temporal address is configured; "
                "on a cluster, manage `perdure worker` yourself"
            )
        return self._session.worker_pool

    def _build_service(self) -> user_service.UserService:
        pool, command = self._get_pool(), (sys.executable, "-P", "-m", "perdure")
        digest = sha256(os.fsencode(f"{pool.project}\0{pool.home.path}")).hexdigest()[:10]
        environment = get_minimal_environment() | {"PERDURE_HOME": str(pool.home.path)}
        environment.pop("TMPDIR", None)  # It may not outlive this login session.
        return user_service.build_user_service(
            user_service.ServiceDefinition(
                name=f"perdure-{digest}",
                directory=pool.project,
                start_command=(*command, "service", "start"),
                stop_command=(*command, "stop"),
                environment=environment,
            )
        )
