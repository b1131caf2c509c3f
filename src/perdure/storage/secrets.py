"""Stores the credentials that a graph file contains inline or that `--var` passes.

With the embedded server they are in a file with mode 0600. A cluster's workers read them from the
shared blob store, which the client allows only if it is encrypted.
"""

from contextlib import suppress

from pydantic import TypeAdapter

from perdure.storage.blobs import BlobStore, LocalBlobStore, get_run_prefix
from perdure.storage.home import Home
from perdure.wire.run_config import RunConfig

_SECRETS_ADAPTER = TypeAdapter(dict[str, str])


def _locate_secrets(home: Home, run_config: RunConfig) -> tuple[BlobStore, str]:
    blobs = home.store.blobs if run_config.secret_storage == "store" else LocalBlobStore(home.path)
    return blobs, f"{get_run_prefix(run_config.run_id)}/secrets.json"


async def read_secrets(home: Home, run_config: RunConfig) -> dict[str, str]:
    if run_config.secret_storage:
        blobs, name = _locate_secrets(home, run_config)
        with suppress(FileNotFoundError):
            return _SECRETS_ADAPTER.validate_json(await blobs.read(name))
    return {}


async def save_secrets(home: Home, run_config: RunConfig, values: dict[str, str]) -> None:
    """Merge `values` into the run's stored credentials."""
    blobs, name = _locate_secrets(home, run_config)
    await blobs.write(
        name, _SECRETS_ADAPTER.dump_json({**await read_secrets(home, run_config), **values})
    )
