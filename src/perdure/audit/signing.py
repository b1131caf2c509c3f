"""The project's Ed25519 key, and its signature over an archive's digest."""

import secrets
from hashlib import sha256
from typing import Self

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from perdure.core.record import Record
from perdure.errors import Invalid
from perdure.storage.blobs import LocalBlobStore
from perdure.storage.home import Home

_KEY_VARIABLE = "PERDURE_AUDIT_KEY"
_KEY_FILE_NAME = "audit-key"
_MIN_KEY_LENGTH = 32


class ArchiveSignature(Record):
    """The content of `signature.json`. Both fields are hexadecimal."""

    public_key: str
    signature: str

    @classmethod
    def sign_digest(cls, digest: str, private_key: Ed25519PrivateKey) -> Self:
        return cls(
            public_key=private_key.public_key().public_bytes_raw().hex(),
            signature=private_key.sign(_build_signed_payload(digest)).hex(),
        )

    @property
    def fingerprint(self) -> str:
        """The SHA-256 of the public key."""
        return sha256(bytes.fromhex(self.public_key)).hexdigest()

    def is_valid_for(self, digest: str) -> bool:
        try:
            public_key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(self.public_key))
            public_key.verify(bytes.fromhex(self.signature), _build_signed_payload(digest))
        except InvalidSignature, ValueError:
            return False
        return True


async def load_signing_key(home: Home) -> Ed25519PrivateKey:
    """Derive the key from `PERDURE_AUDIT_KEY`, or else from a file that is created on first use.

    Raises:
        Invalid: The secret is shorter than `_MIN_KEY_LENGTH`.
    """
    source, secret = _KEY_VARIABLE, home.environment.get(_KEY_VARIABLE, "").strip().encode()
    if not secret:
        home.create()
        blobs = LocalBlobStore(home.path)
        await blobs.create(_KEY_FILE_NAME, secrets.token_hex(32).encode())
        source, secret = str(home.path / _KEY_FILE_NAME), (await blobs.read(_KEY_FILE_NAME)).strip()
    if len(secret) < _MIN_KEY_LENGTH:
        raise Invalid(
            f"{source} needs at least {_MIN_KEY_LENGTH} random characters; "
            "generate them with: openssl rand -hex 32"
        )
    return Ed25519PrivateKey.from_private_bytes(sha256(b"perdure audit key " + secret).digest())


def _build_signed_payload(digest: str) -> bytes:
    return f"perdure audit archive {digest}".encode()
