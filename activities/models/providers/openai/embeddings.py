"""OpenAI's embeddings API."""

import json
from collections.abc import Sequence

import httpx2
import openai

from perdure.activities.models.error_codes import parse_error
from perdure.activities.models.providers.base import EmbeddingResponse, ModelEndpoint, ModelError
from perdure.activities.models.providers.openai.transport import (
    build_auth_headers,
    create_sdk_client,
    translate_error,
)
from perdure.activities.runtime.http_client import NO_PROXY_MOUNTS

_REQUEST_TIMEOUT_SECONDS = 120


class OpenAIEmbeddingClient:
    """The `EmbeddingClient` for OpenAI and compatible servers."""

    def __init__(self, endpoint: ModelEndpoint) -> None:
        self._endpoint = endpoint
        http_client = httpx2.AsyncClient(mounts=NO_PROXY_MOUNTS, follow_redirects=True)
        self._sdk_client = create_sdk_client(endpoint, http_client)

    async def create_embeddings(self, model: str, texts: Sequence[str]) -> EmbeddingResponse:
        try:
            response = await self._sdk_client.embeddings.with_raw_response.create(
                model=model,
                input=list(texts),
                extra_headers=build_auth_headers(self._endpoint, {}),
                timeout=_REQUEST_TIMEOUT_SECONDS,
            )
            body = json.loads(response.content)
            if error := body.get("error"):
                raise parse_error(error)
            items = sorted(response.parse().data, key=lambda item: item.index or 0)
            input_tokens = int((body.get("usage") or {}).get("prompt_tokens") or 0)
            return EmbeddingResponse([item.embedding for item in items], input_tokens)
        except openai.APIError as cause:
            raise translate_error(cause) from cause
        except (ValueError, TypeError, AttributeError) as cause:
            raise ModelError("the reply is not in OpenAI's format", 200) from cause

    async def close(self) -> None:
        await self._sdk_client.close()
