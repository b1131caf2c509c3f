"""The mock model's replies, computed from the request.

A reply is a digest, such as `#1f0c9a2e`, of the agent's name and of every digest in its input.
A lost, stale or misrouted message therefore changes all later replies, in any implementation.
"""

import json
import random
import re
from dataclasses import asdict, dataclass
from hashlib import blake2s
from typing import Any
from uuid import uuid4

# Not a `type` statement: Temporal's payload converter reads this alias in activity signatures.
Message = dict[str, Any]

DIGEST_PATTERN = re.compile(r"#[0-9a-f]{8}")


@dataclass(frozen=True)
class AgentSpec:
    """The mock model's behavior for one agent, sent as JSON in the system prompt."""

    name: str
    latency_seconds: float = 0
    """The fixed latency, or the median of a log-normal latency if `latency_sigma` is set."""
    latency_sigma: float = 0
    reply_bytes: int = 0
    """The reply is padded to this many bytes."""
    tool_turns: int = 0
    """The number of tool-calling turns before the final reply."""
    calls_per_turn: int = 1
    tool_name: str = ""
    tool_arguments: str = "{}"
    """A JSON template in which `@` is replaced by the index of the call."""

    def __str__(self) -> str:
        return json.dumps(asdict(self))

    def build_prompt(self, *texts: str) -> list[Message]:
        inputs = [{"role": "user", "content": text} for text in texts]
        return [{"role": "system", "content": str(self)}, *inputs]


@dataclass(frozen=True)
class ModelReply:
    message: Message
    digest: str
    input_digests: set[str]
    latency_seconds: float


@dataclass
class RequestStats:
    """The count and an order-independent checksum of model requests."""

    request_count: int = 0
    checksum: int = 0

    def record_reply(self, reply: ModelReply) -> None:
        self.request_count += 1
        self.checksum += int(reply.digest[1:], 16)


def compute_digest(*values: object) -> str:
    return "#" + blake2s(repr(values).encode(), digest_size=4).hexdigest()


def pad_text(text: str, size_bytes: int) -> str:
    """Pad `text` to `size_bytes` with seeded filler that compresses about as well as prose."""
    if size_bytes <= len(text):
        return text
    return (
        f"{text} {random.Random(text).randbytes(size_bytes // 2).hex(' ', 3)}"[: size_bytes - 1]
        + "."
    )


def create_reply(messages: list[Message]) -> ModelReply:
    texts = [_get_message_text(message) for message in messages]
    fields, _ = json.JSONDecoder().raw_decode(texts[0], texts[0].index("{"))
    agent = AgentSpec(**fields)
    input_digests = {digest for text in texts for digest in DIGEST_PATTERN.findall(text)}
    digest = compute_digest(agent.name, *sorted(input_digests))
    tool_result_count = sum(message["role"] == "tool" for message in messages)
    if tool_result_count < agent.tool_turns * agent.calls_per_turn:
        calls = [
            _build_tool_call(agent, call_index)
            for call_index in range(tool_result_count, tool_result_count + agent.calls_per_turn)
        ]
        message = {"role": "assistant", "content": None, "tool_calls": calls}
    else:
        message = {"role": "assistant", "content": pad_text(digest, agent.reply_bytes)}
    latency_seconds = agent.latency_seconds and agent.latency_seconds * random.Random(
        digest
    ).lognormvariate(0, agent.latency_sigma)
    return ModelReply(message, digest, input_digests, latency_seconds)


def _get_message_text(message: Message) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else " ".join(part["text"] for part in content)


def _build_tool_call(agent: AgentSpec, call_index: int) -> Message:
    function = {
        "name": agent.tool_name,
        "arguments": agent.tool_arguments.replace("@", str(call_index)),
    }
    # Use a unique ID, as real APIs do, or a repeated run would reuse the stored transcript.
    return {"id": f"call_{uuid4().hex[:24]}", "type": "function", "function": function}
