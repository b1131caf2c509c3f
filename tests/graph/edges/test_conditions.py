"""Keyword and built-in function conditions."""

import pytest

from perdure.graph.edges.conditions import FunctionCondition, KeywordCondition


@pytest.mark.parametrize(
    ("config", "text", "expected"),
    [
        ({"any": ["GO"], "none": ["NO"]}, "NO GO", False),
        ({"any": ["GO"]}, "go", False),
        ({"any": ["GO"], "case_sensitive": False}, "go", True),
        ({"none": ["NO"]}, "anything", True),
        ({"any": [""]}, "anything", False),
        ({"any": ["x"], "regex": ["^a.c"], "case_sensitive": False}, "ABC", True),
    ],
)
def test_keyword_condition_matches_any_none_and_regex(config, text, expected):
    assert bool(KeywordCondition(**config).holds(text, {})) is expected


@pytest.mark.parametrize(
    ("text", "should_stop"),
    [("VERDICT : done", True), ("Verdict: go on. Verdict: STOP", False), ("stop", False)],
)
def test_verdict_conditions_use_the_first_verdict(text, should_stop):
    assert FunctionCondition(name="should_stop_loop").holds(text, {}) is should_stop
    assert FunctionCondition(name="need_reflection_loop").holds(text, {}) is not should_stop
