"""Limits on a run's cost, tokens and model calls."""

import re
from copy import replace
from typing import Any

from pydantic import PositiveFloat, PositiveInt, model_validator

from perdure.graph.config.base import Config

_AMOUNT_PATTERN = r"(\d+(?:\.\d+)?)([km]?)"
_LIMIT_PATTERNS = (rf"\$(){_AMOUNT_PATTERN}", rf"(dollars|usd|tokens|calls)={_AMOUNT_PATTERN}")
_SUFFIX_MULTIPLIERS = frozendict({"": 1, "k": 1_000, "m": 1_000_000})


class Budget(Config):
    """Spending limits. The run pauses before a model call that could exceed any of them."""

    dollars: PositiveFloat | None = None
    """Maximum cost of the run's model calls, in US dollars."""
    tokens: PositiveInt | None = None
    """Maximum number of input and output tokens."""
    calls: PositiveInt | None = None
    """Maximum number of model calls."""

    @model_validator(mode="before")
    @classmethod
    def _parse_text(cls, value: Any) -> Any:
        """Parse comma-separated limits such as `$5`, `200k tokens` and `calls=50`."""
        if not isinstance(value, str):
            return value
        # A comma before three digits groups thousands, except in 0,500.
        parts = re.split(r"(?<=\b0),|,(?!\d{3}\b)", value.lower())
        return dict(_parse_limit(re.sub(r"[\s,_]", "", part), value) for part in parts)

    def merge_onto(self, base: Budget | None) -> Budget:
        """Return `base` with the limits that this budget sets replaced."""
        return replace(base, **self.model_dump(exclude_none=True)) if base else self


def _parse_limit(part: str, budget_text: str) -> tuple[str, float]:
    part = re.sub(rf"^{_AMOUNT_PATTERN}(dollar|usd|token|call)s?$", r"\3s=\1\2", part)
    part = part.replace("usds", "usd")
    for pattern in _LIMIT_PATTERNS:
        if match := re.fullmatch(pattern, part):
            unit = match[1] if match[1] in ("tokens", "calls") else "dollars"
            return unit, round(float(match[2]) * _SUFFIX_MULTIPLIERS[match[3]], 6)
    raise ValueError(f"'{budget_text}' is not a budget; write dollars=5, tokens=200k or calls=50")
