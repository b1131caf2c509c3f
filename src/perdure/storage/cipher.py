"""Encryption at rest. AES-SIV is deterministic, so equal content is still deduplicated."""

import hmac
from collections.abc import Mapping, Sequence
from typing import Self

lazy from cryptography.exceptions import InvalidTag
lazy from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from perdure.errors import Invalid, UnavailableError

ENCRYPTION_KEY_VARIABLE = "PERDURE_ENCRYPTION_KEY"
_MIN_KEY_LENGTH = 32
_MAGIC_PREFIX = b"\x89perdure-siv-1\n"
_KEY_ID_BYTES = 8


class CorruptBlobError(UnavailableError):
    """Stored data does not match its hash, or is not authenticated by the encryption key."""


class MissingKeyError(UnavailableError):
    """Stored data is encrypted with a key that is not configured."""


class Cipher:
    """Encrypts with the first key and decrypts with any key. Without keys, data is unchanged."""

    def __init__(self, keys: Sequence[str] = ()) -> None:
        self._keys = {
            _derive_key(key, b"id")[:_KEY_ID_BYTES]: _derive_key(key, b"aes-256-siv")
            for key in keys
        }

    @classmethod
    def from_environment(cls, environment: Mapping[str, str]) -> Self:
        """Read the keys in `PERDURE_ENCRYPTION_KEY`. Raises `Invalid` if one is too short."""
        if not (setting := environment.get(ENCRYPTION_KEY_VARIABLE)):
            return cls()
        keys = [key.strip() for key in setting.split(",")]
        if any(len(key) < _MIN_KEY_LENGTH for key in keys):
            raise Invalid(
                f"each key in {ENCRYPTION_KEY_VARIABLE} needs at least {_MIN_KEY_LENGTH} random "
                "characters; make one with: openssl rand -hex 32"
            )
        return cls(keys)

    @property
    def is_enabled(self) -> bool:
        return bool(self._keys)

    @property
    def key_ids(self) -> list[str]:
        return [key_id.hex() for key_id in self._keys]

    def encrypt(self, data: bytes, label: str = "") -> bytes:
        """Encrypt `data`. `label` is associated data, so ciphertexts cannot be swapped."""
        if not self._keys:
            return data
        key_id, key = next(iter(self._keys.items()))
        # Older OpenSSL releases reject an empty plaintext, hence the extra byte.
        ciphertext = AESSIV(key).encrypt(b"\0" + data, [_MAGIC_PREFIX + label.encode()])
        return _MAGIC_PREFIX + key_id + ciphertext

    def decrypt(self, data: bytes, label: str = "") -> bytes:
        """Decrypt `data`. Unencrypted data is returned unchanged.

        Raises:
            MissingKeyError: The key is missing.
            CorruptBlobError: `label` differs, or `data` is corrupt.
        """
        if not is_encrypted(data):
            return data
        header_length = len(_MAGIC_PREFIX) + _KEY_ID_BYTES
        if (key := self._keys.get(data[len(_MAGIC_PREFIX) : header_length])) is None:
            raise MissingKeyError(
                f"stored data is encrypted with a key that is not in {ENCRYPTION_KEY_VARIABLE}; "
                "give every command and worker the same keys"
            )
        try:
            return AESSIV(key).decrypt(data[header_length:], [_MAGIC_PREFIX + label.encode()])[1:]
        except InvalidTag:
            raise CorruptBlobError(f"encrypted {label or 'data'} was damaged or altered") from None


def is_encrypted(data: bytes) -> bool:
    return data.startswith(_MAGIC_PREFIX)


def _derive_key(key: str, purpose: bytes) -> bytes:
    return hmac.digest(key.encode(), b"perdure " + purpose, "sha512")
