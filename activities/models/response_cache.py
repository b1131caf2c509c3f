"""Implements `--reuse`: finds the response to an identical request in an earlier run."""

from hashlib import sha256

from cachetools import LRUCache
from pydantic_core import to_json

from perdure.activities.models.providers.base import (
    Completion,
    MediaFile,
    ModelEndpoint,
    ProviderRequest,
)
from perdure.activities.runtime.context import ActivityContext
from perdure.core.messages import Blob, MessageBundle
from perdure.wire.nodes.agent import TurnMetadata
from perdure.wire.response_cache import ResponseCache

_TRANSPORT_PARAMS = ("extra_headers", "extra_query")
_loaded_caches: LRUCache[Blob, ResponseCache] = LRUCache(8)


def compute_request_digest(endpoint: ModelEndpoint, request: ProviderRequest) -> str:
    """Hash everything that determines a response, except the base URL and the API key."""
    params = sorted(item for item in request.params.items() if item[0] not in _TRANSPORT_PARAMS)
    tools = [(tool.name, tool.description, tool.parameters) for tool in request.tools]
    turns = [
        (
            turn.role,
            turn.text,
            turn.detail.calls,
            [sha256(media.data).hexdigest() for media in turn.media],
        )
        for turn in request.turns
    ]
    parts = (
        endpoint.provider,
        request.model,
        request.system_prompt,
        turns,
        tools,
        params,
        request.output_schema,
    )
    return sha256(to_json(parts)).hexdigest()[:32]


async def find_cached_completion(context: ActivityContext, digest: str) -> Completion | None:
    """Return the cached response to the request with `digest`, or None."""
    if not (cache_blob := context.metadata.run_config.response_cache):
        return None
    if cache_blob not in _loaded_caches:
        _loaded_caches[cache_blob] = await context.store.get_record(cache_blob, ResponseCache)
    if not (responses_by_step := _loaded_caches[cache_blob].by_request.get(digest)):
        return None
    # The steps of a majority vote send equal requests; each must get its own response.
    response = (
        responses_by_step.get(context.metadata.step) or next(iter(responses_by_step.values()))
    )[-1]
    detail = TurnMetadata()
    if response.turn:
        turn = (await context.store.get_record(response.turn, MessageBundle)).recent[-1]
        detail = TurnMetadata.model_validate(turn.metadata)
    return Completion(
        text=await context.store.get_text(response.text),
        tool_calls=list(detail.calls),
        provider_data=detail.native,
        media=[
            MediaFile(
                attachment.name, attachment.mime_type, await context.store.get(attachment.content)
            )
            for attachment in response.attachments
        ],
    )
