"""The operator token, which grants full access to the web UI and the HTTP API.

It persists across server restarts, so that an open browser tab can reconnect.
"""

import secrets
from pathlib import Path
from typing import NamedTuple

from perdure.errors import Invalid
from perdure.storage.blobs import LocalBlobStore
from perdure.storage.home import Home

_TOKEN_VARIABLE = "PERDURE_OPERATOR_TOKEN"
_TOKEN_FILE_NAME = "operator-token"
_MIN_TOKEN_LENGTH = 16


class OperatorToken(NamedTuple):
    text: str
    is_from_settings: bool


async def load_operator_token(project: Path) -> OperatorToken:
    """Return `PERDURE_OPERATOR_TOKEN`, or else the stored token, which is created on first use.

    Raises:
        Invalid: The token is too short or is not printable ASCII.
    """
    home = Home.from_project(project)
    token = configured_token = home.environment.get(_TOKEN_VARIABLE, "").strip()
    if not configured_token:
        home.create()
        blob_store = LocalBlobStore(home.path)
        await blob_store.create(_TOKEN_FILE_NAME, secrets.token_urlsafe(32).encode())
        token = (await blob_store.read(_TOKEN_FILE_NAME)).decode(errors="replace").strip()
    if len(token) < _MIN_TOKEN_LENGTH or not (token.isascii() and token.isprintable()):
        hint = (
            f"change {_TOKEN_VARIABLE}"
            if configured_token
            else f"delete {home.path / _TOKEN_FILE_NAME} to get a new one"
        )
        raise Invalid(
            f"the operator's token needs {_MIN_TOKEN_LENGTH} or more ASCII characters; {hint}"
        )
    return OperatorToken(token, bool(configured_token))
