"""The model call of the baseline implementations, using the `openai` package."""

from functools import cache
from typing import Any

from openai import AsyncOpenAI

from benchmarks.replies import Message


@cache
def _get_client() -> AsyncOpenAI:
    return AsyncOpenAI(max_retries=0)


async def request_completion(messages: list[Any]) -> Message:
    completion = await _get_client().chat.completions.create(model="bench", messages=messages)
    return completion.choices[0].message.model_dump(exclude_none=True)
