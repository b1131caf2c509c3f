"""The expected result of a scenario, computed in process without model latency."""

from dataclasses import dataclass, field

from benchmarks.functions.function_calling.records import get_record
from benchmarks.replies import Message, RequestStats, create_reply
from benchmarks.scenarios import Scenario, StepExecutor


class WrongResultError(Exception):
    """A run failed, or its output or model requests differ from the expected ones."""


@dataclass
class ExpectedResult(StepExecutor):
    """A step executor that records the model requests and the output of a correct run."""

    output: str = ""
    stats: RequestStats = field(default_factory=RequestStats)
    finish_seconds_by_digest: dict[str, float] = field(default_factory=dict)
    """The finish time of each reply if model latency were the only cost."""

    @classmethod
    async def compute(cls, scenario: Scenario) -> ExpectedResult:
        expected = cls()
        expected.output = await scenario.execute(expected)
        return expected

    @property
    def critical_path_seconds(self) -> float:
        return max(self.finish_seconds_by_digest.values())

    async def complete_chat(self, messages: list[Message]) -> Message:
        reply = create_reply(messages)
        self.stats.record_reply(reply)
        start_seconds = max(
            (self.finish_seconds_by_digest.get(digest, 0) for digest in reply.input_digests),
            default=0,
        )
        self.finish_seconds_by_digest[reply.digest] = start_seconds + reply.latency_seconds
        return reply.message

    async def get_record(self, key: int) -> str:
        return await get_record(key)

    def verify_runs(self, outputs: list[str], stats: RequestStats) -> None:
        """Raise `WrongResultError` unless `outputs` and their combined `stats` are correct."""
        request_count = self.stats.request_count * len(outputs)
        require_result(
            stats.request_count == request_count,
            f"expected {request_count} model requests, got {stats.request_count}",
        )
        checksum_matches = stats.checksum == self.stats.checksum * len(outputs)
        require_result(
            checksum_matches, "the request checksum differs from the scenario's checksum"
        )
        for output in outputs:
            require_result(
                output == self.output, f"expected output {self.output[:40]!r}, got {output[:40]!r}"
            )


def require_result(condition: object, message: str) -> None:
    """Raise `WrongResultError` with `message` if `condition` is false."""
    if not condition:
        raise WrongResultError(message)
