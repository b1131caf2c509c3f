"""Records which unencrypted blobs predate an encryption key.

Without this record, write access to the storage would suffice to register a person or to change a
workspace, because an unencrypted blob is not authenticated.
"""

import asyncio
import json
import logging
import threading
from contextlib import suppress
from hashlib import sha256
from itertools import batched
from pathlib import Path

from perdure.storage.cipher import Cipher, is_encrypted
lazy from perdure.storage.blobs import BlobStore
lazy from perdure.storage.content_store import CONTENT_PREFIX

INVENTORY_PREFIX = "plaintext-inventory"
_MAX_CONCURRENT_READS = 32
_LOCK_POLL_INTERVAL_SECONDS = 0.02
_logger = logging.getLogger(__name__)


class PlaintextInventory:
    """An encrypted map from blob name to SHA-256, created when a key is first used on a store.

    A marker file in the home records that it exists, so deleting it does not cause a new scan.
    """

    def __init__(self, blobs: BlobStore, cipher: Cipher, home_path: Path, storage_url: str) -> None:
        self._blobs = blobs
        self._cipher = cipher
        storage_id = sha256(storage_url.encode()).hexdigest()[:16]
        self._marker_paths = {
            f"{INVENTORY_PREFIX}/{key_id}": home_path / INVENTORY_PREFIX / f"{storage_id}-{key_id}"
            for key_id in cipher.key_ids
        }
        self._digests: dict[str, str] | None = None
        self._load_lock = threading.Lock()  # Several event loops share a blob store.

    async def ensure_created(self) -> None:
        """Create the inventory of the first key, unless it exists."""
        if self._digests is None and not next(iter(self._marker_paths.values())).exists():
            await self._get_digests()

    async def contains_blob(self, name: str, data: bytes) -> bool:
        """Return whether the unencrypted `data` was stored as `name` before the key was used."""
        return (await self._get_digests()).get(name) in ("", sha256(data).hexdigest())

    async def _get_digests(self) -> dict[str, str]:
        while not self._load_lock.acquire(blocking=False):
            await asyncio.sleep(_LOCK_POLL_INTERVAL_SECONDS)
        try:
            if self._digests is None:
                self._digests = await self._load_or_create()
            return self._digests
        finally:
            self._load_lock.release()

    async def _load_or_create(self) -> dict[str, str]:
        name, *older_names = self._marker_paths
        if (digests := await self._read_inventory(name)) is None:
            for older_name in older_names:  # A key rotation must not admit newer plaintext.
                if (digests := await self._read_inventory(older_name)) is not None:
                    break
            else:
                digests = await self._scan_blobs()
            await self._blobs.create(name, self._cipher.encrypt(json.dumps(digests).encode(), name))
        try:
            self._marker_paths[name].parent.mkdir(exist_ok=True)
            self._marker_paths[name].touch()
        except OSError as error:  # With a bucket, a client needs no home.
            _logger.debug("Cannot create the marker of %s: %s", name, error)
        return digests

    async def _read_inventory(self, name: str) -> dict[str, str] | None:
        """Return None if it was never created. A deleted or unencrypted inventory is empty."""
        try:
            data = await self._blobs.read(name)
        except FileNotFoundError:
            return {} if self._marker_paths[name].exists() else None
        return json.loads(self._cipher.decrypt(data, name)) if is_encrypted(data) else {}

    async def _scan_blobs(self) -> dict[str, str]:
        """Content blobs get an empty digest and are not read: `ContentStore` verifies them."""
        digests = {}

        async def add_blob(name: str) -> None:
            if name.startswith(f"{CONTENT_PREFIX}/"):
                digests[name] = ""
                return
            with suppress(FileNotFoundError):
                if not is_encrypted(data := await self._blobs.read(name)):
                    digests[name] = sha256(data).hexdigest()

        for names in batched(await self._blobs.list(""), _MAX_CONCURRENT_READS, strict=False):
            await asyncio.gather(*map(add_blob, names))
        return digests
