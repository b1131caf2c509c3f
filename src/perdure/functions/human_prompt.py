"""The `human_prompt` of `_context`. It holds only data, so it works in a function process."""

from collections.abc import Sequence
from typing import Any

from perdure.errors import StepError
from perdure.functions.chatdev import PromptResult


class HumanInputRequired(BaseException):
    """Aborts a tool until a person answers. A BaseException, so `except Exception` misses it."""


class HumanPrompt:
    """The `human_prompt` of `_context`. It returns the earlier `answers` of this call in order.

    After the last one it raises `HumanInputRequired`, and the tool runs again with one more answer.
    `answers` is None for a function that is not a tool.
    """

    def __init__(self, answers: Sequence[str] | None) -> None:
        self._answers = None if answers is None else list(answers)

    def request(
        self,
        node_id: str,
        task_description: str,
        *,
        inputs: str | None = None,
        metadata: Any = None,
    ) -> PromptResult:
        if self._answers is None:
            raise StepError("only a tool can ask a person; use a human node here")
        if not self._answers:
            raise HumanInputRequired(
                f"{task_description}\n\n{inputs}" if inputs else task_description
            )
        return PromptResult(self._answers.pop(0))
