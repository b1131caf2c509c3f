"""Finds damaged blobs, and open requests whose content is damaged or missing."""

import asyncio
from itertools import batched

from perdure.client.runs.listing import list_open_requests
from perdure.client.session import ClientSession
from perdure.storage.blobs import BlobStore
from perdure.storage.cipher import CorruptBlobError, MissingKeyError
from perdure.storage.content_store import CONTENT_PREFIX, verify_content

_MAX_CONCURRENT_READS = 8


async def find_corrupt_blobs(blobs: BlobStore) -> list[str]:
    """Read every blob, and return an error message for each that fails verification."""

    async def check_blob(name: str) -> str | None:
        try:
            data = await blobs.read(name)
            if name.startswith(f"{CONTENT_PREFIX}/"):
                verify_content(name, data)
        except CorruptBlobError as error:
            return str(error)
        except FileNotFoundError, MissingKeyError:  # It was just pruned, or its key was retired.
            pass
        return None

    errors: list[str] = []
    for names in batched(sorted(await blobs.list("")), _MAX_CONCURRENT_READS, strict=False):
        errors += filter(None, await asyncio.gather(*map(check_blob, names)))
    return errors


async def find_damaged_requests(session: ClientSession) -> list[str]:
    """Return an error message for each open request that cannot be answered."""
    return [
        f"{request.run_id}, request {request.id}: {request.content_error}"
        for request in await list_open_requests(session, None, (), include_inputs=True)
        if request.content_error
    ]
