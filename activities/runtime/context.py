"""The dependencies of one activity attempt."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any

from perdure.activities.runtime.resources import WorkerResources
from perdure.activities.runtime.secret_resolver import SecretResolver
from perdure.core.messages import Attachment
from perdure.core.paths import resolve_project_path
from perdure.errors import StepError
from perdure.storage.blobs import write_atomically
from perdure.storage.content_store import ContentStore
from perdure.system.directories import create_directory
from perdure.wire.activity_spec import ActivityMetadata, ActivitySpec

type ActivityObserver = Callable[
    [ActivityContext, ActivitySpec[Any, Any, Any], Any, Any, Callable[[], Awaitable[Any]]], Any
]
"""`async (context, spec, settings, request, execute)`, which returns `await execute()`."""


def run_without_observer(
    context: ActivityContext, spec: object, settings: object, request: object, execute: Any
) -> Any:
    return execute()


@dataclass
class ActivityContext:
    """The first argument of every activity: the run, the step and the worker that it runs for."""

    resources: WorkerResources
    metadata: ActivityMetadata
    attempt: int = 1
    """Above 1, an earlier attempt was lost with its worker, and may have had its side effect."""
    observer: ActivityObserver = run_without_observer
    inline_secrets: Mapping[str, str] = field(default_factory=dict)
    """Credentials written literally in the graph. Set it before `environment` is first read."""
    streamed_text: str = ""
    """The partial model response. Heartbeats deliver it to `watch`, outside workflow history."""
    effect_key: str | None = None
    """The effect ledger's key for the request that is being sent. It is the `idempotency_key`."""
    _resolved_secrets: set[str] = field(default_factory=set, repr=False)
    """A field, so that a copy of the context redacts what the original resolved, and vice versa."""

    @property
    def store(self) -> ContentStore:
        return self.resources.home.store

    @cached_property
    def environment(self) -> dict[str, str]:
        """The run's variables. Read credentials here, never from `os.environ`."""
        run_id = self.metadata.run_config.run_id
        return {**self.resources.load_run_environment(run_id), **self.inline_secrets}

    @cached_property
    def secrets(self) -> SecretResolver:
        return SecretResolver(
            self.environment, self._resolved_secrets, self.metadata.run_config.secret_names
        )

    @property
    def project_directory(self) -> Path:
        """The base of relative paths in the graph."""
        return self.resources.project

    @property
    def functions_directory(self) -> Path | None:
        relative_path = self.metadata.run_config.functions
        return self.project_directory / relative_path if relative_path else None

    @cached_property
    def workspace_directory(self) -> Path:
        """The step's workspace. It is created on first access."""
        root = self.resources.home.get_workspace_directory(self.metadata.run_config.run_id)
        directory = root / self.metadata.workspace_subdirectory
        create_directory(directory)
        return directory

    @property
    def idempotency_key(self) -> str:
        """A key that is equal for all attempts of this call, and differs between calls."""
        if self.effect_key:
            return self.effect_key
        parts = (
            self.metadata.run_config.run_id,
            self.metadata.run_config.first_execution_id,
            self.metadata.step,
            self.metadata.key,
        )
        return sha256(repr(parts).encode()).hexdigest()[:32]

    def resolve_path(self, path: str) -> Path:
        """Resolve a `path` from the graph, which may contain references, against the project."""
        return resolve_project_path(self.secrets.resolve(path), self.project_directory)

    async def write_attachments(self, attachments: Iterable[Attachment]) -> None:
        """Copy `attachments` from the store to the workspace. Existing files are not replaced.

        Raises:
            StepError: The path of an attachment is outside the workspace.
        """
        for attachment in attachments:
            path = (self.workspace_directory / attachment.path).resolve()
            if not path.is_relative_to(self.workspace_directory):
                raise StepError(f"the attachment path {attachment.path} leaves the workspace")
            if not path.exists():
                content = await self.store.get(attachment.content)
                await asyncio.to_thread(write_atomically, path, content)
